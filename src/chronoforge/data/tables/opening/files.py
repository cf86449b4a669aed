"""From a file, a folder of files, standard input or a DataFrame to named columns of cells."""

import csv
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate, chain
from pathlib import Path
from typing import IO, Any, TypeAlias

import narwhals as nw
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from narwhals.typing import IntoFrame

from chronoforge.data.pieces import spooled, table_pieces
from chronoforge.data.tables.opening.cells import Cells, as_one, match_names, repeated
from chronoforge.data.tables.opening.delimited import from_csv, from_workbook
from chronoforge.data.tables.opening.folders import PARQUET_SUFFIXES, SHEET_SUFFIXES, partition_values, table_files
from chronoforge.errors import InputError

TableInput: TypeAlias = str | Path | pd.DataFrame | pd.Series | IntoFrame
PARQUET_ROWS = 2**18


def read_cells(data: TableInput | Cells, wanted: Sequence[str], name: str = "the table") -> Cells:
    if isinstance(data, Cells):
        return data
    if is_ray_dataset(data):
        return _from_ray(data, wanted, name)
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
    if isinstance(data, str | Path):  # narwhals would search all installed packages for a plugin that knows it
        return False
    return isinstance(nw.from_native(data, pass_through=True), nw.DataFrame | nw.LazyFrame)


def is_ray_dataset(data: object) -> bool:
    return "ray.data" in sys.modules and isinstance(data, sys.modules["ray.data"].Dataset)


def read_files(files: Sequence[Path], root: Path | None, wanted: Sequence[str], origin: str) -> Cells:
    """Files that together are one table. Folders below `root` may give columns their values."""
    parts: list[Cells] = []  # without their rows
    counts = []

    def read(file: Path) -> Cells:
        return _with_partitions(_from_file(file, wanted), partition_values(file, root) if root else {}, wanted)

    def pieces() -> Iterator[pa.Table]:
        for part in map(read, files):
            if part.columns.num_rows or not part.columns.num_columns:
                parts.append(replace(part, columns=part.columns.schema.empty_table()))
                counts.append(part.columns.num_rows)
                yield from table_pieces(part.columns)

    tables = spooled(chain([pa.table({})], pieces()))[1:] if len(files) > 1 else []
    if not tables:
        return replace(read(files[0]), origin=origin)
    for name in {name for part in parts for name in part.columns.column_names}:
        for part in parts:
            part.require(name, f"All files in {origin} need the same columns; move any other table out.")
    ends = list(zip((part.origin for part in parts), accumulate(counts), strict=True))
    separator = ";" if any(part.separator == ";" for part in parts) else parts[0].separator
    return Cells(origin, _of_one_type(tables, f"The files of {origin}"), parts[0].header, separator, ends)


def _of_one_type(tables: list[pa.Table], what: str) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"{what} disagree: {error}. Give them the same column types.") from None


def _from_file(path: Path | None, wanted: Sequence[str]) -> Cells:
    origin = str(path or "standard input")
    try:
        if path is None or not path.is_file():
            return from_csv(partial(pa.OSFile, _piped(path or sys.stdin.buffer).name), wanted, origin)
        if path.suffix.lower() in SHEET_SUFFIXES:
            return from_workbook(path, wanted)
        if path.suffix.lower() in PARQUET_SUFFIXES:
            with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                header = file.schema_arrow.names
                names = [header[index] for index in match_names(header, wanted, origin).values()]
                return _from_batches(file.iter_batches(PARQUET_ROWS, columns=names), file.schema_arrow, wanted, origin)
        if path.suffix == ".arrow":
            with pa.ipc.open_stream(pa.OSFile(origin)) as reader:
                return _from_batches(reader, reader.schema, wanted, origin)
        return from_csv(partial(pa.input_stream, path), wanted, origin)
    except (pa.ArrowException, OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"Cannot read {origin}: {error}. Save it again as Parquet or as UTF-8 CSV.") from None


def _from_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema, wanted: Sequence[str], origin: str) -> Cells:
    tables = chain([schema.empty_table()], map(pa.table, batches))
    return Cells(origin, as_one(Cells.of(table, wanted, origin).columns for table in tables), schema.names)


def _from_ray(dataset: Any, wanted: Sequence[str], origin: str) -> Cells:
    header = dataset.columns() or []
    blocks = dataset.iter_batches(batch_size=None, batch_format="pyarrow")
    tables = (Cells.of(block, wanted, origin).columns for block in blocks if len(block))
    no_rows = Cells.of(pa.table({name: pa.nulls(0) for name in header}), wanted, origin).columns
    return Cells(origin, _of_one_type(spooled(chain([no_rows], tables)), f"The blocks of {origin}"), header)


@lru_cache(1)  # a wide table is read twice
def _piped(pipe: Path | IO[bytes]) -> IO[bytes]:
    """A pipe cannot be read again, and a file can."""
    copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
    with pipe.open("rb") if isinstance(pipe, Path) else nullcontext(pipe) as source:
        shutil.copyfileobj(source, copy)
    copy.flush()
    return copy


def _with_partitions(cells: Cells, values: dict[str, str], wanted: Sequence[str]) -> Cells:
    columns, texts = cells.columns, list(values.values())
    for name, index in match_names(list(values), wanted, cells.origin).items():
        if name not in cells:
            columns = columns.append_column(name, repeated(texts[index], columns.num_rows))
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
