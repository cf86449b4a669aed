"""Tables to CSV or Parquet, piece by piece. A file is whole or absent."""

import re
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from chronoforge.data.tables.opening.folders import PARQUET_SUFFIXES
from chronoforge.files import atomically


def write_frame(frame: pd.DataFrame, path: Path | None) -> None:
    write_frames([frame], path)


def write_frames(frames: Iterable[pd.DataFrame], path: Path | None, times: pd.Index | None = None) -> None:
    """The pieces of one table. In CSV, times are spelled as they would be among `times`."""
    if path is None:
        sys.stdout.flush()
        _write_csv(frames, sys.stdout.buffer, times)
        return
    with atomically(path) as staged, staged.open("wb") as file:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
            first = next(tables)
            while not len(first) and (later := next(tables, None)) is not None:  # no rows, and so no types
                first = later
            with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
                for table in chain([first], filter(len, tables)):
                    writer.write_table(table)
        else:
            _write_csv(frames, file, times)


def _write_csv(frames: Iterable[pd.DataFrame], file: BinaryIO, times: pd.Index | None) -> None:
    for number, frame in enumerate(frames):
        if not number:
            file.write((",".join(map(_csv_cell, frame.columns)) + "\n").encode())
        if len(frame):
            lines = pc.binary_join_element_wise(*(_texts(column, times) for _, column in frame.items()), ",")
            file.write(("\n".join(lines.to_pylist()) + "\n").encode())


def _texts(column: pd.Series, times: pd.Index | None) -> pa.Array:
    """Arrow formats numbers ten times faster than pandas; labels and times are few, and are spelled once each."""
    if pd.api.types.is_float_dtype(column):
        return pa.array(column).cast(pa.string()).fill_null("")
    codes, labels = pd.factorize(column, use_na_sentinel=False)
    if times is not None and labels.dtype == times.dtype:
        labels = labels.append(times)
    return pa.array(map(_csv_cell, labels.astype(str)), pa.string()).take(codes)


def _csv_cell(text: str) -> str:
    if re.match(r"[=+\-@\t\r]", text) and not re.fullmatch(r"[-+]?[\d.]+", text):
        text = f"'{text}"  # a spreadsheet would run it as a formula
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,;"\t\r\n]', text) else text
