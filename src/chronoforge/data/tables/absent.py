"""Steps without a row. Their covariates are filled so that they look like any other step's.

A gap, a constant or a repeat of the last value would each tell a model on which steps nothing sold.
"""

from functools import cached_property

import numpy as np
import pandas as pd

from chronoforge.data.panel import Runs
from chronoforge.data.scatter import scatter
from chronoforge.data.tables.parsing.keys import names_of
from chronoforge.data.tables.parsing.repeats import differ
from chronoforge.data.tables.parsing.rows import Rows
from chronoforge.data.tables.steps.timeline import Timeline
from chronoforge.errors import InputError

RARE_CHANGES = 0.15  # of a series' rows: few enough that a change on a day with a sale tells next to nothing
RECENT_ROWS = 16
SHARED_ROWS = 8  # that must agree with another series' row before a column counts as common to them


def refuse_unexplained_gaps(rows: Rows, steps: np.ndarray) -> None:
    runs = rows.runs
    spans = steps[runs.last] + 1
    absent = spans - runs.counts
    for column, numbers in zip(rows.columns, rows.targets if absent.max() >= 3 else [], strict=False):
        share, least = absent / spans, runs.reduce(np.fmin, np.abs(numbers))
        whole = runs.count(np.abs(numbers - np.round(numbers)) > 0) == 0
        # Where sales of one or two occur, even a few gaps are likelier zeros than lost data.
        suspect = whole & (least > 0) & (absent >= 3) & ((share >= 0.25) | ((share >= 0.05) & (least <= 2)))
        if suspect.any():
            raise InputError(
                f"{rows.origin}: {column.name!r} of {names_of(rows.ids, np.flatnonzero(suspect))} is a count with many "
                "absent rows and no zero, as when an export leaves out the days without a sale. Say what an absent "
                "row means with --absent zero or --absent missing (a source's `absent`)."
            )


class Filler:
    """Arrays hold every step, series after series. No step of the history is filled from a later one."""

    def __init__(self, timeline: Timeline, lengths: np.ndarray, history: np.ndarray, circles: list[np.ndarray]) -> None:
        self.timeline, self.runs, self.circles = timeline, Runs(lengths), circles
        self.series, self.steps = self.runs.rows()
        self.in_history = self.steps < self.runs.spread(history)

    def filled(self, values: np.ndarray, given: np.ndarray, categorical: bool) -> np.ndarray:
        """`values`, also where they are not `given`."""
        values, given = self._from_others(values, given)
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

    def _from_others(self, values: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A holiday or a shop's weather is the same for all of its items, so any of them can tell it."""
        for moments in self._moments:
            common = np.full(moments.max() + 1, np.nan)
            told = given & ~np.isnan(values)
            common[moments[told]] = values[told]
            past = told & self.in_history
            agreeing = past.sum() - np.count_nonzero(np.bincount(moments[past]))
            if agreeing >= SHARED_ROWS and (common[moments[past]] == values[past]).all():
                borrowed = ~given & ~np.isnan(common[moments])
                return np.where(borrowed, common[moments], values), given | borrowed
        return values, given

    @cached_property
    def _moments(self) -> list[np.ndarray]:
        """For each way to circle the series, numbers that are equal within one circle at one time."""
        if len(self.runs.counts) == 1:
            return []
        times = pd.factorize(self.timeline.ticks(self.series, self.steps) * 2 + self.in_history)[0]
        return [pd.factorize(self.runs.spread(circle) * (times.max() + 1) + times)[0] for circle in self.circles]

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
