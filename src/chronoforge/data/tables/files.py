"""From a CSV file, a Parquet file or a DataFrame to named columns of cells."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from chronoforge.errors import InputError, listing, suggestion

TableInput: TypeAlias = str | Path | pd.DataFrame
PARQUET_SUFFIXES = (".parquet", ".pq")
SEPARATORS = ",;\t|"
HEADER_LINES = 50


@dataclass(frozen=True)
class Cells:
    """The wanted columns that a table has, under the names that they were asked for by."""

    origin: str
    columns: pa.Table
    header: list[str]
    separator: str = ","

    def require(self, name: str, remedy: str) -> pa.ChunkedArray:
        if name not in self.columns.column_names:
            raise InputError(
                f"{self.origin} has no column {name!r}; its columns are {listing(self.header, 20)}."
                f"{suggestion(name, self.header)} {remedy}"
            )
        return self.columns[name]


def read_cells(data: TableInput, wanted: Sequence[str], name: str = "the table") -> Cells:
    if isinstance(data, pd.DataFrame):
        return _from_frame(data, wanted, name)
    if not isinstance(data, str | Path):
        raise InputError(f"Give {name} as a DataFrame or a file's path, not as {type(data).__name__}.")
    path = Path(data).expanduser()
    if not path.exists():
        raise InputError(f"No file {path}. Check the path, which starts at the working directory.")
    try:
        if path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES:
            dataset = pyarrow.parquet.ParquetDataset(path)
            matches = match_names(dataset.schema.names, wanted, str(path))
            table = dataset.read([dataset.schema.names[index] for index in matches.values()])
            return Cells(str(path), table.rename_columns(list(matches)), dataset.schema.names)
        return _from_csv(path, wanted)
    except (pa.ArrowException, OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {error}. Save it again as Parquet or as UTF-8 CSV.") from None


def from_arrow(table: pa.Table, wanted: Sequence[str], origin: str) -> Cells:
    matches = match_names(table.column_names, wanted, origin)
    return Cells(origin, table.select(list(matches.values())).rename_columns(list(matches)), table.column_names)


def match_names(header: Sequence[str], wanted: Sequence[str], origin: str) -> dict[str, int]:
    """Where each wanted column is. Letter case and outer spaces matter only if they tell two columns apart."""
    matches: dict[str, int] = {}
    for name in wanted:
        found = [index for index, cell in enumerate(header) if cell == name] or [
            index for index, cell in enumerate(header) if _plain(cell) == _plain(name)
        ]
        if len(found) > 1:
            raise InputError(f"{origin} has {len(found)} columns named {name!r}. Rename or remove all but one.")
        if found and found[0] in matches.values() and name not in matches:
            raise InputError(f"{origin}: column {header[found[0]]!r} is given two roles. Name it once.")
        if found:
            matches[name] = found[0]
    return matches


def _plain(name: str) -> str:
    return name.strip().casefold()


def _from_frame(frame: pd.DataFrame, wanted: Sequence[str], origin: str) -> Cells:
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    header = [str(name) for name in frame.columns]
    columns = {}
    for name, index in match_names(header, wanted, origin).items():
        column = frame.iloc[:, index]
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        try:
            columns[name] = pa.array(column, from_pandas=True)
        except (pa.ArrowException, TypeError):  # mixed types are judged as text, like a CSV's cells
            columns[name] = pa.array(column.astype("string"))
    return Cells(origin, pa.table(columns), header)


def _from_csv(path: Path, wanted: Sequence[str]) -> Cells:
    with pa.input_stream(path) as stream:
        content = stream.read_buffer()
    lines = content[: 1 << 20].to_pybytes().splitlines(keepends=True)[:HEADER_LINES]
    candidates = [
        (number, separator, next(csv.reader([line.decode("utf-8-sig")], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines)
        for separator in SEPARATORS
        if line.strip()
    ]
    if not candidates:
        raise InputError(f"{path} is empty. Export it again.")
    names = {_plain(name) for name in wanted}
    # The header is the first line that names the most wanted columns; what stands above it is a title.
    number, separator, header = max(candidates, key=lambda line: (len(names & {*map(_plain, line[2])}), len(line[2])))
    matches = match_names(header, wanted, str(path))
    body = content[sum(map(len, lines[: number + 1])) :]
    if not matches or not body.size:
        return Cells(str(path), pa.table({name: pa.array([], pa.string()) for name in matches}), header)

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(separator, "").strip() else "skip"

    table = pyarrow.csv.read_csv(
        body,
        pyarrow.csv.ReadOptions(column_names=[str(index) for index in range(len(header))]),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank),
        pyarrow.csv.ConvertOptions(
            include_columns=[str(index) for index in matches.values()],
            column_types={str(index): pa.string() for index in matches.values()},
        ),
    )
    columns = {name: pc.utf8_trim_whitespace(column) for name, column in zip(matches, table.columns, strict=True)}
    return Cells(str(path), pa.table(columns), header, separator)
