"""Reading corpora that hold one series a row, through `datasets`."""

import glob
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from chronoforge.config.tables import TableSpec
from chronoforge.data.corpus.layouts import corpus_panel, holds_series
from chronoforge.data.panel import Panel
from chronoforge.data.tables.opening.folders import PARQUET_SUFFIXES
from chronoforge.errors import InputError

_FORMATS = {".arrow": "arrow"} | dict.fromkeys(PARQUET_SUFFIXES, "parquet")
BATCH_BYTES = 64 << 20


def is_corpus(file: Path) -> bool:
    return file.suffix.lower() in _FORMATS and holds_series(_describe(file)[0])


def corpus_panels(file: Path, spec: TableSpec) -> Iterator[Panel]:
    for rows in _batches(file):
        yield corpus_panel(rows, spec, str(file))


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

    row_bytes = _describe(file)[1]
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
        yield from stream.with_format("arrow").iter(batch_size=rows)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise _unreadable(file, error) from None
