"""A long table's rows, laid out series by series on the grids that its survey found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd

from chronoforge.config.tables import TableSpec
from chronoforge.data.panel import Column, Panel, Role, Runs
from chronoforge.data.pieces import filled, joined, slices
from chronoforge.data.tables.absent import fill_covariates, set_zeros
from chronoforge.data.tables.common import Steps
from chronoforge.data.tables.parsing.keys import name_of, names_of
from chronoforge.data.tables.parsing.numbers import labelled
from chronoforge.data.tables.parsing.rows import Rows
from chronoforge.data.tables.steps.grid import FIXED, Grid
from chronoforge.data.tables.steps.survey import Survey
from chronoforge.data.tables.steps.timeline import Clock, Timeline


@dataclass(frozen=True)
class Table:
    origin: str  # its name in messages
    spec: TableSpec
    ids: pd.DataFrame  # one row for each series, sorted
    numbers: np.ndarray  # (series,) its place among all series that were read
    families: np.ndarray  # (series,) equal where the `group_by` values are
    categories: dict[str, list[str]]
    timeline: Timeline
    panel: Panel

    @classmethod
    def of_steps(cls, origin: str, spec: TableSpec, panel: Panel) -> Self:
        """For series that come without a table: they have no ids, and their times are their clusters' step numbers."""
        series, panel = (
            np.arange(len(panel.lengths)),
            replace(panel, clusters=np.unique(panel.clusters, return_inverse=True)[1]),
        )
        timeline = Timeline(Clock(is_steps=True), [Grid(FIXED, 1)], 0 * series, panel.starts)
        return cls(origin, spec, pd.DataFrame({"id": series}), series, panel.clusters, {}, timeline, panel)

    def pieces(self) -> Iterator[tuple[slice, Self]]:
        """Some series at a time, as views."""
        for part, panel in self.panel.pieces():
            by_series = {name: getattr(self, name)[part] for name in ("ids", "numbers", "families")}
            yield part, replace(self, **by_series, timeline=self.timeline.part(part), panel=panel)

    def name(self, series: int) -> str:
        return name_of(self.ids, series)

    def names(self, series: Sequence[int] | np.ndarray) -> str:
        return names_of(self.ids, series)

    def show(self, series: int, step: int) -> str:
        return self.timeline.clock.show(self.timeline.ticks(np.array([series]), np.array([step]))[0])

    def frame(self, start: np.ndarray, stop: np.ndarray, *roles: Role) -> pd.DataFrame:
        """Some steps of each series as a long table, with the columns that have these roles."""
        series, steps = Runs((stop - start).clip(0)).rows()
        steps += start[series]
        columns = {name: labels.array.take(series) for name, labels in self.ids.items()}
        columns[self.spec.time_names[0]] = self.timeline.clock.stamps(self.timeline.ticks(series, steps))
        for index in self.panel.with_role(*roles):
            name = self.panel.columns[index].name
            columns[name] = labelled(
                self.panel.values[self.panel.address(series, index, steps)], self.categories.get(name)
            )
        return pd.DataFrame(columns)

    def around(self, origins: np.ndarray, history: int, horizon: int) -> Self:
        """Only the steps near each origin, which becomes step `history`."""
        timeline = replace(self.timeline, first=self.timeline.first + origins - history)
        series, parts = timeline.series, slices(len(origins), len(self.panel.columns) * (history + horizon))
        values = joined(self.panel.cut(series[part], origins[part], history, horizon).ravel() for part in parts)
        panel = replace(
            self.panel, values=values, lengths=np.full(len(origins), history + horizon), starts=timeline.first
        )
        return replace(self, timeline=timeline, panel=panel)


def lay_out(history: Rows, survey: Survey, ahead: np.ndarray, later: Rows | None = None, until: int = 0) -> Table:
    """The history and `ahead` further steps, which hold any `later` rows. Their record ends at `until`."""
    timeline, lengths = survey.timeline, survey.lengths + ahead
    panel = blank_panel(history.columns, lengths, timeline, history.families)
    zero, runs = history.spec.absent == "zero", Runs(lengths)
    present = filled((lengths.sum(),), False) if zero or (later and history.spec.known) else None
    for series, steps, values in chain(_in_history(history, survey), _in_horizon(later, history, survey, lengths)):
        address, stride = panel.address(series, 0, steps), lengths[series]
        for numbers in values:
            panel.values[address] = numbers
            address += stride
        if present is not None:
            present[runs.first[series] + steps] = True
    if present is not None:
        recorded = timeline.steps_before(timeline.series, np.maximum(survey.ends, until) if later else survey.ends)
        if zero:
            set_zeros(panel, present, recorded)
        fill_covariates(panel, present, Steps(timeline, runs, survey.lengths), history.circles(), zero, bool(later))
    return Table(
        history.origin,
        history.spec,
        history.ids,
        history.numbers,
        history.families,
        history.categories,
        timeline,
        panel,
    )


def blank_panel(columns: list[Column], lengths: np.ndarray, timeline: Timeline, families: np.ndarray) -> Panel:
    values = filled((lengths.sum() * len(columns),), np.nan)
    return Panel(columns, values, lengths, timeline.first, clusters_of(timeline, families))


def clusters_of(timeline: Timeline, families: np.ndarray) -> np.ndarray:
    clocks = [(grid.unit, grid.step, grid.phase, len(grid.days), grid.open) for grid in timeline.grids]
    ranks = {clock: rank for rank, clock in enumerate(sorted(set(clocks)))}
    keys = np.array([ranks[clock] for clock in clocks])[timeline.grid] * (families.max() + 1) + families
    return np.unique(keys, return_inverse=True)[1]


_Placed = Iterator[tuple[np.ndarray, np.ndarray, list[np.ndarray]]]  # by piece: each row's series, step and values


def _in_history(history: Rows, survey: Survey) -> _Placed:
    for part, own, rows in history.pieces():
        series, steps, values = rows.series + part.start, survey.steps[own], rows.values
        if survey.skipped[part].any():
            kept = (steps := steps - survey.skipped[series]) >= 0
            series, steps, values = series[kept], steps[kept], [numbers[kept] for numbers in values]
        yield series, steps, values


def _in_horizon(later: Rows | None, history: Rows, survey: Survey, lengths: np.ndarray) -> _Placed:
    """Rows of new series, and rows at times that were closed until then, have no place."""
    known = pd.Index(history.numbers)
    for _, _, some in later.pieces() if later else []:
        series = known.get_indexer(some.numbers)[some.series]
        rows = np.flatnonzero((series >= 0) & (some.ticks >= survey.ends[series]))
        series = series[rows]
        steps, on_grid = survey.timeline.steps(series, some.ticks[rows])
        kept = on_grid & (steps >= survey.lengths[series]) & (steps < lengths[series])
        yield series[kept], steps[kept], [values[rows[kept]] for values in some.values]
