"""From a file, a folder of files, standard input or a DataFrame to named columns of cells."""

import csv
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import narwhals as nw
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from narwhals.typing import IntoFrame

from chronoforge.data.tables.opening.cells import Cells, match_names
from chronoforge.data.tables.opening.delimited import from_csv, from_workbook
from chronoforge.data.tables.opening.folders import PARQUET_SUFFIXES, SHEET_SUFFIXES, partition_values, table_files
from chronoforge.errors import InputError

TableInput: TypeAlias = str | Path | pd.DataFrame | pd.Series | IntoFrame


def read_cells(data: TableInput | Cells, wanted: Sequence[str], name: str = "the table") -> Cells:
    if isinstance(data, Cells):
        return data
    if isinstance(data, pd.Series):
        # Its index is its times, and above them any ids.
        names = [*("id" if name is None else name for name in data.index.names[:-1]), data.index.names[-1]]
        data = data.rename_axis([*names[:-1], names[-1] if names[-1] in wanted else "timestamp"])
        data = data.to_frame(data.name if data.name in wanted else "target")
    if isinstance(data, pd.DataFrame):
        return _from_pandas(data, wanted, name)
    if is_frame(data):
        return _from_frame(data, wanted, name)
    if not isinstance(data, str | Path):
        kind = f"{type(data).__module__.partition('.')[0]}.{type(data).__name__}"
        raise InputError(f"Give {name} as a pandas, polars or Arrow table, or a file's path, not as {kind}.")
    if data == "-":
        return _from_file(None, wanted)
    path = Path(data).expanduser()
    return read_files(table_files(path), path, wanted, str(path))


def is_frame(data: object) -> bool:
    return isinstance(nw.from_native(data, pass_through=True), nw.DataFrame | nw.LazyFrame)


def read_files(files: Sequence[Path], root: Path | None, wanted: Sequence[str], origin: str) -> Cells:
    """Files that together are one table. Folders below `root` may give columns their values."""
    parts = [
        _with_partitions(_from_file(file, wanted), partition_values(file, root) if root else {}, wanted)
        for file in files
    ]
    parts = [part for part in parts if part.columns.num_rows or not part.columns.num_columns] or parts[:1]
    if len(parts) == 1:
        return replace(parts[0], origin=origin)
    for name in {name for part in parts for name in part.columns.column_names}:
        for part in parts:
            part.require(name, f"All files in {origin} need the same columns; move any other table out.")
    try:
        columns = pa.concat_tables([part.columns for part in parts], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The files of {origin} disagree: {error}. Give them the same column types.") from None
    ends = zip((part.origin for part in parts), accumulate(part.columns.num_rows for part in parts), strict=True)
    separator = ";" if any(part.separator == ";" for part in parts) else parts[0].separator
    return Cells(origin, columns, parts[0].header, separator, list(ends))


def _from_file(path: Path | None, wanted: Sequence[str]) -> Cells:
    origin = str(path or "standard input")
    try:
        if path is None or not path.is_file():  # a pipe cannot seek
            return from_csv(_piped(path or sys.stdin.buffer), wanted, origin)
        if path.suffix.lower() in SHEET_SUFFIXES:
            return from_workbook(path, wanted)
        if path.suffix.lower() in PARQUET_SUFFIXES:
            with pyarrow.parquet.ParquetFile(path) as file:
                header = file.schema_arrow.names
                matches = match_names(header, wanted, origin)
                table = file.read([header[index] for index in matches.values()])
            return Cells(origin, table.rename_columns(list(matches)), header)
        if path.suffix == ".arrow":
            return Cells.of(pa.ipc.open_stream(pa.memory_map(origin)).read_all(), wanted, origin)
        with pa.input_stream(path) as stream:
            return from_csv(stream.read_buffer(), wanted, origin)
    except (pa.ArrowException, OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"Cannot read {origin}: {error}. Save it again as Parquet or as UTF-8 CSV.") from None


@lru_cache(1)  # a wide table is read twice
def _piped(pipe: Path | BinaryIO) -> pa.Buffer:
    return pa.py_buffer(pipe.read_bytes() if isinstance(pipe, Path) else pipe.read())


def _with_partitions(cells: Cells, values: dict[str, str], wanted: Sequence[str]) -> Cells:
    columns, texts = cells.columns, list(values.values())
    for name, index in match_names(list(values), wanted, cells.origin).items():
        if name not in cells:
            columns = columns.append_column(name, pa.repeat(texts[index], columns.num_rows))
    return replace(cells, columns=columns, header=[*cells.header, *values])


def _from_frame(data: Any, wanted: Sequence[str], origin: str) -> Cells:
    frame = nw.from_native(data).lazy()
    header = frame.collect_schema().names()
    matches = match_names(header, wanted, origin)
    table = frame.select([header[index] for index in matches.values()]).collect().to_arrow()
    return Cells(origin, table.rename_columns(list(matches)), header)


def _from_pandas(frame: pd.DataFrame, wanted: Sequence[str], origin: str) -> Cells:
    dated = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex)
    if dated and frame.index.name is None and "timestamp" not in frame.columns:
        frame = frame.rename_axis("timestamp")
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
