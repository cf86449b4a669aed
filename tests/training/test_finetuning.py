from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import ROOT, TOY, commands, metrics, model_bytes, random_network, sales
from safetensors.torch import load_file

from chronoforge import Forecaster, InputError, train
from chronoforge.checkpoint.folder import Notes, write_model
from chronoforge.cli import main
from chronoforge.config.architecture import KINDS
from chronoforge.training.run.saving import read_progress


@pytest.fixture(autouse=True)
def config(in_empty_folder, toy_model):
    table = sales(300, "abcd").rename(columns={"id": "sku", "timestamp": "day", "target": "units"})
    table.assign(promo=table.index % 5 == 0).to_csv("sales.csv", index=False)
    source = {"path": "sales.csv", "id": "sku", "time": "day", "targets": "units", "known": "promo"}
    settings = {"model": {"init": str(toy_model)}, "data": {"sources": [source], "horizon": 8, "context": 64}}
    settings["train"] = {"steps": 30, "batch_tokens": 256, "validate_every": 5, "precision": "fp32"}
    Path("shop.yaml").write_text(yaml.safe_dump(settings | {"wandb": {"mode": "disabled"}}))


def weights(folder):
    return load_file(Path(folder) / "model.safetensors")


@pytest.mark.parametrize("lora", [None, {"rank": 4, "alpha": 8}])
def test_fine_tuning_saves_the_best_model_merged_and_with_its_roles(toy_model, capsys, lora):
    run = train("shop.yaml", {"train.lora": lora, "train.checkpoint_every": 5, "train.keep_checkpoints": 9})
    progress = read_progress(run / "checkpoints/step-00000030")
    assert progress.best["val/loss"] == pytest.approx(metrics(run)["val/loss"].min())
    assert progress.best["val/loss"] < 0.9 * progress.first["val/loss"]
    assert f"{progress.first['val/loss']:9.4f}{progress.best['val/loss']:9.4f}" in capsys.readouterr().out
    assert model_bytes(run) == (run / f"checkpoints/step-{progress.best_step:08}/model.safetensors").read_bytes()
    assert weights(run / "model").keys() == weights(toy_model).keys()

    table = pd.read_csv("sales.csv")
    table.loc[table.groupby("sku").tail(8).index, "units"] = np.nan
    forecaster = Forecaster.load(run)
    forecast = forecaster.predict(table, 8)
    pd.testing.assert_frame_equal(
        forecast, forecaster.predict(table, 8, id="sku", time="day", target="units", known="promo")
    )
    assert not forecast["mean"].equals(forecaster.predict(table.dropna(), 8, known=[])["mean"])


def test_a_harmful_run_stops_early_and_hands_back_the_starting_model(toy_model, capsys):
    run = train("shop.yaml", {"train.lr": 3.0, "train.steps": 200, "train.patience": 2})
    assert len(metrics(run)) == 10
    torch.testing.assert_close(weights(run / "model"), weights(toy_model))
    assert "beat the starting model" in capsys.readouterr().out


def test_lora_on_a_fine_tuned_model_starts_from_that_model():
    full = train("shop.yaml", {"run.dir": "full"})
    adapted = train("shop.yaml", {"model.init": "full", "train.lora": {}, "train.lora.rank": 2, "train.lr": 1e-9})
    torch.testing.assert_close(weights(adapted / "model"), weights(full / "model"), atol=1e-5, rtol=0)


def test_a_resumed_fine_tuning_keeps_its_best_model():
    overrides = {"train.lr": 0.03, "train.checkpoint_every": 5, "train.keep_checkpoints": 9, "train.lora": {"rank": 2}}
    run = train("shop.yaml", overrides)
    unbroken = model_bytes(run)
    for path in [run / "model", *sorted(run.glob("checkpoints/*"))[3:]]:
        path.rename(path.name)
    assert model_bytes(train("shop.yaml", overrides)) == unbroken


def test_a_model_with_other_quantile_levels_keeps_them():
    architecture = TOY.but(quantiles=(0.2, 0.5, 0.8))
    write_model(Path("other"), architecture, random_network(architecture).state_dict(), Notes())
    assert Forecaster.load(train("shop.yaml", {"model.init": "other"})).levels.tolist() == [0.2, 0.5, 0.8]


def test_a_shape_that_contradicts_the_model_is_refused():
    with pytest.raises(InputError, match=r"model\.width asks for width 64"):
        train("shop.yaml", {"model.width": 64})


def test_data_with_nothing_to_learn_is_refused():
    pd.read_csv("sales.csv").assign(units=5.5).to_csv("sales.csv", index=False)
    with pytest.raises(InputError, match="history that varies"):
        train("shop.yaml")


@pytest.mark.parametrize(("asked", "context"), [("auto", 512), (32, 32), (1024, 1024)])
def test_a_model_forecasts_with_the_history_that_it_was_trained_on(asked, context):
    table = sales(2000)
    table.to_csv("long.csv", index=False)
    run = train("shop.yaml", {"data.sources": ["long.csv"], "data.context": asked, "train.steps": 2})
    assert set(metrics(run)["train/context"]) == {context}
    forecaster = Forecaster.load(run, precision="fp32")
    whole, enough, less = (forecaster.predict(table[-length:], 8)["0.5"] for length in (2000, context, context - 8))
    assert whole.equals(enough) and not whole.equals(less)


@pytest.mark.parametrize("sources", [[], ["sales.csv"]])
def test_continued_pretraining_keeps_all_four_kinds(toy_model, sources):
    sales(300, "ab").to_csv("sales.csv", index=False)
    settings = {"model.init": toy_model, "data.sources": [{"synthetic": "mixed"}, *sources], "wandb.mode": "disabled"}
    log = metrics(
        train(
            "continue-pretraining", settings | {"train": {"steps": 12, "batch_tokens": 1024, "validation_tokens": 512}}
        )
    )
    assert log[[f"{stage}/loss/{kind}" for stage in ("train", "val") for kind in KINDS]].count().all()


def test_the_page_on_refreshing_runs(toy_model):
    for week, (_, *words) in enumerate(commands(ROOT / "docs/refreshing.md")):
        sales(200 + 7 * week, "ab").to_csv("sales.csv", index=False)
        start = [] if week == 1 else [f"model.init={toy_model}"]
        assert main([*words, *start, "train.steps=2", "train.validation_tokens=256", "wandb.mode=disabled"]) == 0
    times = [record.last_time for record in Forecaster.load("runs/week-2").notes.sources]
    assert times == ["2024-07-18", "2024-07-25"]


def test_a_model_remembers_how_rows_are_merged_but_not_where_its_table_was_cut():
    reading = {"until": "2024-09-01", "repeats": "sum"}
    columns = Forecaster.load(train("shop.yaml", {"data.sources.0": reading, "train.steps": 1})).notes.columns
    assert (columns.until, columns.freq, columns.repeats) == (None, None, "sum")
