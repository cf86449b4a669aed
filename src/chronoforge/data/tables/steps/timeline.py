"""Each series' steps as times, and back."""

import datetime
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from chronoforge.data.tables.steps.grid import Grid


@dataclass(frozen=True)
class Clock:
    """What a table's ticks mean."""

    is_steps: bool = False
    in_utc: bool = False  # otherwise ticks follow the wall clock
    zone: datetime.tzinfo | None = None

    def stamps(self, ticks: np.ndarray) -> pd.Index:
        if self.is_steps:
            return pd.Index(ticks)
        stamps = pd.DatetimeIndex(ticks.view("M8[us]"))
        if self.in_utc:
            return stamps.tz_localize("UTC").tz_convert(self.zone or "UTC")
        return stamps.tz_localize(self.zone, ambiguous=np.ones(len(stamps), bool), nonexistent="shift_forward")

    def wall(self, ticks: np.ndarray) -> np.ndarray:
        return self.stamps(ticks).tz_localize(None).asi8 if self.in_utc else ticks

    def show(self, tick: int) -> str:
        if self.is_steps:
            return str(tick)
        text = str(np.datetime64(int(tick), "us")).replace("T", " ").removesuffix(".000000")
        return f"{text} UTC" if self.in_utc else text.removesuffix(" 00:00:00")


@dataclass(frozen=True)
class Timeline:
    clock: Clock
    grids: Sequence[Grid]
    grid: np.ndarray  # (series,) index into `grids`
    first: np.ndarray  # (series,) the grid's step that is the series' step 0

    @classmethod
    def of(cls, clock: Clock, grids: Sequence[Grid], grid: np.ndarray, first_ticks: np.ndarray) -> Self:
        """Equal grids become one, and unused ones go."""
        used, grid = np.unique(grid, return_inverse=True)
        numbers: dict[Grid, int] = {}
        merged = np.array([numbers.setdefault(grids[index], len(numbers)) for index in used])
        timeline = cls(clock, list(numbers), merged[grid], np.zeros_like(grid))
        return replace(timeline, first=timeline.steps(timeline.series, first_ticks)[0])

    @property
    def series(self) -> np.ndarray:
        return np.arange(len(self.grid))

    def part(self, series: slice) -> Self:
        return replace(self, grid=self.grid[series], first=self.first[series])

    def each(self, fact: Callable[[Grid], Any]) -> np.ndarray:
        """A fact about each series' grid."""
        return np.array([fact(grid) for grid in self.grids])[self.grid]

    def ticks(self, series: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return self._mapped(Grid.ticks, series, self.first[series] + steps)

    def earliest(self, series: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return self._mapped(Grid.earliest, series, self.first[series] + steps)

    def steps_before(self, series: np.ndarray, ticks: np.ndarray | int) -> np.ndarray:
        """How many steps lie before each time."""
        return self._mapped(Grid.before, series, np.full(len(series), ticks)) - self.first[series]

    def steps(self, series: np.ndarray, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The step that each time stands for, and whether it lies on the grid."""
        steps, on_grid = np.empty_like(ticks), np.empty(len(ticks), bool)
        for grid, places in self.by_grid(series):
            steps[places], on_grid[places] = grid.locate(ticks[places])
        steps -= self.first[series]
        return steps, on_grid

    def seasons(self) -> np.ndarray:
        return self.each(lambda grid: 1 if self.clock.is_steps else grid.season)

    def by_grid(self, series: np.ndarray) -> Iterator[tuple[Grid, np.ndarray | slice]]:
        """Each grid, and where in `series` it applies."""
        if len(self.grids) == 1:
            yield self.grids[0], slice(None)
            return
        order = np.argsort(self.grid[series], kind="stable")
        ends = np.cumsum(np.bincount(self.grid[series], minlength=len(self.grids)))
        parts = zip(self.grids, np.split(order, ends[:-1]), strict=True)
        yield from ((grid, places) for grid, places in parts if len(places))

    def _mapped(
        self, method: Callable[[Grid, np.ndarray], np.ndarray], series: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        for grid, places in self.by_grid(series):
            values[places] = method(grid, values[places])
        return values
