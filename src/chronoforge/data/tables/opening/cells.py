"""Named columns of cells, and finding them in a header."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chronoforge.data.pieces import joined, slices, spooled, table_pieces
from chronoforge.errors import InputError, listing, suggestion


@dataclass(frozen=True)
class Cells:
    """The wanted columns that a table has, under the names that they were asked for by."""

    origin: str
    columns: pa.Table
    header: list[str]
    separator: str = ","
    files: Sequence[tuple[str, int]] = ()  # of a folder: each file, and the rows up to its end

    @classmethod
    def of(cls, table: pa.Table, wanted: Sequence[str], origin: str) -> Self:
        matches = match_names(table.column_names, wanted, origin)
        return cls(origin, table.select(list(matches.values())).rename_columns(list(matches)), table.column_names)

    def __contains__(self, name: str) -> bool:
        return name in self.columns.column_names

    def require(self, name: str, remedy: str) -> pa.ChunkedArray:
        if name not in self:
            raise InputError(
                f"{self.origin} has no column {name!r}; its columns are {listing(self.header, 20)}."
                f"{suggestion(name, self.header)} {remedy}"
            )
        return self.columns[name]

    def where(self, name: str) -> str:
        return f"{self.origin}: column {name!r}"

    def row(self, index: int) -> str:
        before = 0
        for file, end in self.files:
            if index < end:
                return f"data row {index - before + 1} of {file}"
            before = end
        return f"data row {index + 1}"

    def without_empty_rows(self, time: str) -> Self:
        cells, times = self, self.require(time, "Name the time column with --time (a source's `time`).")
        if any(pc.any(is_blank(times[part])).as_py() for part in slices(len(times))):
            empty = joined(
                np.logical_and.reduce([is_blank(column).to_numpy() for column in piece.columns])
                for piece in table_pieces(self.columns)
            )
            dropped, parts = np.flatnonzero(empty), slices(len(times), self.columns.num_columns)
            files = [(file, end - int(np.searchsorted(dropped, end))) for file, end in self.files]
            cells = replace(
                self, columns=as_one(self.columns[part].filter(~empty[part]) for part in parts), files=files
            )
        if not cells.columns.num_rows:
            raise InputError(f"{self.origin} has no data rows. Export it again.")
        return cells


def as_one(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables(spooled(tables))


def repeated(text: str, count: int) -> pa.ChunkedArray:
    """Without a copy for each row."""
    block = pa.repeat(text, min(count, 2**16) or 1)
    return pa.chunked_array([block] * (count // len(block) + 1))[:count]


def is_text(column: pa.Array | pa.ChunkedArray) -> bool:
    return any(test(column.type) for test in (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view))


def is_blank(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return pc.equal(column.fill_null(""), "") if is_text(column) else column.is_null(nan_is_null=True)


def plain(text: str) -> str:
    """Without what a reader would not take for a difference: letter case, Unicode form and spacing."""
    return " ".join(unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).split())


def match_names(header: Sequence[str], wanted: Sequence[str], origin: str) -> dict[str, int]:
    """Where each wanted column is. Its spelling matters only if that tells two columns apart."""
    matches: dict[str, int] = {}
    for name in wanted:
        found = [index for index, cell in enumerate(header) if cell == name] or [
            index for index, cell in enumerate(header) if plain(cell) == plain(name)
        ]
        if len(found) > 1:
            raise InputError(f"{origin} has {len(found)} columns named {name!r}. Rename or remove all but one.")
        if found and found[0] in matches.values() and name not in matches:
            raise InputError(f"{origin}: column {header[found[0]]!r} is given two roles. Name it once.")
        if found:
            matches[name] = found[0]
    return matches
