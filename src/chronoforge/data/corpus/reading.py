"""Reading a source's files as panels: Parquet and Arrow through `datasets`, CSV through the table reader."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from chronoforge.config.tables import TableSpec
from chronoforge.data.corpus.layouts import corpus_panel, holds_series
from chronoforge.data.panel import Panel
from chronoforge.data.tables.files import PARQUET_SUFFIXES, from_arrow, read_cells
from chronoforge.data.tables.table import Table, lay_out, wanted_columns
from chronoforge.errors import InputError

_FORMATS = {".arrow": "arrow"} | dict.fromkeys(PARQUET_SUFFIXES, "parquet")
BATCH_BYTES = 64 << 20


def is_corpus(file: Path) -> bool:
    return file.suffix.lower() in _FORMATS and holds_series(_describe(file)[0])


def corpus_panels(file: Path, spec: TableSpec) -> Iterator[Panel]:
    for rows in _batches(file):
        yield corpus_panel(rows, spec, str(file))


def long_table(files: Sequence[Path], spec: TableSpec, origin: str) -> Table:
    """Files that together are one table; a series may be spread over several."""
    wanted = wanted_columns(spec)
    parts = [
        from_arrow(rows, wanted, str(file)) if rows is not None else read_cells(file, wanted)
        for file in files
        for rows in (_batches(file) if file.suffix.lower() in _FORMATS else [None])
    ]
    if not parts:
        raise InputError(f"{origin} has no data rows. Export it again.")
    for name in {name for part in parts for name in part.columns.column_names}:
        for part in parts:
            part.require(name, "All files of a source need the same columns.")
    try:
        columns = pa.concat_tables([part.columns for part in parts], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The files of {origin} disagree: {error}. Give them the same column types.") from None
    return lay_out(replace(parts[0], origin=origin, columns=columns), spec)


def _unreadable(file: Path, error: Exception) -> InputError:
    return InputError(f"Cannot read {file}: {error}. The file is damaged; download or export it again.")


def _describe(file: Path) -> tuple[pa.Schema, int]:
    """A file's schema, and about how many bytes one row takes."""
    try:
        if _FORMATS[file.suffix.lower()] == "parquet":
            metadata = pyarrow.parquet.read_metadata(file)
            groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
            cells = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
            return metadata.schema.to_arrow_schema(), 8 * cells // max(metadata.num_rows, 1)
        with pa.ipc.open_stream(pa.memory_map(str(file))) as reader:
            first = next(iter(reader), None)
            return reader.schema, first.nbytes // max(first.num_rows, 1) if first else 0
    except (pa.ArrowException, OSError) as error:
        raise _unreadable(file, error) from None


def _batches(file: Path) -> Iterator[pa.Table]:
    import datasets

    schema, row_bytes = _describe(file)
    kind, rows = _FORMATS[file.suffix.lower()], max(1, BATCH_BYTES // max(row_bytes, 1))
    try:
        # Streaming reads the file where it lies, with no second copy in the library's cache.
        stream = datasets.load_dataset(
            kind,
            data_files=glob.escape(str(file.absolute())),
            split="train",
            streaming=True,
            **({"batch_size": rows} if kind == "parquet" else {}),
        )
        for batch in stream.with_format("arrow").iter(batch_size=rows):
            yield _with_categories(batch, schema)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise _unreadable(file, error) from None


def _with_categories(batch: pa.Table, schema: pa.Schema) -> pa.Table:
    """`datasets` has no dictionary type, but that type is how a table says that a column is categorical."""
    for index in np.flatnonzero([pa.types.is_dictionary(schema.field(name).type) for name in batch.column_names]):
        batch = batch.set_column(index, batch.column_names[index], batch[int(index)].dictionary_encode())
    return batch
