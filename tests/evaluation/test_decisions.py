"""What a backtest says about which model, and which covariates, to use."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import sales

from chronoforge import InputError, backtest
from chronoforge.cli import main
from chronoforge.evaluation import rivals

RNG = np.random.default_rng(0)
SHOP = sales(120, "abcdef").assign(promo=RNG.random(720) < 0.3, noise=RNG.normal(size=720), price=RNG.random(720))
SHOP = SHOP.assign(target=SHOP["target"] * (1 + SHOP["promo"]), store=np.where(SHOP["id"] < "c", "north", "south"))
TUNING = {"train.steps": 4, "train.validate_every": 2, "train.lr": 1e-3, "train.precision": "fp32"}


@pytest.fixture(autouse=True)
def without_lightgbm(monkeypatch):
    monkeypatch.setattr(rivals, "find_spec", lambda name: None)


def own(factor, noise=0.0, seed=0):
    errors = noise * np.random.default_rng(seed).normal(size=len(SHOP))
    return SHOP[["id", "timestamp"]].assign(forecast=factor * SHOP["target"] + errors)


@pytest.mark.parametrize("options", [{}, {"resample": "2D", "aggregate": "sum", "absent": "zero", "group_by": "store"}])
def test_no_value_after_a_cutoff_reaches_the_fine_tuned_model(toy, options):
    def forecasts(table):
        result = backtest({"toy": toy}, table, 2, horizon=7, known="promo", finetune=TUNING, **options)
        assert not result.caveats
        return result.forecast_frame().query("window == 1").set_index("model")

    first = forecasts(SHOP)
    cutoff = first["timestamp"].min()

    def changed(since):
        return SHOP.assign(target=SHOP["target"].mask(SHOP["timestamp"] >= since, 3 * SHOP["target"] + 5))

    tuned = first.loc["fine-tuned", "mean"].tolist()
    assert tuned != first.loc["toy", "mean"].tolist()
    assert tuned == forecasts(changed(cutoff)).loc["fine-tuned", "mean"].tolist()


def test_fine_tuning_takes_no_other_data(toy):
    with pytest.raises(InputError, match=r"Leave out data\.sources"):
        backtest({"toy": toy}, SHOP, 2, horizon=7, finetune={"data.sources": ["all.csv"]})


def test_the_verdict_names_a_clear_winner_and_calls_chance_a_tie():
    clear = backtest({"worse": own(1, 4), "better": own(1, 2, seed=1)}, SHOP, 4, horizon=7)
    verdict, losses = clear.verdict, clear.overall()["SQL"]
    assert (verdict.best, verdict.runner_up, verdict.is_tie) == ("better", "worse", False)
    assert verdict.low < verdict.margin == pytest.approx(100 * (1 - losses["better"] / losses["worse"]))
    assert str(backtest({"one": own(1, 2), "other": own(1, 2, seed=1)}, SHOP, 4, horizon=7).verdict).startswith(
        "It is a tie"
    )
    assert "too few" in str(backtest({"exact": own(1)}, SHOP[:120], 1, horizon=7).verdict)


def test_bias_is_the_excess_of_the_means_overall_and_in_each_segment():
    high_on_promotions = own(1 + 0.2 * SHOP["promo"])
    result = backtest(
        {"high": own(1.23), "promo": high_on_promotions}, SHOP, 3, horizon=7, segment_by=["promo", "store", "price"]
    )
    bias = result.metrics.query("metric == 'bias'").pivot(index="segment", columns="model", values="value")
    assert bias["high"].tolist() == pytest.approx([0.23] * len(bias))
    assert bias["promo"][["promo: false", "promo: true"]].tolist() == pytest.approx([0, 0.2])
    assert [bias.index.str.startswith(name).sum() for name in ("store", "price")] == [2, 3]


def test_error_by_step_shows_where_a_forecast_goes_wrong():
    last_step = (SHOP["timestamp"].max() - SHOP["timestamp"]).dt.days % 7 == 0
    by_step = backtest({"late": own(1 + last_step)}, SHOP, 3, horizon=7).by_step()["late"]
    assert by_step.index[by_step > 0].tolist() == [7]


def test_own_forecasts_and_own_models_score_as_ours_do(toy):
    options = {"horizon": 7, "known": "promo", "target": ["target", "price"]}
    ours = backtest({"toy": toy}, SHOP, 2, **options)
    ours.forecast_frame().query("model == 'toy'")[::-1].to_csv("mine.csv", index=False)

    def function(history, future):
        assert history["timestamp"].max() < future["timestamp"].min()
        assert future.columns.tolist() == ["id", "timestamp", "promo"]
        return toy.predict(history, future=future, **options)

    theirs = backtest({"file": "mine.csv", "function": function}, SHOP, 2, **options).overall()
    for name in ("file", "function"):
        assert theirs.loc[name].tolist() == pytest.approx(ours.overall().loc["toy"].tolist())
    with pytest.raises(InputError, match="no forecast for 42 actual"):
        backtest({"file": "mine.csv"}, SHOP, 3, **options | {"target": "target"})


@pytest.mark.xdist_group("published")
def test_a_covariate_that_matters_saves_loss_and_noise_does_not(published_forecaster):
    gains = backtest({"chronos": published_forecaster}, SHOP, 2, horizon=7, known=["promo", "noise"]).covariates
    promo, noise = gains.itertuples()
    assert promo.low > 50
    assert noise.low < 0 and abs(noise.saved) < 15


def test_one_command_fine_tunes_compares_and_reports(toy_model, capsys):
    SHOP.to_csv("shop.csv", index=False)
    own(1.1).to_csv("mine.csv", index=False)
    words = f"backtest {toy_model} shop.csv --horizon 7 --windows 2 --known promo --compare mine.csv --segment-by store"
    assert main([*words.split(), "--out", "out", "--finetune", "train.steps=2"]) == 0
    assert capsys.readouterr().out.startswith("mine.csv wins")
    metrics, page = pd.read_csv("out/metrics.csv"), Path("out/report.html").read_text()
    assert set(metrics["model"]) == {str(toy_model), "fine-tuned", "mine.csv", "seasonal-naive"}
    assert pd.read_csv("out/covariates.csv")["covariate"].tolist() == ["promo"]
    assert page.index("mine.csv wins") < page.index("start at 2024-04-16; 2024-04-23. The season is 7")
    assert all(words in page for words in ("store: north", "+10.0%", "Error by step", "Which covariates help"))
    assert sorted(os.listdir()) == ["mine.csv", "out", "shop.csv"]
