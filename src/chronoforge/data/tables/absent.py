"""Steps without a row. Their covariates are filled so that they look like any other step's.

A gap, a constant or a repeat of the last value would each tell a model on which steps nothing sold.
"""

from collections.abc import Iterator

import numpy as np

from chronoforge.data.panel import Panel, Runs
from chronoforge.data.pieces import joined_each
from chronoforge.data.scatter import scatter
from chronoforge.data.tables.common import Steps
from chronoforge.data.tables.parsing.keys import names_of
from chronoforge.data.tables.parsing.repeats import differ
from chronoforge.data.tables.parsing.rows import Rows
from chronoforge.errors import InputError

RARE_CHANGES = 0.15  # of a series' rows: few enough that a change on a day with a sale tells next to nothing
RECENT_ROWS = 16


def refuse_unexplained_gaps(rows: Rows, steps: np.ndarray) -> None:
    runs = rows.runs
    spans = runs.lasts(steps) + 1
    absent = spans - runs.counts
    for column, numbers in zip(rows.columns, rows.targets if absent.max() >= 3 else [], strict=False):
        share, least = absent / spans, runs.mapped(lambda runs, own: runs.reduce(np.fmin, np.abs(own)), numbers)
        whole = runs.mapped(lambda runs, own: runs.count(np.abs(own - np.round(own)) > 0), numbers) == 0
        # Where sales of one or two occur, even a few gaps are likelier zeros than lost data.
        suspect = whole & (least > 0) & (absent >= 3) & ((share >= 0.25) | ((share >= 0.05) & (least <= 2)))
        if suspect.any():
            raise InputError(
                f"{rows.origin}: {column.name!r} of {names_of(rows.ids, np.flatnonzero(suspect))} is a count with many "
                "absent rows and no zero, as when an export leaves out the days without a sale. Say what an absent "
                "row means with --absent zero or --absent missing (a source's `absent`)."
            )


def set_zeros(panel: Panel, present: np.ndarray, recorded: np.ndarray) -> None:
    """`present` has a flag for every step, and `recorded` counts each series' steps up to today."""
    for part, cells in Runs(panel.lengths).pieces():
        series, steps = Runs(panel.lengths[part]).rows()
        absent = ~present[cells] & (steps < recorded[part][series])
        for target in panel.with_role("target"):
            panel.values[panel.address(series[absent] + part.start, target, steps[absent])] = 0.0


def fill_covariates(
    panel: Panel, present: np.ndarray, steps: Steps, circles: list[np.ndarray], zero: bool, replayed: bool
) -> None:
    """`replayed` says that the horizon holds recorded rows."""

    def pieces(column: int) -> Iterator[tuple[slice, slice, "Filler", np.ndarray]]:
        for part, cells in steps.runs.pieces():
            filler = Filler(panel.lengths[part], steps.history[part])
            yield part, cells, filler, panel.address(filler.series + part.start, column, filler.steps)

    def states(column: int) -> Iterator[list[np.ndarray]]:
        for part, cells, filler, address in pieces(column):
            values, unsold = panel.values[address], np.full(len(address), zero)
            for target in panel.with_role("target") if zero else []:
                unsold &= panel.values[address + (target - column) * panel.lengths[part][filler.series]] == 0
            # An empty cell beside a zero gives as much away as an absent row.
            given = present[cells] & ~(unsold & np.isnan(values))
            wanted = ~given & np.where(filler.in_history, unsold, replayed and panel.columns[column].role == "known")
            yield [values, given, wanted, np.atleast_1d(wanted.any())]

    for column in panel.with_role("known", "past"):
        values, given, wanted, needed = joined_each(states(column))
        if needed.any():
            common = steps.common_values(values, circles)
            for _, cells, filler, address in pieces(column):
                lent = values[cells] if common is None else np.where(given[cells], values[cells], common[cells])
                found = filler.filled(lent, given[cells] | ~np.isnan(lent), panel.columns[column].categorical)
                panel.values[address[wanted[cells]]] = found[wanted[cells]]


class Filler:
    """Arrays hold every step, series after series. No step of the history is filled from a later one."""

    def __init__(self, lengths: np.ndarray, history: np.ndarray) -> None:
        self.runs = Runs(lengths)
        self.series, self.steps = self.runs.rows()
        self.in_history = self.steps < self.runs.spread(history)

    def filled(self, values: np.ndarray, given: np.ndarray, categorical: bool) -> np.ndarray:
        """`values`, filled in place where they are not `given`."""
        rows, gaps = np.flatnonzero(given), np.flatnonzero(~given)
        own = Runs(self.runs.count(given))
        past = self.runs.count(given & self.in_history)
        gaps = gaps[past[self.series[gaps]] > 0]
        series = self.series[gaps]
        rare, erratic, smooth = (kind[series] for kind in self._habits(values[rows], rows, own, past))

        earlier = np.searchsorted(rows, gaps) - own.first[series]  # how many of the series' rows
        usable = np.where(self.in_history[gaps], past[series], own.counts[series])
        last, following = (own.first[series] + (earlier + ahead).clip(0, usable - 1) for ahead in (-1, 0))
        # A run, such as a week's promotion, began or ended somewhere in the gap.
        switched = gaps > rows[last] + scatter(self.steps[rows[last]], earlier) * (rows[following] - rows[last] + 1)
        drawn = own.first[series] + self._recent(self.steps[gaps], earlier, past[series])
        values[gaps] = values[rows[np.select([erratic, ~rare & switched], [drawn, following], last)]]
        if smooth.any() and not categorical:
            roughness = _roughness(values[rows], rows, own, past)[series[smooth]]
            values[gaps[smooth]] = self._bridged(
                values, gaps[smooth], rows[last[smooth]], rows[following[smooth]], roughness
            )
        return values

    def _bridged(
        self, values: np.ndarray, gaps: np.ndarray, start: np.ndarray, stop: np.ndarray, roughness: np.ndarray
    ) -> np.ndarray:
        """A random walk from the row before each gap to the row after it."""
        walk = np.random.default_rng(0).standard_normal(self.runs.counts.max()).cumsum()
        here, first, last = (walk[self.steps[places]] * roughness for places in (gaps, start, stop))
        share = (gaps - start) / np.maximum(stop - start, 1) * (stop > start)
        return here + (1 - share) * (values[start] - first) + share * (values[stop] - last)

    def _habits(self, values: np.ndarray, rows: np.ndarray, own: Runs, past: np.ndarray) -> tuple[np.ndarray, ...]:
        """Where values seldom change; where they change as often as recent ones drawn at random; and where by less."""
        series, place = own.rows()
        counted = (place > 0) & (place < past[series])
        drawn = own.first[series] + self._recent(self.steps[rows], place, np.maximum(place, 1))
        others = np.roll(values, 1), values[drawn]
        changes, by_chance = (np.bincount(series, counted & differ(values, other), len(past)) for other in others)
        moved, far = (
            np.bincount(series, np.nan_to_num(np.abs(values - other)) * counted, len(past)) for other in others
        )
        erratic = (changes >= 2) & (changes >= 0.6 * by_chance)
        return changes <= RARE_CHANGES * past, erratic, erratic & (changes > 0.8 * past) & (moved < 0.85 * far)

    @staticmethod
    def _recent(steps: np.ndarray, earlier: np.ndarray, available: np.ndarray) -> np.ndarray:
        """One of the last `earlier` rows, or of the first `available` ones while there are few."""
        stop = np.maximum(earlier, np.minimum(available, RECENT_ROWS))
        return stop - 1 - (scatter(steps, earlier) * np.minimum(stop, RECENT_ROWS)).astype(np.int64)


def _roughness(values: np.ndarray, rows: np.ndarray, own: Runs, past: np.ndarray) -> np.ndarray:
    """Each series' step size as a random walk, from how far its rows lie off the line between their neighbours."""
    series, place = own.rows()
    inner = np.flatnonzero((place > 0) & (place < past[series] - 1))
    before, after = rows[inner] - rows[inner - 1], rows[inner + 1] - rows[inner]
    off = values[inner] - (values[inner - 1] * after + values[inner + 1] * before) / (before + after)
    squares = np.bincount(series[inner], np.nan_to_num(off**2) * (1 / before + 1 / after), len(past))
    return np.sqrt(squares / np.maximum(past - 2, 1))
