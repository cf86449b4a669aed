import json
from html.parser import HTMLParser
from pathlib import Path

import fev
import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared, sales, write_config

from chronoforge import InputError, backtest, train
from chronoforge.cli import main
from chronoforge.evaluation import boosting
from chronoforge.evaluation.metrics import Truth, score
from chronoforge.forecast.quantiles import DECILES


@pytest.fixture(autouse=True)
def quick_boosting(monkeypatch):
    monkeypatch.setattr(boosting, "TRAINING_ROWS", 3000)
    monkeypatch.setattr(boosting, "ROUNDS", 40)


def shop(lengths=(200, 200, 186)):
    table = pd.concat([sales(days, [f"s{n}"], seed=n) for n, days in enumerate(lengths)], ignore_index=True)
    rng = np.random.default_rng(0)
    table["promo"] = rng.random(len(table)) < 0.2
    return table.assign(target=table["target"] * (1 + table["promo"]), sky=rng.choice(["sun", "rain"], len(table)))


def test_a_backtest_forecasts_what_predict_would_have(toy):
    table, options = shop((200, 200)), {"horizon": 7, "known": "promo", "calibrate": True}
    found = backtest({"toy": toy}, table, windows=3, **options).forecast_frame().query("model == 'toy' and window == 1")
    expected = toy.predict(table.groupby("id").head(179), future=table, **options)
    pd.testing.assert_frame_equal(found[expected.columns], expected)
    assert found["actual"].tolist() == table.groupby("id").head(186).groupby("id").tail(7)["target"].tolist()


def test_losses_equal_fevs(toy):
    table = shop((200, 200)).assign(other=lambda frame: np.cos(frame.index).where(frame.index % 13 > 0, np.nan))
    table.to_parquet("shop.parquet")
    levels, targets = [0.1, 0.5, 0.8], ["other", "target"]
    result = backtest({"toy": toy}, table, windows=3, horizon=5, target=targets, quantiles=levels)
    task = fev.Task(
        dataset_path=str(Path("shop.parquet").absolute()),
        horizon=5,
        num_windows=3,
        seasonality=7,
        target=targets,
        quantile_levels=levels,
        extra_metrics=["SQL", "WQL"],
    )
    for model, forecasts in result.forecasts.items():
        predictions = [
            {
                target: [
                    {"predictions": q[:, 1], **dict(zip(map(str, levels), q.T, strict=True))}
                    for q in forecast.quantiles[:, index]
                ]
                for index, target in enumerate(targets)
            }
            for forecast in forecasts
        ]
        summary = task.evaluation_summary(predictions, model)
        ours = result.overall().loc[model, ["SQL", "WQL", "MASE"]]
        assert ours.to_dict() == pytest.approx({name: summary[name] for name in ours.index}, rel=1e-5)


@needs_shared
@pytest.mark.parametrize("name", ["hospital", "epf_de"])
def test_seasonal_naive_scores_as_on_the_scoreboard(toy, name):
    folder = SHARED / "data/eval"
    spec = json.loads((folder / "datasets.json").read_text())[name]
    options = {
        "horizon": spec["horizon"],
        "target": spec["targets"],
        "quantiles": DECILES.tolist(),
        "allow_negative": True,
    }
    ours = backtest({"toy": toy}, folder / spec["file"], spec["windows"], **options).overall().loc["seasonal-naive"]
    expected = json.loads((folder / "reference.json").read_text())["seasonal-naive"][name]
    assert ours[list(expected)].to_dict() == pytest.approx(expected, rel=1e-3)


def test_lightgbm_uses_the_known_covariates(toy):
    informed, blind = (
        backtest({"toy": toy}, shop(), 2, horizon=7, known=known).overall()["SQL"] for known in ("promo", [])
    )
    assert informed["lightgbm"] < 0.5 * min(blind["lightgbm"], informed["seasonal-naive"])


@pytest.mark.parametrize("rate", [0.3, 2.0, 40.0])
def test_true_quantiles_of_counts_score_as_reliable(rate):
    counts = np.random.default_rng(0).poisson(rate, (1, 1, 1, 50_000)).astype(float)
    ones = np.ones((1, 1, 1))
    quantiles = np.broadcast_to(np.quantile(counts, DECILES), (*counts.shape, 9))
    found = score(Truth(counts, ones, ones > 0, {"all": ones > 0}), quantiles, DECILES, DECILES).set_index("metric")
    assert found["value"].filter(like="below_").tolist() == pytest.approx(DECILES, abs=0.05)  # half a decile


def test_plan_rows_are_not_scored_and_too_many_windows_are_refused(toy):
    table = shop((200, 200))
    planned = table.assign(target=table["target"].where(table.groupby("id").cumcount() < 190))
    with_plan, without = (backtest({"toy": toy}, data, 2, horizon=7).metrics for data in (planned, planned.dropna()))
    pd.testing.assert_frame_equal(with_plan, without)
    with pytest.raises(InputError, match="Lower --windows"):
        backtest({"toy": toy}, table, 40, horizon=7)


def test_a_known_column_that_was_measured_afterwards_gets_a_notice(toy):
    table = shop().assign(
        revenue=lambda frame: 2.5 * frame["target"] + np.sin(frame.index), price=lambda frame: np.cos(frame.index)
    )
    (caveat,) = backtest({"toy": toy}, table, 1, horizon=7, known=["promo", "revenue", "price"]).caveats
    assert caveat.startswith("'revenue' tracks 'target'")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("extra", [[], ["--total", "--calibrate", "--wandb", "shop"]])
def test_the_command_writes_metrics_forecasts_and_a_page_in_which_names_stay_text(toy_model, capsys, extra):
    target, series = "<b>units", "<script>alert(1)</script>$"
    table = shop((200, 200, 10)).rename(columns={"target": target})
    table.assign(id=series + table["id"]).to_csv("shop.csv", index=False)
    tuned = train(write_config(data={"sources": [{"path": "shop.csv", "targets": target}]}, train={"steps": 2}))
    command = ["backtest", str(toy_model), "shop.csv", "--compare", str(tuned), "--target", target]
    assert main([*command, "--horizon", "7", "--windows", "2", "--out", "out", *extra]) == 0

    metrics = pd.read_csv("out/metrics.csv")
    assert metrics.columns.tolist() == ["model", "segment", "metric", "value"]
    overall = metrics.query("segment == 'all'").pivot(index="model", columns="metric", values="value")
    assert set(overall.index) == {str(toy_model), str(tuned), "seasonal-naive", "lightgbm"}
    assert overall[["SQL", "MASE", "below_0.1"]].notna().all(axis=None)
    assert overall.index[overall["trained_on_period"] == 1].tolist() == [str(tuned)]
    assert {segment.split(":")[0] for segment in metrics["segment"]} == {"all", "history", "scale", "demand"}
    assert len(pd.read_parquet("out/forecasts.parquet")) == 4 * 4 * (1 if extra else 7)

    page = Page(Path("out/report.html").read_text())
    assert not page.tags & {"script", "b", "link"}
    assert target in page.text and series in page.text
    assert {source[:15] for source in page.sources} == {"data:image/png;"}
    assert all("trained on this backtest's own period" in text for text in (page.text, capsys.readouterr().out))
    assert len(list(Path("out").glob("wandb/offline-run-*/files/media/table/*.json"))) == 2 * bool(extra)
    assert main([*command, "--horizon", "7", "--windows", "2", "--out", str(tuned)]) == 2
