"""Closed times, order lines and periods."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chronoforge import InputError
from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.reading import read_table

DAYS, HOURS = pd.date_range("2024-01-01", periods=280), pd.date_range("2024-02-05", periods=24 * 7 * 12, freq="h")
WEEKLY = {"resample": "W", "aggregate": "sum"}


def shop(when, name="a", target=None):
    return pd.DataFrame(
        {"id": name, "timestamp": when, "target": np.arange(len(when)) + 0.5 if target is None else target}
    )


def read(*parts, **spec):
    return read_table(pd.concat(parts), TableSpec(**spec))


def times(table, count, series=0):
    return table.timeline.clock.stamps(table.timeline.ticks(np.full(count, series), np.arange(count))).tolist()


def opened(grid, weekdays=range(7), first=0, last=23):
    return grid[grid.day_of_week.isin(weekdays) & (grid.hour >= first) & (grid.hour <= last)]


SHORT_SATURDAY = opened(HOURS, range(5), 9, 18).union(opened(HOURS, [5], 9, 12))
CALENDARS = {
    "hours": (opened(HOURS, first=7, last=17), 11),
    "hours and Sundays": (opened(HOURS, range(6), 7, 17), 11),
    "short Saturday": (SHORT_SATURDAY, 54),
    "lunch break": (opened(HOURS, first=9, last=12).union(opened(HOURS, first=15, last=19)), 9),
    "overnight": (HOURS[(HOURS.hour >= 20) | (HOURS.hour <= 3)], 8),
    "quarter hours": (opened(pd.date_range("2024-01-01", "2024-02-20", freq="15min"), range(5), 8, 15), 32),
    "across a clock change": (opened(HOURS, range(6), 7, 17).tz_localize("Europe/Berlin"), 11),
    "Sundays": (opened(DAYS, range(6)), 6),
    "Fridays": (opened(DAYS, [0, 1, 2, 3, 5, 6]), 6),
    "market days": (opened(DAYS, [0, 2, 4]), 3),
    "twice a week": (opened(DAYS, [1, 5]), 2),
    "twice a month": (pd.date_range("2020-01-01", periods=80, freq="SMS"), 24),
    "mid and end of month": (pd.date_range("2020-01-01", periods=80, freq="SME"), 24),
    "three times a month": (DAYS[DAYS.day.isin([1, 11, 21])], 36),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_closed_times_are_no_steps_and_scattered_gaps_are_missing_values(name):
    grid, season = CALENDARS[name]
    known = len(grid) * 3 // 4
    gaps = [known // 3, known // 2]
    table = read(shop(grid[:known]).drop(gaps))
    assert times(table, len(grid)) == grid.tolist()
    assert (np.flatnonzero(np.isnan(table.panel.values)).tolist(), table.timeline.seasons()[0]) == (gaps, season)


@given(st.integers(0, 10**6), st.sampled_from([0.05, 0.3, 0.6]), st.sampled_from(["h", "D"]), st.integers(1, 10))
def test_chance_closes_nothing(seed, gaps, freq, weeks):
    grid = pd.date_range("2024-01-01", pd.Timestamp("2024-01-01") + pd.Timedelta(weeks=weeks), freq=freq)
    kept = (np.random.default_rng(seed).random(len(grid)) > gaps) | (np.arange(len(grid)) < 6) | (grid.day_of_week == 5)
    assert times(read(shop(grid[kept])), len(grid)) == grid.tolist()


def test_what_was_found_is_said_and_freq_declares_a_plain_grid(caplog):
    read(shop(SHORT_SATURDAY))
    assert "open 09:00 to 18:00 on Mondays, Tuesdays" in caplog.text
    assert "open 09:00 to 12:00 on Saturdays; closed on Sundays" in caplog.text
    assert times(read(shop(opened(DAYS, range(6))), freq="D"), 280) == DAYS.tolist()


def test_two_missing_sundays_are_too_few_to_tell():
    assert times(read(shop(opened(DAYS[:20], range(6)))), 28) == DAYS[:28].tolist()


def test_each_shop_has_its_calendar_and_a_new_or_slow_item_takes_its_shops():
    six = opened(DAYS, range(6))
    parts = [shop(DAYS, "old").assign(store="mall"), shop(six, "old").assign(store="town")]
    parts += [shop(six[-3:], "new").assign(store="town"), shop(six[[0, 9, 40, 41, 200]], "slow").assign(store="town")]
    table = read(*parts, id=["store", "id"], absent="missing")
    assert table.timeline.seasons().tolist() == [7, 6, 6, 6]


def test_absent_zero_keeps_the_shops_closed_days_but_not_a_slow_sellers():
    six = opened(DAYS, range(6))
    table = read(shop(six, "busy"), shop(opened(DAYS, [0, 3])[[0, 5, 6, 19, 44, 70]], "slow", 1), absent="zero")
    assert times(table, len(six), series=1) == six.tolist()
    assert (table.panel.series(1).sum(), table.panel.lengths[1]) == (6, len(six))


def test_a_week_of_open_days_is_whole_and_one_with_a_holiday_is_not():
    values = read(shop(opened(DAYS, range(6)), target=1.5).drop(20), **WEEKLY).panel.values
    np.testing.assert_array_equal(values, [9] * 3 + [np.nan] + [9] * 36)


def test_a_shop_that_has_begun_to_open_on_sundays_is_open_and_its_earlier_weeks_are_whole():
    table = shop(opened(DAYS, range(6)).union(DAYS[-14:]), target=1.5)
    assert times(read(table), 280) == DAYS.tolist()
    assert read(table, **WEEKLY).panel.values.tolist() == [9] * 38 + [10.5] * 2


def test_an_outage_is_not_taken_for_closed_days():
    values = read(shop(DAYS[:31].union(DAYS[129:]), target=1.5), **WEEKLY).panel.values
    assert set(values[~np.isnan(values)]) == {10.5}


def test_open_hours_add_up_to_open_days():
    table = read(shop(opened(HOURS, range(6), 7, 17), target=1.5), resample="D", aggregate="sum")
    assert table.panel.values.tolist() == [16.5] * 72
    assert times(table, 80) == opened(pd.date_range("2024-02-05", periods=100), range(6))[:80].tolist()


def order_lines(count=3000, seed=0):
    rng = np.random.default_rng(seed)
    when = rng.choice(opened(DAYS[:84], range(6)), count) + pd.to_timedelta(
        rng.integers(8 * 3600, 18 * 3600, count), "s"
    )
    lines = shop(when, rng.choice(["a", "slow"], count, p=[0.98, 0.02]), rng.integers(1, 3, count))
    return lines.assign(price=lines["timestamp"].dt.month * 1.1)


@pytest.mark.parametrize("freq", ["h", "D", "W"])
@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_order_lines_at_any_times_add_up_to_a_series(freq, zone):
    lines = order_lines()
    lines["timestamp"] = lines["timestamp"].dt.tz_localize(zone)
    table = read(lines, repeats="sum", resample=freq, aggregate="sum", past="price")
    for series, (_, own) in enumerate(lines.groupby("id")):
        units, price = table.panel.series(series)
        expected = own.resample(freq, on="timestamp")["target"].sum()
        found = pd.Series(units, times(table, len(units), series))
        assert found[found != 0].to_dict() == expected[expected > 0].to_dict()
        assert len(units) == {"h": 720, "D": 72, "W": 12}[freq]
        assert freq == "W" or set(price) == {1.1, 2.2, 3 * 1.1}


def test_an_export_made_at_noon_does_not_pass_for_a_whole_day(caplog):
    lines, daily = order_lines(), {"repeats": "sum", "resample": "D", "aggregate": "sum"}
    table = read(lines[lines["timestamp"] < "2024-03-20 12:00"], **daily)
    assert table.show(0, table.panel.lengths[0]) == "2024-03-20"
    assert "earlier in the day than usual" in caplog.text
    for until, following in {"2024-03-20": "21", "2024-03-20 23:59:59": "21", "2024-03-20 12:00": "20"}.items():
        table = read(lines, until=until, **daily)
        assert table.show(0, table.panel.lengths[0]) == f"2024-03-{following}"


def test_many_identical_rows_are_ambiguous_even_in_one_series_of_many():
    lines = shop(DAYS[:28].repeat(3), "lines", 1)
    others = [shop(DAYS, name) for name in "abcdefgh"]
    with pytest.raises(InputError, match=r"repeats 56 rows exactly.*--repeats sum"):
        read(lines, *others)
    assert [read(lines, repeats=way).panel.values.tolist() for way in ("once", "sum")] == [[1] * 28, [3] * 28]


def test_order_lines_that_are_not_declared_name_the_option():
    with pytest.raises(InputError, match="--repeats sum"):
        read(order_lines().drop_duplicates("timestamp"), **WEEKLY)


def test_a_mistyped_date_does_not_stretch_every_series_with_zeros():
    with pytest.raises(InputError, match="'typo', from 2024-10-06 to 2204-01-01"):
        read(shop(DAYS), shop(pd.to_datetime(["2204-01-01"]), "typo"), absent="zero")


def test_an_item_with_one_sale_keeps_the_tables_day_of_the_month():
    months = pd.date_range("2024-01-01", periods=12, freq="BMS")
    assert times(read(shop(months), shop(months[[5]], "rare"), absent="zero"), 12, series=1) == months.tolist()


def test_closed_days_show_in_hours_whose_zeros_are_left_out():
    grid = opened(HOURS[: 24 * 42], range(6), 7, 17)
    assert times(read(shop(grid).sample(frac=0.9, random_state=0), absent="zero"), 300) == grid[:300].tolist()


def test_a_late_thursday_opens_that_evening_and_no_other():
    usual, late = opened(HOURS, range(6), 9, 17), opened(HOURS, [3], 18, 20)
    grid = usual.union(late)
    assert times(read(shop(usual.union(late[-6:]))), len(grid)) == grid.tolist()
