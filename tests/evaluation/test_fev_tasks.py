import shutil
from pathlib import Path

import fev
import numpy as np
import pandas as pd
import pytest
import yaml
from chronos import Chronos2Pipeline
from helpers import metrics, model_bytes, sales, write_config

from chronoforge import backtest, train
from chronoforge.checkpoint.folder import Notes
from chronoforge.cli import main
from chronoforge.config.sources import SourceRecord
from chronoforge.evaluation import fev_tasks


@pytest.fixture
def tasks():
    table = pd.concat([sales(90, "ab"), sales(61, "c")], ignore_index=True)
    table.assign(
        other=np.cos(table.index), price=np.sin(table.index), event=np.where(table.index % 4, "x", "y")
    ).to_parquet("t.parquet")
    common = {"dataset_path": str(Path("t.parquet").absolute()), "horizon": 6, "num_windows": 2, "seasonality": 7}
    common |= {"eval_metric": "SQL", "extra_metrics": ["MASE"], "quantile_levels": [0.1, 0.5, 0.9]}
    tasks = [
        common
        | {"task_name": "covariates", "known_dynamic_columns": ["price", "event"], "past_dynamic_columns": ["other"]},
        common | {"task_name": "multivariate", "target": ["target", "other"]},
    ]
    Path("tasks.yaml").write_text(yaml.safe_dump({"tasks": tasks}))
    return tasks


@pytest.mark.xdist_group("published")
def test_scores_equal_those_of_the_reference_package(tasks, capsys):
    assert main(["evaluate", "amazon/chronos-2", "tasks.yaml", "--out", "scores.csv", "--precision", "fp32"]) == 0
    ours, pipeline = pd.read_csv("scores.csv"), Chronos2Pipeline.from_pretrained("amazon/chronos-2")
    for row, task in zip(ours.itertuples(), (fev.Task(**task) for task in tasks), strict=True):
        theirs = task.evaluation_summary(pipeline.predict_fev(task, cross_learning=False)[0], "reference")
        assert pytest.approx([theirs["SQL"], theirs["MASE"]], rel=2e-3) == [row.SQL, row.MASE]
    assert f"{ours['SQL'][0]:.4f}" in capsys.readouterr().out
    assert not ours["trained_on_this_dataset"].any()


def test_a_score_on_training_data_is_marked(tasks, caplog):
    run = train(write_config(data={"sources": ["t.parquet"]}, train={"steps": 2}))
    assert main(["evaluate", str(run), "tasks.yaml", "--out", "scores.csv"]) == 0
    assert pd.read_csv("scores.csv")["trained_on_this_dataset"].all()
    assert "may not be zero-shot" in caplog.text


def test_scores_during_training_are_those_of_evaluate_and_change_nothing(tasks):
    write_config(run={"score_on": "tasks.yaml", "score_every": 4}, train={"steps": 10, "checkpoint_every": 4})
    log = metrics(run := train("run.yaml")).set_index("step")[["score/covariates", "score/multivariate"]].dropna()
    assert log.index.tolist() == [4, 8, 10]
    assert (
        main(["evaluate", f"{run}/checkpoints/step-00000008", "tasks.yaml", "--out", "s.csv", "--precision=fp32"]) == 0
    )
    assert log.loc[8].tolist() == pytest.approx(pd.read_csv("s.csv")["SQL"].tolist(), rel=1e-5)
    assert model_bytes(run) == model_bytes(
        train("run.yaml", {"run": {"dir": "b", "score_on": None, "score_every": None}})
    )


def test_a_callback_can_stop_on_a_score_on_two_ranks(tasks):
    watching = {"monitor": "score/covariates", "min_delta": 100, "patience": 1}
    callbacks = [{"class_path": "lightning.pytorch.callbacks.EarlyStopping", "init_args": watching}]
    settings = {"validate_every": 3, "callbacks": callbacks, "devices": 2, "strategy": "zero3", "optimizer": "adamw"}
    log = metrics(train(write_config(run={"score_on": "tasks.yaml"}, train=settings)))
    assert log["step"][log["score/covariates"] > 0].tolist() == [3, 6] and len(log) == 6


@pytest.mark.parametrize(("file", "message"), [("gone.yaml", "run.score_on"), ("run.yaml", "not a fev task file")])
def test_a_wrong_task_file_is_refused_before_training(capsys, file, message):
    assert main(["train", write_config(), f"run.score_on={file}"]) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()


def evaluate(model, *options):
    status = main(["evaluate", str(model), "suite/tasks.yaml", "--out", "scores.csv", *options])
    return status, pd.read_csv("scores.csv").set_index("task_name")


@pytest.fixture
def suite():
    """Two unnamed tasks beside their task file, of which one has no data yet."""
    Path("suite").mkdir()
    sales(90, "abcd").assign(shop=lambda frame: frame["id"] < "c").to_parquet("suite/first.parquet")
    tasks = [
        {"dataset_path": f"{name}.parquet", "horizon": 6, "static_columns": ["shop"]} for name in ("second", "first")
    ]
    Path("suite/tasks.yaml").write_text(yaml.safe_dump({"tasks": tasks}))


def test_a_failing_task_loses_nothing_and_a_rerun_goes_on(suite, toy_model, capsys):
    Path("suite/second.parquet").write_text("not Parquet")
    status, partial = evaluate(toy_model)
    assert (status, list(partial.index)) == (2, ["first"])
    assert "magic bytes" in capsys.readouterr().err
    shutil.copy("suite/first.parquet", "suite/second.parquet")
    status, whole = evaluate(toy_model)
    assert (status, list(whole.index)) == (0, ["second", "first"])
    assert whole.loc["first", "inference_time_s"] == pytest.approx(partial.loc["first", "inference_time_s"], rel=1e-9)
    assert fev.pivot_table(whole.reset_index(), task_columns="task_name").shape == (2, 1)


@pytest.mark.parametrize("options", [{"together": True}, {"group_by": "shop"}, {"similar": 1}, {"calibrate": True}])
def test_forecasting_options_apply_as_they_do_to_a_table(suite, toy, toy_model, options):
    shutil.copy("suite/first.parquet", "suite/second.parquet")
    alone = evaluate(toy_model, "--precision", "fp32")[1]["test_error"]["first"]
    ((name, value),) = options.items()
    words = [f"--{name.replace('_', '-')}", *[str(value)] * (value is not True), "--precision", "fp32"]
    found = evaluate(toy_model, *words)[1]["test_error"]["first"]
    result = backtest({"toy": toy}, "suite/first.parquet", 1, horizon=6, season=1, allow_negative=True, **options)
    assert found == pytest.approx(result.overall().loc["toy", "MASE"], rel=1e-6) != alone


@pytest.mark.parametrize(
    ("source", "marked"),
    [
        ("autogluon/fev_datasets:rossmann_1D", {"rossmann_1W"}),
        ("autogluon/chronos_datasets:monash_hospital", {"hospital"}),
        ("Salesforce/GiftEvalPretrain:gfc12_load", {"proenfo_gfc12"}),
        ("autogluon/chronos_datasets_extra:ETTh", {"ETT_15T"}),
        ("Datadog/BOOM:ds-1631-T", {"boomlet_1631"}),
        ("m1", set()),
    ],
)
def test_a_benchmark_source_marks_its_own_data_set_only(source, marked):
    notes = Notes(sources=[SourceRecord(source=source, benchmarks=["fev-bench"])])
    names = [
        "rossmann_1W",
        "hospital",
        "hospital_admissions_1D",
        "proenfo_gfc12",
        "proenfo_gfc14",
        "ETT_15T",
        "boomlet_1631",
    ]
    tasks = [fev.Task(dataset_path="autogluon/fev_datasets", dataset_config=name) for name in names]
    assert {task.task_name for task in tasks if fev_tasks._seen_in_training(notes, task)} == marked
