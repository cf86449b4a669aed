from pathlib import Path

import fev
import numpy as np
import pandas as pd
import pytest
import yaml
from chronos import Chronos2Pipeline
from helpers import sales, write_config

from chronoforge import train
from chronoforge.cli import main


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
