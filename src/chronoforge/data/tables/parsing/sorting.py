"""Sorting a table of any size by series and time: its rows are dealt into pieces, and each piece is sorted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from chronoforge.config.tables import TableSpec
from chronoforge.data.panel import Column, Runs
from chronoforge.data.pieces import filled, slices
from chronoforge.data.tables.parsing.keys import Keys, name_of
from chronoforge.data.tables.parsing.repeats import added_up, first_conflict, sort_rows, too_many_copies
from chronoforge.data.tables.steps.timeline import Clock
from chronoforge.errors import InputError, notice


def by_piece(series: np.ndarray, runs: Runs, columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    """`series` and the columns, with each row moved into the piece that holds its series. `runs` counts their rows."""
    pieces = list(runs.pieces())
    steps = (np.diff(series[part.start : part.stop + 1]) for part in slices(len(series)))
    if len(pieces) == 1 or all((step >= 0).all() for step in steps):
        return [series, *columns]
    numbers = np.arange(len(pieces), dtype=np.min_scalar_type(len(pieces)))  # small integers sort in linear time
    owners = numbers.repeat([part.stop - part.start for part, _ in pieces])
    moved = [filled(series.shape, 0, column.dtype) for column in (series, *columns)]
    free = np.array([rows.start for _, rows in pieces])
    for part in slices(len(series)):
        owner = owners[series[part]]
        order, arriving = np.argsort(owner, kind="stable"), Runs(np.bincount(owner, minlength=len(pieces)))
        places = np.arange(len(order)) + arriving.spread(free - arriving.first)
        for target, column in zip(moved, (series, *columns), strict=True):
            target[places] = column[part][order]
        free += arriving.counts
    return moved


@dataclass(frozen=True)
class Lines:
    """A table's lines as `by_piece` left them. Several may have one series and time."""

    origin: str
    spec: TableSpec
    ids: Keys
    runs: Runs
    moments: np.ndarray  # (line,) into `ticks`
    ticks: np.ndarray
    clock: Clock

    def settled(self, columns: Sequence[Column], values: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
        """For each piece: its series' numbers of rows, and then the rows' ticks and values, sorted."""
        ranks = np.unique(self.ticks, return_inverse=True)[1]
        copies, first_copy = np.zeros_like(self.runs.counts), ""
        for part, lines in self.runs.pieces():
            series, moments, own = self.ids.codes[lines], self.moments[lines], [numbers[lines] for numbers in values]
            order, repeats = sort_rows(series, ranks[moments])
            if repeats.size and self.spec.repeats == "sum":
                own, order = added_up(own, columns, order, repeats)
            else:
                if repeats.size:
                    if (line := first_conflict(own, order, repeats)) is not None:
                        raise self._conflict(series[line], moments[line])
                    line = order[repeats[0]]
                    first_copy = first_copy or " at ".join(self._named(series[line], moments[line]))
                    np.add.at(copies, series[order[repeats]], 1)
                    order = np.delete(order, repeats)
                own = [numbers[order] for numbers in own]
            counts = np.bincount(series[order] - part.start) if repeats.size else self.runs.counts[part]
            yield [counts, self.ticks[moments[order]], *own]
        if first_copy and self.spec.repeats is None:
            self._judge_copies(copies, first_copy)

    def _named(self, series: int, moment: int) -> tuple[str, str]:
        return name_of(self.ids.values, series), self.clock.show(self.ticks[moment])

    def _conflict(self, series: int, moment: int) -> InputError:
        name, time = self._named(series, moment)
        return InputError(
            f"{self.origin}: {name} has different rows for {time}. Keep one, or add them up with --repeats sum (a "
            "source's `repeats`). If they are separate series, name the columns that tell them apart with --id; if the "
            "clocks went back, write the times with their UTC offset."
        )

    def _judge_copies(self, copies: np.ndarray, first: str) -> None:
        if too_many_copies(self.runs.counts, copies):
            raise InputError(
                f"{self.origin} repeats {copies.sum():,} rows exactly, first for {first}. If each is a sale, give "
                "--repeats sum; if they are copies, --repeats once (a source's `repeats`)."
            )
        notice(f"{self.origin} repeats {copies.sum():,} row(s) exactly; each counts once. --repeats sum adds them up.")
