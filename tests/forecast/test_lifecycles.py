"""A table's today, and items that come and go."""

import datetime
import unicodedata

import numpy as np
import pandas as pd
import pytest
from helpers import sales
from pandas.testing import assert_frame_equal

from chronoforge import InputError
from chronoforge.config.tables import TableSpec
from chronoforge.forecast.options import Keywords, Options

FULL = sales(154, "ab").assign(
    promo=lambda frame: (frame["timestamp"].dt.day % 9 == 0).astype(int), price=lambda frame: 3 + frame.index // 40 / 10
)
HISTORY, PLAN = FULL.query("timestamp < '2024-05-20'"), FULL.query("timestamp >= '2024-05-20'").drop(columns="target")
OLD = HISTORY.query("id == 'a'")[:50].assign(id="old")


def starts(forecast):
    return forecast.groupby("id")["timestamp"].min().astype(str).to_dict()


def test_a_series_that_ends_early_starts_in_the_past_unless_there_is_a_today(toy, caplog):
    table = pd.concat([HISTORY, OLD])
    assert starts(toy.predict(table, 3))["old"] == "2024-02-20"
    assert "forecast of series 'old' starts earlier" in caplog.text
    assert set(starts(toy.predict(table, 3, absent="zero")).values()) == {"2024-05-20"}
    assert set(starts(toy.predict(table, 3, as_of="2024-05-25")).values()) == {"2024-05-26"}


@pytest.mark.parametrize(
    "as_of", ["2024-03-31", "31.03.2024", "2024-03", "2024Q1", datetime.date(2024, 3, 31), pd.Timestamp("2024-03-31")]
)
def test_as_of_uses_nothing_later(toy, caplog, as_of):
    table = pd.concat([FULL, sales(20, ["later"], start="2024-05-01")])
    expected = toy.predict(FULL.query("timestamp < '2024-04-01'"), 7, known="promo", future=FULL)
    assert_frame_equal(toy.predict(table, 7, known="promo", future=FULL, as_of=as_of), expected)
    assert_frame_equal(toy.predict(table, 7, known="promo", as_of=as_of), expected)
    assert "series 'later' had no row by 2024-03-31" in caplog.text


@pytest.mark.parametrize(
    ("zone", "as_of", "following"),
    [
        (None, "2024-01-05", "2024-01-06 00:00"),
        (None, "2024-01-05 13:00", "2024-01-05 14:00"),
        ("Asia/Tokyo", "2024-01-05", "2024-01-06 00:00"),
        ("Asia/Tokyo", "2024-01-05T04:00Z", "2024-01-05 14:00"),
    ],
)
def test_as_of_follows_the_tables_clock(toy, zone, as_of, following):
    table = sales(300, freq="h").assign(timestamp=lambda frame: frame["timestamp"].dt.tz_localize(zone))
    assert toy.predict(table, 1, as_of=as_of)["timestamp"][0] == pd.Timestamp(following, tz=zone)


@pytest.mark.parametrize(
    ("as_of", "message"), [("soon", "Give a time like"), (12, "Give a time like"), ("2020-01-01", "no row up to")]
)
def test_a_today_that_cannot_be_used_is_refused(toy, as_of, message):
    with pytest.raises(InputError, match=message):
        toy.predict(HISTORY, 3, as_of=as_of)


def test_zeros_begin_at_an_items_launch(toy):
    new = sales(12, ["new"], start="2024-05-08")
    assert_frame_equal(
        toy.predict(pd.concat([HISTORY, new]), 7, absent="zero")[14:].reset_index(drop=True),
        toy.predict(new, 7),
        rtol=1e-4,
    )


def test_zeros_end_where_the_plan_in_the_last_rows_begins(toy):
    full = HISTORY.assign(target=HISTORY["target"].where(HISTORY["timestamp"] < "2024-05-15", 0), price=3.0)
    sparse = pd.concat([full.query("target > 0"), PLAN])
    expected = toy.predict(full, 14, known="price", future=PLAN)
    assert_frame_equal(toy.predict(sparse, 14, known="price", absent="zero"), expected)


@pytest.mark.parametrize("in_last_rows", [False, True])
def test_items_without_a_plan_or_a_history_are_named_and_the_rest_are_forecast(toy, caplog, in_last_rows):
    history = pd.concat([HISTORY, OLD])
    plan = pd.concat([PLAN[:-5], PLAN[:14].assign(id="launch")])
    tables = (pd.concat([history, plan]), None) if in_last_rows else (history, plan)
    forecast = toy.predict(tables[0], 14, known="promo", future=tables[1]).dropna()
    assert_frame_equal(forecast, toy.predict(HISTORY.query("id == 'a'"), 14, known="promo", future=PLAN))
    assert "'b', 'old'" in caplog.text.replace("'launch', ", "")
    assert "'launch'" in caplog.text


def test_nothing_to_forecast_is_an_error(toy):
    with pytest.raises(InputError, match="Nothing in the table can be forecast"):
        toy.predict(HISTORY.assign(target=np.nan), 3)


def test_a_plan_holds_for_every_value_of_an_id_column_that_it_lacks(toy):
    history = pd.concat([HISTORY.assign(store=store) for store in (1, 2)])
    plan = pd.concat([PLAN.assign(store=store) for store in (1, 2)])
    options = {"horizon": 14, "id": ["store", "id"], "known": "promo"}
    expected = toy.predict(history, future=plan, **options)
    for shared in (PLAN, PLAN[:14].drop(columns="id")):
        assert_frame_equal(toy.predict(history, future=shared, **options), expected)
    with pytest.raises(InputError, match="add the id column 'id'"):
        toy.predict(HISTORY, 14, known="price", future=PLAN.rename(columns={"id": "sku"}))


def test_a_plan_needs_open_steps_only(toy):
    history, plan = (frame[frame["timestamp"].dt.day_of_week < 6] for frame in (HISTORY, PLAN))
    forecast = toy.predict(history, 12, known="promo", future=plan)
    assert forecast["timestamp"].tolist() == plan["timestamp"].tolist()
    assert_frame_equal(toy.predict(history, 12, known="promo", future=PLAN), forecast)


def test_a_plan_in_another_unit_is_refused_and_an_unusual_one_is_named(toy, caplog):
    for factor in (100, 0.01):
        with pytest.raises(InputError, match=r"'price' was 3 to 3\.3.*Check its unit"):
            toy.predict(HISTORY, 14, known="price", future=PLAN.assign(price=PLAN["price"] * factor))
    cents = PLAN.assign(price=PLAN["price"] * np.where(PLAN["id"] == "b", 100, 1))
    assert set(toy.predict(HISTORY, 14, known="price", future=cents)["id"]) == {"a"}
    assert "far outside" not in caplog.text
    toy.predict(HISTORY, 14, known="price", future=PLAN.assign(price=1.5))
    assert "far outside" in caplog.text


def test_labels_are_one_whatever_their_spelling_and_ids_are_not(toy, caplog):
    def spelled(labels):
        ways = [
            str.upper,
            str.title,
            lambda text: unicodedata.normalize("NFD", text),
            lambda text: text.replace(" ", "\xa0"),
        ]
        return [ways[n % 4](label) for n, label in enumerate(labels)]

    full = FULL.assign(sky=np.where(FULL.index % 3, "très beau", "grêle"), region="île")
    options = {"horizon": 14, "known": "sky", "group_by": "region", "as_of": "2024-05-19"}
    messy = full.assign(sky=spelled(full["sky"]), region=spelled(full["region"]))
    assert_frame_equal(toy.predict(messy, future=messy[::-1], **options), toy.predict(full, **options))
    assert "new" not in caplog.text
    ids = ["Café", "café", unicodedata.normalize("NFD", "café")]
    assert set(toy.predict(sales(ids=[*ids, "tea"]), 1)["id"]) == {*ids, "tea"}
    assert "3 series" in caplog.text and "kept apart" in caplog.text


def test_a_covariate_that_varied_only_before_the_history_that_is_read_is_said_to_have(toy, caplog):
    toy.predict(HISTORY.assign(promo=HISTORY["timestamp"].dt.month == 1), 14, known="promo", future=PLAN, context=30)
    assert "'promo' did not vary in the last 30 steps" in caplog.text
    assert "never varied" not in caplog.text


def test_what_never_was_negative_stays_above_zero_and_the_odd_return_sets_the_floor(toy, caplog):
    fading = sales().assign(target=np.random.default_rng(0).gamma(0.3, 3, 140) * np.linspace(300, 1, 140) + 0.01)

    def lowest(table, **options):
        return toy.predict(table, 14, quantiles=[0.01], **options)["0.01"].min()

    assert lowest(fading, allow_negative=True) < -2
    assert "floored" not in caplog.text
    assert lowest(fading) == 0
    assert "floored" in caplog.text
    assert lowest(fading.assign(target=fading["target"].mask(fading.index == 90, -1))) == -1
    winter = fading.assign(target=fading["target"].mask(fading.index < 30, -1))
    assert lowest(winter, context=100) < -1


def test_the_typed_keywords_are_the_options():
    fields = {*TableSpec.model_fields, *Options.model_fields} - {"targets", "until", "horizon"}
    assert set(Keywords.__annotations__) == fields | {"target", "as_of"}
