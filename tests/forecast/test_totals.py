import numpy as np
import pandas as pd
import pytest
from helpers import sales
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr, ndtri

from chronoforge.config.architecture import QUANTILES
from chronoforge.forecast.calibration import time_tiers
from chronoforge.forecast.quantiles import at_scores, score_of
from chronoforge.forecast.totals import error_correlation, total_quantiles

LEVELS = np.array(QUANTILES)
NO_COVARIATES = np.empty((0, 1000))


@given(st.floats(0, 1), st.integers(1, 60))
def test_the_total_of_normal_steps_is_normal_with_the_right_variance(correlation, horizon):
    steps = np.broadcast_to(10 + 2 * ndtri(LEVELS), (1, horizon, len(LEVELS)))
    total = total_quantiles(steps, LEVELS, np.array([correlation]), np.array([-np.inf]))[0]
    deviation = 2 * np.sqrt(horizon + horizon * (horizon - 1) * correlation)
    np.testing.assert_allclose((total - 10 * horizon) / deviation, ndtri(LEVELS), atol=0.04)


def test_dependence_is_read_from_the_history_once_seasons_and_covariates_are_out():
    rng = np.random.default_rng(0)
    noise, promo = rng.normal(size=1000), np.repeat(rng.random(100) < 0.3, 10)[None] * 1.0
    week = 9 * np.sin(2 * np.pi * np.arange(1000) / 7)
    assert error_correlation(noise + week, NO_COVARIATES, 7, 14) < 0.08
    assert error_correlation(noise.cumsum() + week, NO_COVARIATES, 7, 14) > 0.5
    assert error_correlation(noise + 9 * promo[0], promo, 7, 14) < 0.08
    assert error_correlation(noise + 9 * promo[0], NO_COVARIATES, 7, 14) > 0.3


@pytest.mark.xdist_group("published")
def test_the_total_of_independent_days_is_not_a_sum_of_quantiles(published_forecaster):
    rng = np.random.default_rng(0)
    table = sales(400).assign(target=rng.gamma(2, 35, 400))
    total = published_forecaster.predict(table, 14, total=True)
    expected = np.quantile(rng.gamma(2, 35, (10_000, 14)).sum(axis=1), [0.1, 0.5, 0.9])
    # The level is the network's estimate; the spread around it is ours. Summed daily P10s would be 0.3 of the median.
    low, median, high = total[["0.1", "0.5", "0.9"]].to_numpy()[0]
    np.testing.assert_allclose([low / median, high / median], expected[::2] / expected[1], rtol=0.1)
    assert total["mean"][0] == pytest.approx(published_forecaster.predict(table, 14)["mean"].sum(), rel=0.03)


@pytest.mark.parametrize("calibrate", [False, True])
def test_totals_work_with_known_covariates_and_short_histories(toy, calibrate):
    parts = [sales(days + 7, [f"days{days}"]) for days in (1, 2, 5, 200)]
    table = pd.concat(parts).assign(event=lambda frame: np.where(frame.index % 3, "plain", "fair"))
    table["target"] = table["target"].where(table.groupby("id").cumcount(ascending=False) >= 7)
    total = toy.predict(table, 7, known="event", total=True, calibrate=calibrate).set_index("id")
    steps = toy.predict(table, 7, known="event").groupby("id")
    assert total["timestamp"].equals(steps["timestamp"].first())
    np.testing.assert_allclose(total["mean"], steps["mean"].sum(), rtol=0.25)


@given(st.floats(-5, 5))
def test_a_score_is_the_inverse_of_its_quantile(score):
    quantiles = np.exp(ndtri(LEVELS))[None]
    value = at_scores(quantiles, LEVELS, np.array([score]))[:, 0]
    assert score_of(quantiles, LEVELS, value, np.array([0.5])) == pytest.approx(score, abs=1e-9)


def test_an_actual_tied_with_many_quantiles_is_spread_over_their_levels():
    quantiles = np.tile(np.maximum(LEVELS - 0.6, 0), (2, 1))
    assert ndtr(score_of(quantiles, LEVELS, np.zeros(2), np.array([0.2, 1]))) == pytest.approx([0.125, 0.625])


@pytest.mark.parametrize("total", [False, True])
def test_calibration_mends_the_coverage_of_a_model_that_is_wrong(toy, total):
    table = sales(120, ids=range(800))
    table["target"] = np.random.default_rng(0).gamma(3, 10, len(table)) + table["timestamp"].dt.day_of_year
    past, future = table[table["timestamp"] < "2024-04-25"], table[table["timestamp"] >= "2024-04-25"]
    actuals = (future.groupby("id")["target"].sum() if total else future["target"]).to_numpy()
    raw, calibrated = (
        toy.predict(past, 5, total=total, calibrate=calibrate, context=48)[["0.1", "0.9"]].to_numpy()
        for calibrate in (False, True)
    )
    assert (actuals[:, None] < raw).mean(axis=0) != pytest.approx([0.1, 0.9], abs=0.06)
    assert (actuals[:, None] < calibrated).mean(axis=0) == pytest.approx([0.1, 0.9], abs=0.03)


@given(st.lists(st.integers(-50, 50), min_size=1), st.integers(1, 6))
def test_tiers_never_lie_after_their_cutoffs(cutoffs, most):
    tiers = time_tiers(np.array(cutoffs), most)
    assert (tiers <= cutoffs).all()
    assert len(set(tiers)) == min(most, len(set(cutoffs)))


def test_a_few_discontinued_series_do_not_age_the_tiers_of_the_rest():
    assert time_tiers(np.array([1, 2, 5, 6, *[90, 100] * 50]), 3)[-2:].tolist() == [90, 100]
