"""A table's rows, parsed: which series, what time, what values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.files import Cells
from chronoforge.data.tables.numbers import Values, as_categories, as_values, distinct, is_text
from chronoforge.errors import InputError, notice


@dataclass(frozen=True)
class Keys:
    """Each row's index into the distinct values of some columns, which are sorted."""

    codes: np.ndarray
    values: pd.DataFrame


def _is_blank(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return pc.equal(column.fill_null(""), "") if is_text(column) else column.is_null(nan_is_null=True)


def without_empty_rows(cells: Cells, time: str) -> Cells:
    empty = _is_blank(cells.require(time, "Name the time column with --time (a source's `time`)."))
    if pc.any(empty).as_py():
        for column in cells.columns.columns:
            empty = pc.and_(empty, _is_blank(column))
        cells = replace(cells, columns=cells.columns.filter(pc.invert(empty)))
    if not cells.columns.num_rows:
        raise InputError(f"{cells.origin} has no data rows. Export it again.")
    return cells


def read_keys(cells: Cells, names: Sequence[str], option: str) -> Keys:
    codes, count = np.zeros(cells.columns.num_rows, np.int64), 1
    values: dict[str, pd.Index] = {}
    for name in names:
        column = cells.require(name, f"Check {option}.")
        if pa.types.is_nested(column.type):
            raise InputError(f"{cells.origin}: column {name!r} holds {column.type}. Check {option}.")
        indices, found = distinct(column)
        blank = _is_blank(found).to_numpy(zero_copy_only=False)
        if blank.any():
            row = blank[indices].argmax() + 1
            raise InputError(
                f"{cells.origin}: column {name!r} is empty in data row {row}. Fill it in or remove the row."
            )
        ranks, labels = pd.factorize(found.to_pandas(), sort=True)
        if count == 1:
            codes, pairs = ranks[indices], np.arange(len(labels))
        else:
            codes, pairs = pd.factorize(codes * len(labels) + ranks[indices], sort=True)
        values = {earlier: column[pairs // len(labels)] for earlier, column in values.items()}
        values[name], count = labels[pairs % len(labels)], len(pairs)
    return Keys(codes, pd.DataFrame(values, index=pd.RangeIndex(count)))


def read_values(cells: Cells, name: str, spec: TableSpec, remedy: str, categorical: bool = False) -> Values:
    column, where = cells.require(name, remedy), f"{cells.origin}: column {name!r}"
    if categorical or name in spec.categorical:
        return as_categories(column)
    values = as_values(column, where, spec.decimal, cells.separator, covariate=name not in spec.target_names)
    infinite = np.isinf(values.numbers)
    if infinite.any():
        notice(f"{where} holds {infinite.sum():,} infinite value(s), which count as missing.")
        return Values(np.where(infinite, np.nan, values.numbers))
    return values


def sort_rows(series: np.ndarray, time_rank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order by series and time, and where in that order a row repeats the one before it."""
    key = series * (int(time_rank.max(initial=0)) + 1) + time_rank
    order = np.argsort(key, kind="stable")
    return order, np.flatnonzero(np.diff(key[order]) == 0) + 1


def first_conflict(values: Sequence[np.ndarray], order: np.ndarray, repeats: np.ndarray) -> int | None:
    """A row that repeats another's series and time with different values."""
    for numbers in values:
        this, previous = numbers[order[repeats]], numbers[order[repeats - 1]]
        differs = (this != previous) & ~(np.isnan(this) & np.isnan(previous))
        if differs.any():
            return int(order[repeats[differs.argmax()]])
    return None
