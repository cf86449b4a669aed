"""A backtest knows at each cutoff what was known then, and the same whichever way the zeros are written."""

import numpy as np
import pandas as pd
import pytest
from helpers import sales
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from chronoforge import Forecaster, InputError, backtest
from chronoforge.checkpoint.folder import Notes
from chronoforge.config.sources import SourceRecord
from chronoforge.config.tables import Grouping, TableSpec
from chronoforge.data.tables.reading import read_table
from chronoforge.evaluation import boosting

SEEDS = st.integers(0, 10**6)


@pytest.fixture(autouse=True, scope="module")
def quick_boosting():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boosting, "TRAINING_ROWS", 1500)
        patch.setattr(boosting, "ROUNDS", 8)
        yield


def shop(rng, freq="D", closed=False, steps=120):
    """A busy item, slow ones, one that has stopped selling and one that came late, with a holiday for all."""
    times = pd.date_range("2024-01-01", periods=steps, freq=freq)
    holiday = rng.choice(["", "fair"], steps, p=[0.8, 0.2])
    rates = {"busy": 30, "slow": 0.3, "rare": 0.1, "gone": 2 * (np.arange(steps) < 50), "late": 40}
    parts = [
        pd.DataFrame({"id": name, "timestamp": times, "target": rng.poisson(rate, steps), "event": holiday})
        for name, rate in rates.items()
    ]
    table = pd.concat([*parts[:-1], parts[-1][70:]], ignore_index=True)
    return table[table["timestamp"].dt.day_of_week < 6] if closed and freq == "D" else table


@settings(max_examples=10)
@given(
    SEEDS, st.sampled_from(["D", "W", "MS"]), st.booleans(), st.sampled_from([{}, {"known": "event"}, {"total": True}])
)
def test_dropping_zero_rows_changes_no_forecast_and_no_score(toy, seed, freq, closed, options):
    full = shop(np.random.default_rng(seed), freq, closed)
    today = full["timestamp"].unique()[-8]
    runs = [(full, {}), (full.query("target > 0"), {"absent": "zero"})]
    assert_frame_equal(*(toy.predict(table, 7, as_of=today, **more, **options) for table, more in runs))
    if "known" not in options:
        assert_frame_equal(*(toy.predict(table, 7, **more, **options) for table, more in runs))
    first, second = (backtest({"toy": toy}, table, 2, horizon=7, **more, **options) for table, more in runs)
    assert_frame_equal(first.metrics, second.metrics)
    assert_frame_equal(first.forecast_frame(), second.forecast_frame())


OPTIONS = [
    {},
    {"calibrate": True, "total": True},
    {"together": True},
    {"similar": 2},
    {"resample": "D", "aggregate": "sum"},
]


@settings(max_examples=10)
@given(SEEDS, st.sampled_from(["missing", "zero"]), st.booleans(), st.sampled_from(OPTIONS))
@example(seed=1, absent="missing", closed=False, options=OPTIONS[-1])
def test_nothing_later_than_a_cutoff_changes_a_forecast_made_there(toy, seed, absent, closed, options):
    rng, today = np.random.default_rng(seed), pd.Timestamp("2024-04-29")
    options = options | {"horizon": 6, "absent": absent, "past": "event", "known": "price"}
    cutoff = today - pd.Timedelta(days=11)
    history = shop(rng, closed=closed).query("target > 0 and timestamp < @cutoff")

    def continued(new):
        """With other values and other rows, Sundays among them, and an item that is new."""
        later = shop(rng).query("timestamp >= @cutoff", local_dict={"cutoff": cutoff})
        later = later[(later["id"] == "busy") | (rng.random(len(later)) < 0.5)]
        later = pd.concat([later, later[later["id"] == "busy"].assign(id=new)])
        return pd.concat([history, later.assign(target=rng.normal(size=len(later)), event=new)])

    tables = [table.assign(price=table["timestamp"].dt.month.clip(0, 3)) for table in map(continued, ["a", "z"])]
    one, other = (backtest({"toy": toy}, table, 2, as_of=today, **options).forecasts for table in tables)
    assert list(one) == ["toy", "seasonal-naive", "lightgbm"]
    for name in one:
        assert_frame_equal(one[name][0].frame(), other[name][0].frame())
        assert not one[name][1].frame().equals(other[name][1].frame())
    plan = pd.DataFrame({"timestamp": pd.date_range(cutoff, periods=20), "price": 3})
    then = toy.predict(tables[0][: len(history)], future=plan, as_of=cutoff - pd.Timedelta(seconds=1), **options)
    assert_frame_equal(one["toy"][0].frame(), then)


def test_a_price_that_seldom_changes_is_carried_over_absent_rows(toy):
    full = sales().assign(target=np.random.default_rng(0).poisson(0.7, 140), price=np.repeat([4, 3.5, 4.2, 3.9], 35))
    full.loc[[0, 35, 70, 105, 139], "target"] = 1
    table = read_table(full.query("target > 0"), TableSpec(absent="zero", known="price"))
    assert table.panel.series(0).tolist() == full[["target", "price"]].T.to_numpy().tolist()


@pytest.mark.parametrize("kind", ["flag", "label", "number", "weekly flag", "weather", "empty beside zeros"])
def test_a_covariate_does_not_tell_which_rows_are_absent(kind):
    rng, shape = np.random.default_rng(0), (30, 700)
    covariate = {
        "flag": rng.random(shape) < 0.2,
        "label": rng.choice(["", "fair", "sale"], shape, p=[0.8, 0.1, 0.1]),
        "weather": rng.normal(size=shape).cumsum(axis=1),
        "weekly flag": (rng.random((30, 175)) < 0.5).repeat(4, axis=1),
    }.get(kind, rng.normal(size=shape))
    full = sales(700, range(30)).assign(target=rng.poisson(0.6, 21_000), x=covariate.ravel())
    export = full.assign(x=full["x"].where(full["target"] > 0)) if "empty" in kind else full.query("target > 0")
    panel = read_table(export, TableSpec(absent="zero", known="x")).panel
    units, x = np.concatenate([panel.series(series) for series in range(30)], axis=1)
    assert not np.isnan(x).any()
    jump = np.abs(np.diff(x, prepend=0))
    for sign in (jump > np.quantile(jump, 0.8), x > 0, np.diff(x, prepend=0) != 0, np.diff(x, append=0) != 0):
        assert abs(sign[units > 0].mean() - sign[units == 0].mean()) < 0.08


def test_a_shops_series_share_their_cutoffs_and_those_left_out_are_named(toy):
    table = pd.concat([sales(500, "ab"), sales(130, ["old"]), sales(10, ["new"], start="2025-05-05")])
    honest = Forecaster(toy.network, Notes(sources=[SourceRecord(source="sales", last_time="2025-04-30")]))
    result = backtest({"honest": honest}, table, 2, horizon=7)
    first = result.forecast_frame().groupby(["window", "id"])["timestamp"].min().astype(str).to_dict()
    assert first == {(1, "a"): "2025-05-01", (1, "b"): "2025-05-01"} | {
        (2, name): "2025-05-08" for name in ("a", "b", "new")
    }
    assert not result.caveats
    assert [message.split(": ")[1] for message in result.left_out] == ["series 'new'.", "series 'old'."]


def test_shops_with_other_closed_days_share_their_cutoffs(toy):
    table = sales(140, "abc")
    result = backtest({"toy": toy}, table[(table["id"] != "c") | (table["timestamp"].dt.day_of_week < 6)], 3, horizon=7)
    assert result.forecast_frame().groupby(["id", "window"])["timestamp"].min().dt.day.tolist() == [29, 6, 13] * 3


def test_series_that_end_at_unrelated_times_are_each_cut_near_their_own_end(toy):
    table = pd.concat([sales(60 + 7 * n, [n], start=f"{1970 + 3 * n}-01-01", freq="MS") for n in range(6)])
    result = backtest({"toy": toy}, table, 2, horizon=6)
    scored = result.forecast_frame().query("model == 'toy'").sort_values(["id", "timestamp"])
    assert (scored["actual"].tolist(), result.left_out) == (table.groupby("id").tail(12)["target"].tolist(), [])


def test_each_model_is_scored_as_predict_would_run_it_in_any_order(toy):
    table = sales(100, "abc").rename(columns={"target": "units"}).assign(promo=lambda frame: frame.index % 5 == 0)
    table["price"] = np.cos(table.index)
    notes = {
        "promo": Notes(columns=TableSpec(targets="units", known="promo")),
        "price": Notes(columns=TableSpec(targets="units", past="price")),
        "grouped": Notes(grouping=Grouping(examples=2, aligned=True, season=5)),
    }
    models = {name: Forecaster(toy.network, own) for name, own in notes.items()}
    forward, backward = (
        backtest(dict(pairs), table, 1, horizon=7) for pairs in (models.items(), reversed(models.items()))
    )
    assert_frame_equal(forward.overall().sort_index(), backward.overall().sort_index())
    assert forward.options.season == 5
    for name, model in models.items():
        expected = model.predict(table, 7, target="units", as_of="2024-04-02")
        assert_frame_equal(forward.forecasts[name][0].frame(), expected)
    alike = toy.predict(table, 7, target="units", examples=2, aligned=True, season=5, as_of="2024-04-02")
    assert_frame_equal(forward.forecasts["grouped"][0].frame(), alike)
    other = Forecaster(toy.network, Notes(columns=TableSpec(targets="price")))
    with pytest.raises(InputError, match="different values for --target"):
        backtest(models | {"other": other}, table, 1, horizon=7)


def test_a_notice_is_given_once_however_many_windows_and_models_meet_its_cause(toy, caplog):
    table = sales().assign(promo=0, target=lambda frame: frame["target"].mask(frame.index == 3, np.inf))
    other = Forecaster(toy.network, Notes(columns=TableSpec(known="promo")))
    backtest({"first": toy, "second": other}, table, 3, horizon=7, context=600)
    assert len(caplog.messages) == len(set(caplog.messages)) >= 3
