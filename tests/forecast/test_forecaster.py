from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import sales
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from chronoforge import InputError
from chronoforge.checkpoint.folder import Notes
from chronoforge.config.tables import TableSpec
from chronoforge.forecast import engine
from chronoforge.forecast.options import split_options
from chronoforge.forecast.quantiles import at_levels, mean_of

NUMBERS = ["mean", "0.1", "0.5", "0.9"]
FULL = sales(154, "ab").assign(
    promo=lambda frame: (frame.index % 9 == 0).astype(int),
    event=lambda frame: np.where(frame.index % 5, "plain", "fair"),
    price=lambda frame: 2 + np.sin(frame.index),
)
HISTORY, FUTURE = FULL.query("timestamp < '2024-05-20'"), FULL.query("timestamp >= '2024-05-20'").drop(columns="target")


def assert_same_numbers(first, second):
    np.testing.assert_allclose(first[NUMBERS], second[NUMBERS], rtol=1e-4)


def test_table_has_a_row_for_each_series_target_and_step(toy):
    forecast = toy.predict(HISTORY, 3, target=["target", "price"], quantiles=[0.975, 0.025])
    assert forecast.columns.tolist() == ["id", "timestamp", "target_name", "mean", "0.025", "0.975"]
    keys = [[i, pd.Timestamp(2024, 5, day), t] for i in "ab" for t in ("target", "price") for day in (20, 21, 22)]
    assert forecast.iloc[:, :3].to_numpy().tolist() == keys
    assert (forecast["mean"] > 20).tolist() == [name == "target" for *_, name in keys]
    assert "id" not in toy.predict(sales().drop(columns="id"), 3)


def test_a_forecast_depends_on_its_own_series_only(toy, monkeypatch):
    options = {"known": ["promo", "event"], "past": "price"}
    alone = toy.predict(HISTORY.query("id == 'b'"), 14, future=FUTURE, **options)
    others = [FULL.query("id == 'a'")[skip:].assign(id=f"x{skip}", event="other", target=-1e6) for skip in (0, 77, 130)]
    history = pd.concat([HISTORY, *(other[:-14] for other in others)])
    future = pd.concat([FUTURE, *others])
    assert_same_numbers(toy.predict(history, 14, future=future, **options).query("id == 'b'"), alone)
    monkeypatch.setitem(engine.CHUNK_ACTIVATIONS, "cpu", 1)
    assert_same_numbers(toy.predict(history, 14, future=future, **options).query("id == 'b'"), alone)


def test_forecasts_repeat_exactly_whatever_the_row_order(toy):
    assert_frame_equal(
        toy.predict(HISTORY.sample(frac=1, random_state=0), 14), toy.predict(HISTORY, 14), check_exact=True
    )


def test_known_future_comes_from_a_table_or_from_the_last_rows(toy):
    from_table = toy.predict(HISTORY, 14, known=["promo", "event"], future=FUTURE[::-1])
    assert_frame_equal(toy.predict(pd.concat([HISTORY, FUTURE]), 14, known=["promo", "event"]), from_table)
    changed = toy.predict(HISTORY, 14, known=["promo", "event"], future=FUTURE.assign(promo=1))
    assert not np.allclose(changed["mean"], from_table["mean"], rtol=1e-3)


def test_a_column_is_known_only_if_the_user_says_so(toy):
    first = toy.predict(HISTORY, 14, known="promo", past="price", future=FUTURE)
    assert_frame_equal(toy.predict(HISTORY, 14, known="promo", past="price", future=FUTURE.assign(price=99)), first)
    assert_frame_equal(toy.predict(HISTORY, 14), toy.predict(HISTORY[["id", "timestamp", "target"]], 14))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"known": "promo"}, "--future FILE"),
        ({"future": FUTURE}, "--known"),
        ({"known": "promo", "future": FUTURE.rename(columns={"promo": "offer"})}, "no column 'promo'.*'offer'"),
        ({"known": "promo", "future": FUTURE.groupby("id").head(9)}, "'a', 9 future rows were given and 14 are needed"),
        ({"known": "promo", "future": FUTURE.assign(id="c")}, "'a', 0 future rows"),
        ({"known": "promo", "future": FUTURE.assign(promo="big")}, "'big', but its history is numbers"),
        (
            {"known": "promo", "future": pd.concat([FUTURE, FUTURE[:1].assign(promo=7)])},
            "different rows for 2024-05-20",
        ),
        ({"quantiles": [0.001]}, "0.001 is outside this model's range"),
        ({"resample": "W"}, "--aggregate sum"),
        ({"resample": "h", "aggregate": "sum"}, "do not add up"),
        ({"contxt": 5}, "Did you mean 'context'"),
        ({"horizon": 10**9}, "horizon=1000000000"),
    ],
)
def test_bad_options_name_the_remedy(toy, options, message):
    with pytest.raises(InputError, match=message):
        toy.predict(HISTORY, **{"horizon": 14} | options)


def test_a_future_file_may_differ_in_type_from_the_history(toy):
    history = HISTORY.assign(id=HISTORY["id"].map({"a": 1, "b": 2}))
    future = FUTURE.assign(id=FUTURE["id"].map({"a": 1, "b": 2}))
    future.to_csv("future.csv", index=False)
    expected = toy.predict(history, 14, known="event", future=future)
    assert_frame_equal(toy.predict(history, 14, known="event", future="future.csv"), expected)


def test_a_covariate_that_never_varied_is_left_out(toy, caplog):
    forecast = toy.predict(HISTORY.assign(promo=0), 14, known="promo", future=FUTURE)
    assert_frame_equal(forecast, toy.predict(HISTORY, 14))
    assert "'promo' never varied" in caplog.text


def test_an_unseen_category_is_named(toy, caplog):
    future = FUTURE.assign(event=["strike", *FUTURE["event"][1:]])
    assert toy.predict(HISTORY, 14, known="event", future=future)[NUMBERS].notna().all(axis=None)
    assert "takes 'strike' in the future" in caplog.text


def test_short_flat_and_empty_series_are_kept_with_notices(toy, caplog):
    parts = [sales(days, [f"days{days}"]) for days in (1, 2, 5)]
    parts += [sales(50, ["flat"]).assign(target=3e-9), sales(50, ["never_sold"]).assign(target=np.nan)]
    forecast = toy.predict(pd.concat(parts), 2).set_index("id")
    assert forecast[NUMBERS].drop("never_sold").notna().all(axis=None)
    assert forecast.loc["never_sold", NUMBERS].isna().all(axis=None)
    assert (forecast.loc["flat", NUMBERS] == 3e-9).all(axis=None)
    for words in (
        "'days1', 'days2', 'days5', 'target' has too short",
        "'flat', 'target' is flat",
        "'never_sold', 'target' has no",
    ):
        assert words in caplog.text


def test_empty_infinite_and_absent_values_are_alike_and_the_forecast_starts_after_the_last_row(toy, caplog):
    table, holes = sales(), [5, 6, 90]
    table.loc[139, "target"] = np.nan
    expected = toy.predict(table.drop(holes), 3)
    assert expected["timestamp"][0] == pd.Timestamp("2024-05-20")
    for value in (np.nan, -np.inf):
        table.loc[holes, "target"] = value
        assert_frame_equal(toy.predict(table, 3), expected)
    assert "3 infinite" in caplog.text


@given(st.sampled_from([(1, 1e9), (1e-12, 0), (1e15, 0), (1e100, 0), (1, -1e12)]))
def test_forecasts_follow_any_offset_and_scale(toy, change):
    scale, offset = change
    moved = toy.predict(sales().assign(target=lambda frame: frame["target"] * scale + offset), 7)
    np.testing.assert_allclose((moved[NUMBERS] - offset) / scale, toy.predict(sales(), 7)[NUMBERS], atol=0.01)


def test_sales_are_floored_and_quantiles_never_cross(toy):
    counts = sales().assign(target=np.random.default_rng(0).poisson(0.3, 140))
    levels = np.round(np.linspace(0.01, 0.99, 50), 3).tolist()

    def quantiles(table, **options):
        return toy.predict(table, 600, quantiles=levels, **options).iloc[:, 4:].to_numpy()

    assert quantiles(counts).min() == 0
    assert (np.diff(quantiles(counts)) >= 0).all()
    assert quantiles(counts, allow_negative=True).min() < 0
    assert quantiles(counts.assign(target=counts["target"] - 0.001)).min() < -0.001


@pytest.mark.xdist_group("published")
def test_mean_of_a_slow_seller_is_its_average_sale(published_forecaster):
    counts = sales(300).assign(target=np.random.default_rng(0).poisson(0.4, 300))
    forecast = published_forecaster.predict(counts, 14)
    assert forecast["0.5"].max() < counts["target"].mean() / 2
    assert forecast["mean"].mean() == pytest.approx(counts["target"].mean(), rel=0.2)


def test_context_limits_the_history(toy):
    assert_frame_equal(toy.predict(sales(), 5, context=30), toy.predict(sales()[-30:], 5))


@given(st.lists(st.floats(0, 10), min_size=5, max_size=5))
def test_mean_is_the_integral_of_the_quantiles(rises):
    quantiles, levels = np.cumsum(rises), np.array([0.05, 0.1, 0.5, 0.6, 0.9])
    fine = (np.arange(20_000) + 0.5) / 20_000
    assert mean_of(quantiles, levels) == pytest.approx(at_levels(quantiles, levels, fine).mean(), abs=1e-4)


@pytest.mark.parametrize("how", ["sum", "mean"])
@pytest.mark.parametrize("freq", ["W", "W-WED", "MS", "ME", "QS", "QE-JAN"])
def test_resampling_matches_pandas_on_whole_periods_and_blanks_the_rest(toy, freq, how):
    daily = sales(1500, start="2020-01-10").set_index("timestamp")["target"]
    daily.iloc[400] = np.nan
    expected = daily.resample(freq).agg(how).where(daily.isna().resample(freq).sum() == 0)[1:-1]
    forecast = toy.predict(daily.dropna().reset_index(), 3, resample=freq, aggregate=how)
    reference = toy.predict(pd.concat([daily.resample(freq).sum()[:1] * np.nan, expected]).reset_index(), 3)
    assert forecast["timestamp"].tolist() == reference["timestamp"].tolist()
    assert_same_numbers(forecast, reference)


def test_resampled_covariates_take_their_mean_or_commonest_label(toy):
    options = {"horizon": 2, "known": ["promo", "event"], "resample": "W", "aggregate": "sum"}
    table = toy.forecast(HISTORY, FUTURE, **options).table
    weeks = FULL.query("id == 'a'").set_index("timestamp").resample("W")
    np.testing.assert_allclose(table.panel.series(0)[1], weeks["promo"].mean())
    assert {table.categories["event"][int(code)] for code in table.panel.series(0)[2]} == {"plain"}
    assert_frame_equal(
        toy.predict(pd.concat([HISTORY, FUTURE]), **options), toy.predict(HISTORY, future=FUTURE, **options)
    )


def test_hours_add_up_to_local_days_across_a_clock_change(toy):
    hours = pd.date_range("2024-03-29", "2024-04-02 23:00", freq="h", tz="Europe/Berlin")
    result = toy.forecast(pd.DataFrame({"timestamp": hours, "target": 1.0}), horizon=1, resample="D", aggregate="sum")
    assert result.table.panel.values.tolist() == [24, 24, 23, 24, 24]
    assert result.frame()["timestamp"][0] == pd.Timestamp("2024-04-03", tz="Europe/Berlin")


def test_options_take_the_place_of_remembered_roles():
    remembered = TableSpec(id=["sku"], time="day", targets=["units"], known=["promo", "event"], categorical=["event"])
    assert split_options({"horizon": 1}, Notes(columns=remembered))[0] == remembered
    assert split_options({"horizon": 1, "past": "promo"}, Notes(columns=remembered))[0] == remembered.but(
        known=["event"], past=["promo"]
    )
    assert split_options({"horizon": 1, "known": []}, Notes(columns=remembered))[0] == remembered.but(
        known=[], categorical=[]
    )


def test_a_plot_keeps_ids_as_text(toy):
    toy.forecast(sales(ids=[r"$\bad{$"]), horizon=5).plot(Path("plot.svg"))
    assert "bad{" in Path("plot.svg").read_text()
