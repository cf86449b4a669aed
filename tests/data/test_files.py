"""Finding and opening a table's files, for forecasts and for training."""

import io
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from helpers import sales, write_config

from chronoforge import InputError
from chronoforge.config.loading import load_config
from chronoforge.config.tables import TableSpec
from chronoforge.data.corpus.preparing import prepare_sources
from chronoforge.data.tables.reading import read_table

CLEAN = sales(60, ["007", "7", "a/b c"])


def assert_clean(data, trains=True, **spec):
    table = read_table(data, TableSpec(**spec))
    assert table.ids.iloc[:, 0].tolist() == ["007", "7", "a/b c"]
    assert (table.panel.values.tolist(), table.show(0, 60)) == (CLEAN["target"].tolist(), "2024-03-01")
    if trains:
        (store,) = prepare_sources(load_config(write_config(data={"sources": [{"path": data, **spec}]})))
        assert (store.open().values.tolist(), len(store.open().lengths)) == (CLEAN["target"].tolist(), 3)


def test_partitions_keep_their_spelling_and_leftovers_are_passed_over():
    CLEAN.to_parquet("lake", partition_cols=["id"])
    for stray in ("_temporary/0/part.parquet", ".trash/part.parquet", "id=7/_SUCCESS", "id=7/.part.parquet"):
        Path("lake", stray).parent.mkdir(parents=True, exist_ok=True)
        CLEAN.assign(target=0).to_parquet(Path("lake", stray))
    assert_clean("lake")


def test_a_folder_of_csv_files_is_one_table_and_a_bad_cell_is_traced_to_its_file():
    Path("months").mkdir()
    for (month, part), name in zip(CLEAN.groupby(CLEAN["timestamp"].dt.month), ["1.csv.gz", "2.CSV"], strict=True):
        part.iloc[:, :: (-1) ** month].to_csv(f"months/{name}", index=False)
    Path("months/empty.csv").write_text("id,timestamp,target\n")
    assert_clean("months")
    Path("months/3.csv").write_text("id,timestamp,target\n,,\n7,2024-03-01,1\n7,2024-03-02,ask\n")
    with pytest.raises(InputError, match=r"'ask' in data row 2 of months/3\.csv"):
        read_table("months", TableSpec())


def test_a_header_cell_may_hold_a_line_break():
    Path("data.csv").write_text(
        '"Sales\nreport"\n' + CLEAN.to_csv(index=False, header=["id", "timestamp", "Units\nsold"])
    )
    assert_clean("data.csv", targets="units sold")


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.to_csv(index=False).encode())))
    assert_clean("-", trains=False)


def test_a_workbook_gives_the_sheet_that_has_the_columns():
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Sales")
    for row in [["Sales by day"], [], ["ID", "Timestamp", "Target"], *CLEAN.to_numpy().tolist()]:
        sheet.append([7 if cell == "7" else cell for cell in row])
    book.save("book.xlsx")
    assert_clean("book.xlsx")
    book.copy_worksheet(sheet)
    book.save("twice.xlsx")
    Path("broken.xlsx").write_text("id,timestamp,target")
    for name, message in {"twice.xlsx": "sheets 'Sales', 'Sales Copy' all have", "broken.xlsx": "Cannot read"}.items():
        with pytest.raises(InputError, match=message):
            read_table(name, TableSpec())


@pytest.mark.parametrize(
    "spell",
    [
        lambda times: times.strftime("%H:%M"),
        lambda times: times.strftime("%I:%M:%S %p"),
        lambda times: times.strftime("%-I%p"),
        lambda times: times.strftime("%H%M"),
        lambda times: times.hour,
        lambda times: times.time,
        lambda times: times - times.normalize(),
    ],
)
def test_a_time_may_stand_in_two_columns(spell):
    hours = pd.date_range("2024-01-01", periods=400, freq="h")
    table = pd.DataFrame({"day": hours.strftime("%d/%m/%Y"), "clock": spell(hours), "target": range(400)})
    table = read_table(table, TableSpec(time=["day", "clock"]))
    assert (table.panel.values.tolist(), table.show(0, 400)) == (list(range(400)), "2024-01-17 16:00:00")


def test_a_second_time_column_must_hold_times_of_day():
    table = sales(48).assign(period=range(1, 49))
    with pytest.raises(InputError, match="'period' holds '25' in data row 25"):
        read_table(table, TableSpec(time=["timestamp", "period"]))
