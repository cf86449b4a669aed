"""Named columns of cells, and finding them in a header."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
        cells, empty = self, is_blank(self.require(time, "Name the time column with --time (a source's `time`)."))
        if pc.any(empty).as_py():
            for column in self.columns.columns:
                empty = pc.and_(empty, is_blank(column))
            dropped = np.flatnonzero(empty.to_numpy())
            files = [(file, end - int(np.searchsorted(dropped, end))) for file, end in self.files]
            cells = replace(self, columns=self.columns.filter(pc.invert(empty)), files=files)
        if not cells.columns.num_rows:
            raise InputError(f"{self.origin} has no data rows. Export it again.")
        return cells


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
