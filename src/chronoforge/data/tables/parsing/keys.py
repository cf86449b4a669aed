"""Which series a row belongs to, and how series are named in messages."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from chronoforge.data.pieces import filled, mapped, slices
from chronoforge.data.tables.opening.cells import Cells, is_blank, plain
from chronoforge.data.tables.parsing.numbers import distinct, distinct_pairs
from chronoforge.errors import InputError, listing, notice


@dataclass(frozen=True)
class Keys:
    """Each row's index into the distinct values of some columns, which are sorted."""

    codes: np.ndarray
    values: pd.DataFrame

    def alike(self, exact: Sequence[str] = ()) -> np.ndarray:
        """For each value, a number that is equal where only spelling differs, in the columns that are not `exact`."""
        numbers = np.zeros(len(self.values), np.int64)
        for name, column in self.values.items():
            codes, labels = pd.factorize(column)
            if name not in exact and pd.api.types.is_string_dtype(labels):
                codes = pd.factorize(np.array([plain(label) for label in labels.tolist()], object))[0][codes]
            numbers = pd.factorize(numbers * len(labels) + codes)[0]
        return numbers


def read_keys(cells: Cells, names: Sequence[str], option: str) -> Keys:
    codes, count = filled((0 if names else cells.columns.num_rows,), 0, np.int64), 1
    values: dict[str, pd.Index] = {}
    for name in names:
        column = cells.require(name, f"Check {option}.")
        if pa.types.is_nested(column.type):
            raise InputError(f"{cells.where(name)} holds {column.type}. Check {option}.")
        indices, found = distinct(column)
        blank = is_blank(found).to_numpy(zero_copy_only=False)
        if blank.any():
            row = cells.row(int(blank[indices].argmax()))
            raise InputError(f"{cells.where(name)} is empty in {row}. Fill it in or remove the row.")
        ranks, labels = pd.factorize(found.to_pandas(), sort=True)
        own = mapped(ranks.take, indices)
        if count == 1:
            codes, pairs = own, np.arange(len(labels))
        else:
            codes, pairs = distinct_pairs(codes, own, len(labels))
            ranks, pairs = pd.factorize(pairs, sort=True)
            codes = mapped(ranks.take, codes)
        values = {earlier: column[pairs // len(labels)] for earlier, column in values.items()}
        values[name], count = labels[pairs % len(labels)], len(pairs)
    return Keys(codes, pd.DataFrame(values, index=pd.RangeIndex(count)))


def static_keys(cells: Cells, names: Sequence[str], id_names: Sequence[str], series: np.ndarray, option: str) -> Keys:
    """Each series' values in columns that never change within one. `series` is each row's."""
    keys = read_keys(cells, names, option)
    alike = keys.alike(exact=id_names)
    codes = np.zeros(max(series[part].max() for part in slices(len(series))) + 1, np.int64)
    for part in slices(len(series)):
        codes[series[part]] = alike[keys.codes[part]]
    if any((codes[series[part]] != alike[keys.codes[part]]).any() for part in slices(len(series))):
        raise InputError(f"{cells.origin}: {listing(names)} changes within a series. Check {option}.")
    return Keys(codes, keys.values.iloc[np.unique(alike, return_index=True)[1]].reset_index(drop=True))


def mention_lookalikes(ids: Keys, origin: str) -> None:
    numbers = ids.alike()
    series = np.flatnonzero(np.bincount(numbers)[numbers] > 1)
    if len(series):
        names = names_of(ids.values, series[np.argsort(numbers[series], kind="stable")])
        notice(f"{origin}: {names} differ only in letter case, spacing or Unicode form, and are kept apart.")


def name_of(ids: pd.DataFrame, series: int) -> str:
    return names_of(ids, [series])


def names_of(ids: pd.DataFrame, series: Sequence[int] | np.ndarray) -> str:
    if ids.columns.empty:
        return "the series"
    shown = listing(["/".join(str(ids[column].iloc[index]) for column in ids) for index in series[:5]])
    if len(series) == 1:
        return f"series {shown}"
    return f"{len(series):,} series, {shown}" + (f" and {len(series) - 5:,} more" if len(series) > 5 else "")
