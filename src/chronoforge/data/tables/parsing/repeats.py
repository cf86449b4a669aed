"""Several rows for one series and time: stray copies, or order lines that add up."""

from collections.abc import Sequence

import numpy as np

from chronoforge.data.panel import Column, Runs
from chronoforge.data.tables.steps.grid import DAY

STRAY_ROWS, STRAY_SHARE = 5, 0.05  # more copies than both of these are no accident
LATER_LINES, USUAL_SHARE = 10, 0.95


def sort_rows(series: np.ndarray, time_rank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order by series and time, and where in that order a row repeats the one before it."""
    key = series * (int(time_rank.max(initial=0)) + 1) + time_rank
    order = np.argsort(key, kind="stable")
    return order, np.flatnonzero(np.diff(key[order]) == 0) + 1


def first_conflict(values: Sequence[np.ndarray], order: np.ndarray, repeats: np.ndarray) -> int | None:
    """A row that repeats another's series and time with different values."""
    for numbers in values:
        if (differs := differ(numbers[order[repeats]], numbers[order[repeats - 1]])).any():
            return int(order[repeats[differs.argmax()]])
    return None


def differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first != second) & ~(np.isnan(first) & np.isnan(second))


def too_many_copies(rows: np.ndarray, copies: np.ndarray) -> bool:
    """Both count by series. One series of order lines is enough, and so is a whole table of few."""
    limits = np.maximum(STRAY_ROWS, STRAY_SHARE * np.append(rows, rows.sum()))
    return bool((np.append(copies, copies.sum()) > limits).any())


def added_up(
    values: Sequence[np.ndarray], columns: Sequence[Column], order: np.ndarray, repeats: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """The sorted values with each row's repeats added to it, and one of the rows that each came from."""
    lines = Runs(np.diff(np.delete(np.arange(len(order) + 1), repeats)))
    # By value too, so that neither a sum's rounding nor a tie between labels depends on the file's order.
    order = order[np.lexsort([*(numbers[order] for numbers in values), lines.rows()[0]])]
    pairs = zip(values, columns, strict=True)
    return [combined(numbers[order], column, lines, "sum", skip_empty=True) for numbers, column in pairs], order[
        lines.first
    ]


def combined(values: np.ndarray, column: Column, runs: Runs, how: str, skip_empty: bool = False) -> np.ndarray:
    """One value for each run: a target's `how`, a covariate's mean, or the commonest label. NaN if any is."""
    if column.categorical:
        empty = runs.count(np.isnan(values)) > 0
        return np.where(empty, np.nan, _commonest(np.nan_to_num(values), runs.rows()[0]))
    if column.role == "target":
        return runs.reduce(np.add, values) / (runs.counts if how == "mean" else 1)
    # From the lowest, so that a price that never moves stays exactly itself.
    lowest = runs.reduce(np.fmin, values)
    above, counts = values - runs.spread(lowest), runs.counts
    if skip_empty:
        above, counts = np.nan_to_num(above), np.maximum(runs.count(~np.isnan(above)), 1)
    return lowest + runs.reduce(np.add, above) / counts


def stops_in_mid_day(ticks: np.ndarray, sales: np.ndarray) -> bool:
    """Whether the last sale comes at a time of day after which nearly every other day still had many.

    `sales` are the number at each of the distinct `ticks`.
    """
    days, clock = np.divmod(ticks, DAY)
    later, earlier_days = clock > ticks.max() % DAY, len(np.unique(days)) - 1
    usual = len(np.unique(days[later])) >= USUAL_SHARE * earlier_days
    return bool(usual and 0 < LATER_LINES * earlier_days <= sales[later].sum())


def _commonest(codes: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """For each period; a tie goes to the label that came first in it."""
    keys = periods * (int(codes.max()) + 1) + codes.astype(np.int64)
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    ranked = first[np.lexsort((first, -counts, periods[first]))]
    return codes[ranked[np.unique(periods[ranked], return_index=True)[1]]]
