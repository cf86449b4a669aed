"""Many series on regular grids, in one flat array that may be memory-mapped."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from chronoforge.config.tables import TableSpec
from chronoforge.data.pieces import SCATTERED, joined, slices, used, whole_slices

Role = Literal["target", "known", "past"]


def roles_of(spec: TableSpec) -> dict[str, Role]:
    names: dict[Role, list[str]] = {"target": spec.target_names, "known": spec.known, "past": spec.past}
    return {name: role for role in names for name in names[role]}


class Column(NamedTuple):
    name: str
    role: Role
    categorical: bool = False  # its values are then codes


@dataclass(frozen=True)
class Panel:
    columns: list[Column]  # targets first
    values: np.ndarray  # series after series; within one, column after column
    lengths: np.ndarray  # (series,) in steps
    starts: np.ndarray  # (series,) the step of the cluster's clock at which the series begins
    clusters: np.ndarray  # (series,) equal for series that share a clock and their `group_by` values

    @classmethod
    def of_arrays(cls, arrays: Sequence[np.ndarray]) -> "Panel":
        """One target, with series that all end at one time."""
        lengths = np.array([len(values) for values in arrays])
        return cls([Column("target", "target")], np.concatenate(arrays), lengths, -lengths, np.zeros_like(lengths))

    @cached_property
    def offsets(self) -> np.ndarray:
        return (np.cumsum(self.lengths) - self.lengths) * len(self.columns)

    def with_role(self, *roles: Role) -> np.ndarray:
        return np.flatnonzero([column.role in roles for column in self.columns])

    def address(self, series: np.ndarray, column: np.ndarray | int, step: np.ndarray | int) -> np.ndarray:
        return self.offsets[series] + column * self.lengths[series] + step

    def series(self, index: int | np.integer) -> np.ndarray:
        """A view of one series: (column, step)."""
        start, size = self.offsets[index], len(self.columns) * self.lengths[index]
        used(size + SCATTERED)
        return self.values[start : start + size].reshape(len(self.columns), self.lengths[index])

    def pieces(self) -> Iterator[tuple[slice, "Panel"]]:
        """Some series at a time, as views."""
        for part, cells in Runs(self.lengths * len(self.columns)).pieces():
            per_series = (values[part] for values in (self.lengths, self.starts, self.clusters))
            yield part, Panel(self.columns, self.values[cells], *per_series)

    def spans(self, column: int, start: np.ndarray, stop: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Piece by piece, the series and address of each of these steps."""
        for part in whole_slices(self.lengths * len(self.columns)):
            series, steps = Runs((stop[part] - start[part]).clip(0)).rows()
            series += part.start
            yield series, self.address(series, column, start[series] + steps)

    def copy(self) -> "Panel":
        values = joined(self.values[part].copy() for part in slices(len(self.values)))
        return Panel(self.columns, values, self.lengths, self.starts, self.clusters)

    def reduce(
        self, operation: np.ufunc, flat: np.ndarray, column: int, start: np.ndarray | int, stop: np.ndarray
    ) -> np.ndarray:
        """For each series, over some steps of an array that is laid out as `values` is; NaN where there are none."""
        everyone = np.arange(len(self.lengths))
        start = np.clip(start, 0, self.lengths)
        stop = stop.clip(0, self.lengths)
        edges = np.column_stack([self.address(everyone, column, edge) for edge in (start, stop)]).ravel()
        inside = edges[edges < len(flat)]  # the last stretch runs to the end by itself
        found = operation.reduceat(flat, inside, dtype=np.float64)[::2] if len(inside) else np.zeros(0)
        return np.where(stop > start, np.append(found, np.zeros(len(everyone) - len(found))), np.nan)

    def extremes(self, column: int, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """(least and most, series)"""
        found = np.empty((2, len(self.lengths)))
        for part, piece in self.pieces():
            for row, operation in zip(found, (np.fmin, np.fmax), strict=True):
                row[part] = piece.reduce(operation, piece.values, column, start[part], stop[part])
        return found

    def observed_lengths(self) -> np.ndarray:
        """Each series' steps up to its last target value."""
        lengths, targets = self.lengths.copy(), self.with_role("target")
        last = self.cut(np.arange(len(lengths)), lengths, 1, 0, targets)
        for series in np.flatnonzero(np.isnan(last).all(axis=(1, 2))):
            lengths[series] = np.flatnonzero(~np.isnan(self.series(series)[targets]).all(axis=0)).max(initial=-1) + 1
        return lengths

    def cut(
        self,
        series: np.ndarray,
        origins: np.ndarray,
        history: int,
        horizon: int,
        columns: np.ndarray | None = None,
        ends: np.ndarray | None = None,
    ) -> np.ndarray:
        """(series, column, history + horizon) around each origin; NaN before a series' start and from its end."""
        columns = np.arange(len(self.columns)) if columns is None else columns
        ends = self.lengths[series] if ends is None else ends
        block = np.empty((len(series), columns.shape[-1], history + horizon), self.values.dtype)
        for part in slices(len(series), block.shape[1] * max(history + horizon, SCATTERED)):
            steps = (origins[part, None] + np.arange(-history, horizon))[:, None]
            chosen = columns[part] if columns.ndim > 1 else columns
            self.values.take(
                self.address(series[part, None, None], chosen[..., None], steps), None, block[part], "clip"
            )
            np.copyto(block[part], np.nan, where=(steps < 0) | (steps >= ends[part, None, None]))
        return block


class Runs:
    """Reductions over rows that come series by series."""

    def __init__(self, counts: np.ndarray) -> None:
        self.counts = counts
        self.last = np.cumsum(counts) - 1
        self.first = self.last + 1 - counts

    def pieces(self) -> Iterator[tuple[slice, slice]]:
        """Some whole series at a time, and their rows."""
        edges = np.append(0, self.last + 1)
        return ((part, slice(edges[part.start], edges[part.stop])) for part in whole_slices(self.counts))

    def mapped(self, function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        """`function` is given the runs of each piece, and its rows of the arrays."""
        pieces = ((Runs(self.counts[part]), *(array[rows] for array in arrays)) for part, rows in self.pieces())
        return joined(function(*piece) for piece in pieces)

    def firsts(self, values: np.ndarray) -> np.ndarray:
        return self.mapped(lambda runs, values: values[runs.first], values)

    def lasts(self, values: np.ndarray) -> np.ndarray:
        return self.mapped(lambda runs, values: values[runs.last], values)

    def reduce(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return operation.reduceat(values, self.first)

    def count(self, flags: np.ndarray) -> np.ndarray:
        return np.add.reduceat(flags, self.first, dtype=np.int64)

    def spread(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.counts)

    def gaps(self, values: np.ndarray) -> np.ndarray:
        """From each row to the next of its series; 0 at the last."""
        gaps = np.diff(values, append=0)
        gaps[self.last] = 0
        return gaps

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's series, and its place within it."""
        return self.spread(np.arange(len(self.counts))), np.arange(self.counts.sum()) - self.spread(self.first)
