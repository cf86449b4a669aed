"""The table reader: files as people save them, and calendars as people keep them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import sales
from hypothesis import given
from hypothesis import strategies as st

from chronoforge import InputError
from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.reading import read_table

CLEAN = sales(60, ids=("a", "b")).assign(target=lambda frame: (frame["target"] * 12).round(1))


def read(data, **spec):
    if isinstance(data, str):
        Path("data.csv").write_bytes(data.encode())
        data = "data.csv"
    return read_table(data, TableSpec(**spec))


def times(table, series=0, ahead=0):
    steps = np.arange(table.panel.lengths[series] + ahead)
    return table.timeline.clock.stamps(table.timeline.ticks(np.full(len(steps), series), steps))


def csv(frame=CLEAN, **options):
    return frame.to_csv(index=False, **options)


def frame(when, values=None, **columns):
    return pd.DataFrame(
        {"timestamp": when, "target": np.arange(len(when)) + 0.5 if values is None else values, **columns}
    )


SAVED_AS = {
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "tabs": csv(sep="\t"),
    "Excel's UTF-8": "\ufeff" + csv(lineterminator="\r\n"),
    "old Mac line ends": csv(lineterminator="\r"),
    "title": "Sales, by day\n\n" + csv(),
    "header case and spaces": csv(header=["ID ", "TimeStamp", " Target"]),
    "empty rows": csv().replace("\nb,", "\n\n,,\n   \nb,", 1) + ",,\n",
    "spaces after separators": csv().replace(",", ", "),
    "thousands marks": csv(CLEAN.assign(target=CLEAN["target"].map("{:,.1f}".format))),
    "reversed": csv(CLEAN.iloc[::-1, ::-1]),
    "rows repeated exactly": csv(pd.concat([CLEAN, CLEAN[:3]])),
    **{
        spelling: csv(date_format=spelling)
        for spelling in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%Y/%m/%d",
            "%d %b %Y",
            "%B %d, %Y",
            "%Y%m%d",
            "%m/%d/%Y %I:%M %p",
        )
    },
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(way):
    table = read(SAVED_AS[way])
    assert table.panel.values.tolist() == CLEAN["target"].tolist()
    assert times(table, 1).tolist() == CLEAN["timestamp"][60:].tolist()
    assert table.ids["id"].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "spec", "message"),
    [
        (csv(CLEAN[:10], date_format="%d/%m/%Y"), {}, "day or the month first.*--date-format"),
        ("timestamp;target\n1;1,234\n2;2,345\n", {}, "'1,234' could have a decimal mark"),
        ("timestamp;target\n1;1.234\n2;987\n", {}, "'1.234' could have a decimal mark"),
        ("timestamp,target,price\n1,1,2.5\n2,2,ask\n", {"past": "price"}, "'price' holds 'ask' in data row 2"),
        ("timestamp,target,price\n1,1,$2.5\n2,2,$3\n", {"past": "price"}, r"'price' holds '\$2.5'"),
        (csv() + "Total,,5\n", {}, "holds '' in data row 121"),
        (csv() + "a,2024-02-30,5\n", {}, "2024-02-30"),
        (csv() + ",2024-03-01,5\n", {}, "'id' is empty in data row 121"),
        (csv() + "a,2024-02-10,5\n", {}, "series 'a' has different rows for 2024-02-10"),
        (csv() + "a,2204-03-01,5\n", {}, "to 2204-03-01"),
        (csv() + "a,2024-02-10 12:30,5\n", {}, "2024-02-10 12:30:00"),
        (csv(sales(60, freq="s")) + "a,9024-01-01 00:00:00,5\n", {}, "9024-01-01.*may span"),
        (csv() + "a,2024-03-01\n", {}, "Expected 3 columns"),
        (csv(), {"targets": "targte"}, "no column 'targte'.*Did you mean 'target'"),
        (csv(), {"id": "shop"}, "no column 'shop'"),
        (csv(), {"freq": "W"}, "does not fit one row every 7 days"),
        (csv(), {"freq": "fortnight"}, "cannot use the frequency"),
        ("timestamp,target,target\n1,2,3\n", {}, "2 columns named 'target'"),
        ("timestamp,target\n2024-01-01,2\n", {}, "one row.*--freq"),
        ("timestamp,target\n", {}, "no data rows"),
        ("", {}, "is empty"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_an_ambiguous_or_broken_file_gets_a_message_naming_the_cause(text, spec, message):
    with pytest.raises(InputError, match=message):
        read(text, **spec)


def test_options_settle_what_is_ambiguous():
    serial = "timestamp,target\n45292,1\n45293,2\n"
    with pytest.raises(InputError, match="serial date or a step number"):
        read(serial)
    assert [read(serial, date_format=way).show(0, 2) for way in ("spreadsheet", "steps")] == ["2024-01-03", "45294"]
    table = read("timestamp;target\n01/02/2024;1,234\n01/03/2024;2,345\n", date_format="%d/%m/%Y", decimal=",")
    assert table.panel.values.tolist() == [1.234, 2.345]
    assert str(times(table, ahead=1)[-1].date()) == "2024-04-01"


FREQUENCIES = [
    "s",
    "15min",
    "h",
    "D",
    "B",
    "W-THU",
    "2W",
    "4W",
    "MS",
    "ME",
    "BME",
    "BMS",
    "SMS",
    "SME",
    "QS",
    "QE",
    "YS",
    "YE",
]


@given(st.sampled_from(FREQUENCIES), st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2100").date()), st.data())
def test_every_calendar_is_continued_and_absent_rows_are_missing_values(freq, start, data):
    grid = pd.date_range(start, periods=45, freq=freq)
    absent = sorted(data.draw(st.sets(st.integers(1, 38), max_size=5)))
    table = read(frame(grid[:40]).drop(absent))
    assert times(table, ahead=5).tolist() == grid.tolist()
    assert np.flatnonzero(np.isnan(table.panel.values)).tolist() == absent


@pytest.mark.parametrize(
    ("written", "following"),
    [
        (["2023-11-15", "2023-12-15", "2024-01-15"], "2024-02-15"),
        (["2023-12-30", "2024-01-30", "2024-02-29"], "2024-03-30"),
        (["2023-10", "2023-11", "2023-12"], "2024-01-01"),
        (["202311", "202312", "202401"], "2024-02-01"),
        (["Nov-23", "Dec-23", "Jan-24"], "2024-02-01"),
        (["2023Q3", "2023Q4", "2024Q1"], "2024-04-01"),
        (["2020-W52", "2020-W53", "2021-W01"], "2021-01-11"),
        (["202351", "202352", "202401"], "2024-01-08"),
        (["1998", "1999", "2000"], "2001"),
        (["-5", "0", "5"], "10"),
    ],
)
def test_period_labels_and_step_numbers_are_continued(written, following):
    table = read(csv(frame(written)))
    assert (table.panel.lengths[0], table.show(0, 3)) == (3, following)


@pytest.mark.parametrize("start", ["2024-03-25", "2024-10-21"])
@pytest.mark.parametrize("freq", ["h", "D"])
def test_a_clock_change_leaves_no_gap_and_no_repeat(start, freq):
    grid = pd.date_range(start, periods=400, freq=freq, tz="Europe/Berlin")
    assert times(read(frame(grid[:200])), ahead=200).tolist() == grid.tolist()
    assert read(csv(frame(grid))).panel.values.tolist() == frame(grid)["target"].tolist()


def test_each_series_keeps_its_own_frequency_and_a_short_one_borrows(caplog):
    parts = [
        sales(30, ("a", "b")),
        sales(30, ("monthly",), freq="MS"),
        sales(1, ("new",)),
        sales(2, ("rare",), freq="7D"),
    ]
    table = read(pd.concat(parts))
    following = [table.show(series, length) for series, length in enumerate(table.panel.lengths)]
    assert following == ["2024-01-31", "2024-01-31", "2026-07-01", "2024-01-02", "2024-01-09"]
    assert "differ in frequency" in caplog.text


def test_ids_stay_as_spelled_and_may_be_several_columns():
    names = ["007", "7", "7.0", "NA", "nan", "true", "é,\n"[:2]]
    assert read(csv(sales(5, names))).ids["id"].tolist() == sorted(names)
    both = pd.concat([sales(5, ("x", "y"), seed=shop).assign(shop=shop) for shop in (10, 9)])
    table = read(both, id=["shop", "id"])
    assert table.ids.to_numpy().tolist() == [[9, "x"], [9, "y"], [10, "x"], [10, "y"]]
    assert table.panel.series(1)[0].tolist() == both.query("shop == 9 and id == 'y'")["target"].tolist()


def test_counts_with_gaps_and_no_zero_need_absent():
    counts = np.random.default_rng(0).poisson(0.5, 100) + (np.arange(100) % 99 == 0)
    export = frame(pd.date_range("2024-01-01", periods=100), counts).query("target > 0")
    with pytest.raises(InputError, match="--absent zero"):
        read(export)
    assert read(export, absent="zero").panel.values.tolist() == counts.tolist()
    assert np.array_equal(np.isnan(read(export, absent="missing").panel.values), counts == 0)


def test_covariates_are_numbers_flags_or_labels():
    text = "timestamp,target,flag,event,code\n1,1,yes,,3\n2,inf,No,fair,0\n3,n/a,,None,a\n"
    table = read(text, known=["flag", "event", "code"], categorical="code")
    np.testing.assert_array_equal(table.panel.series(0)[:2], [[1, np.nan, np.nan], [1, 0, np.nan]])
    assert table.categories == {"event": ["", "fair", "None"], "code": ["0", "3", "a"]}


def test_parquet_and_frames_read_as_csv_does():
    CLEAN.to_parquet("data.parquet")
    as_dates = CLEAN.assign(timestamp=CLEAN["timestamp"].dt.date, id=CLEAN["id"].astype("category"))
    for data in (Path("data.parquet"), as_dates, CLEAN.set_index(["id", "timestamp"])):
        assert read(data).panel.values.tolist() == CLEAN["target"].tolist()


def test_a_declared_frequency_lets_times_wobble():
    local_midnights = pd.date_range("2024-03-20", periods=30, tz="Europe/Berlin").tz_convert(None)
    with pytest.raises(InputError, match="--freq"):
        read(frame(local_midnights))
    table = read(frame(local_midnights), freq="D")
    assert (table.panel.values.tolist(), table.show(0, 30)) == ([day + 0.5 for day in range(30)], "2024-04-18 22:00:00")


def test_scattered_dates_are_daily_but_an_unknown_calendar_is_refused():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 3, 14, 16, 45, 52], "D")
    assert read(frame(days, np.ones(6)), absent="zero").panel.lengths.tolist() == [53]
    with pytest.raises(InputError, match="--freq"):
        read(frame(pd.Timestamp("2024-01-01") + pd.to_timedelta(np.cumsum([12, 13, 14] * 10), "D")))


def test_weekends_are_zeros_where_absent_rows_are():
    table = read(frame(pd.bdate_range("2024-01-01", periods=15), np.ones(15)), absent="zero")
    assert table.panel.values.tolist() == ([1] * 5 + [0] * 2) * 2 + [1] * 5
