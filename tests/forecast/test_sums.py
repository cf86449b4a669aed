"""Sums over series, and the sample paths behind them."""

import numpy as np
import pandas as pd
import pytest
from helpers import sales

from chronoforge import InputError, backtest


def chain(shared=0.0, sign=1):
    """Two stores of 20 items, whose noise is in part the store's. With `sign`, odd items move the other way."""
    rng, signs = np.random.default_rng(0), np.resize([1, sign], 20)[:, None]
    noise = np.sqrt(shared) * signs * rng.normal(size=(2, 1, 200)) + np.sqrt(1 - shared) * rng.normal(size=(2, 20, 200))
    table = sales(200, range(40)).assign(target=100 + 10 * noise.ravel())
    return table.assign(store=np.where(table["id"] < 20, "north", "south"))


def width(forecast):
    return (forecast["0.9"] - forecast["0.1"]).sum()


@pytest.mark.parametrize("total", [False, True])
def test_means_add_up_exactly(toy, total):
    table = chain()
    sums, items = toy.predict(table, 7, sum_by="store", total=total), toy.predict(table, 7, total=total)
    assert sums.columns.tolist() == ["store", "timestamp", "target_name", "mean", "0.1", "0.5", "0.9"]
    np.testing.assert_allclose(sums["mean"], items.groupby([items["id"] >= 20, "timestamp"])["mean"].sum(), rtol=1e-12)
    assert sums["mean"].sum() == pytest.approx(toy.predict(table, 7)["mean"].sum(), rel=1e-12)


@pytest.mark.parametrize(("shared", "sign"), [(0, 1), (0.3, 1), (0.9, 1), (0.9, -1)])
def test_the_spread_of_a_sum_follows_the_correlation_of_its_parts(toy, shared, sign):
    table = chain(shared, sign)
    ratio = width(toy.predict(table, 7, sum_by="store")) / width(toy.predict(table, 7))
    # The toy model's own errors are shared by all series too, which can only widen a sum.
    expected = np.sqrt((1 - shared) / 20 + shared * (sign == 1))
    assert 0.8 * expected < ratio < expected + 0.25


def test_paths_give_the_sums_and_each_series_own_quantiles(toy):
    table = chain(0.5)
    paths, items = toy.sample_paths(table, 7), toy.predict(table, 7)
    assert (paths.index.names, paths.shape) == (["id", "timestamp", "target_name"], (280, 1000))
    np.testing.assert_allclose(paths.quantile(0.9, axis=1), items["0.9"], atol=0.15 * width(items) / len(items))
    north = paths.loc[:19].groupby("timestamp").sum().quantile([0.1, 0.9], axis=1).T
    np.testing.assert_allclose(north, toy.predict(table, 7, sum_by="store")[["0.1", "0.9"]][:7], atol=20)


def test_a_discontinued_item_is_left_out_of_its_sum_and_a_late_or_new_one_is_not(toy, caplog):
    table = chain()
    ends = table["id"].map({0: "2024-03-01", 1: "2024-07-16"}).fillna("2025")
    table = table[
        (table["timestamp"] < pd.to_datetime(ends, format="mixed"))
        & ((table["id"] != 2) | (table["timestamp"] > "2024-07-14"))
    ]
    sums, items = toy.predict(table, 7, sum_by="store"), toy.predict(table, 7, as_of="2024-07-18")
    np.testing.assert_allclose(sums["mean"][:7], items.query("0 < id < 20").groupby("timestamp")["mean"].sum())
    assert "the sums leave out series '0'" in caplog.text


def test_what_cannot_be_added_is_refused(toy):
    table = chain()
    with pytest.raises(InputError, match="changes within a series"):
        toy.predict(table.assign(week=table.index // 7), 7, sum_by="week")
    with pytest.raises(InputError, match="closed times"):
        toy.predict(table[(table["id"] > 0) | (table["timestamp"].dt.day_of_week < 5)], 7, sum_by="store")


@pytest.mark.parametrize("total", [False, True])
def test_sums_backtest_as_predict_would_forecast_them(toy, total):
    table = chain(0.5)[:800].assign(store=lambda frame: frame["id"] % 2)
    result = backtest({"toy": toy}, table, 2, horizon=7, sum_by="store", total=total, segment_by="store")
    found = result.forecast_frame().query("model == 'toy' and window == 2").reset_index(drop=True)
    expected = toy.predict(table, 7, sum_by="store", total=total, as_of="2024-07-11")
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-5)
    assert found["actual"].sum() == pytest.approx(table.query("timestamp > '2024-07-11'")["target"].sum())
    assert result.overall().notna().all(axis=None) and len(result.overall()) == 3
    assert {"store: 0", "store: 1"} <= set(result.metrics["segment"])
