"""A long table's rows, laid out series by series on the grids that its survey found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from chronoforge.config.tables import TableSpec
from chronoforge.data.panel import Column, Panel, Role, Runs
from chronoforge.data.tables.absent import Filler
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
        values = self.panel.cut(timeline.series, origins, history, horizon).ravel()
        panel = replace(
            self.panel, values=values, lengths=np.full(len(origins), history + horizon), starts=timeline.first
        )
        return replace(self, timeline=timeline, panel=panel)


def lay_out(history: Rows, survey: Survey, ahead: np.ndarray, later: Rows | None = None, until: int = 0) -> Table:
    """The history and `ahead` further steps, which hold any `later` rows. Their record ends at `until`."""
    timeline, lengths = survey.timeline, survey.lengths + ahead
    panel = blank_panel(history.columns, lengths, timeline, history.families)
    placed = [(history.series, survey.steps, history.values)]
    if later:
        placed.append(_in_horizon(later, history, survey, lengths))
    for series, steps, values in placed:
        address, stride = panel.address(series, 0, steps), lengths[series]
        for numbers in values:
            panel.values[address] = numbers
            address += stride

    zero = history.spec.absent == "zero"
    if zero or (later and history.spec.known):
        present, runs = np.zeros(lengths.sum(), bool), Runs(lengths)
        for series, steps, _ in placed:
            present[runs.first[series] + steps] = True
        recorded = timeline.steps_before(timeline.series, np.maximum(survey.ends, until) if later else survey.ends)
        _settle_absent_steps(
            panel, present, recorded, Filler(timeline, lengths, survey.lengths, history.circles()), zero, bool(later)
        )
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
    clocks = [(grid.unit, grid.step, grid.phase, len(grid.days), grid.open) for grid in timeline.grids]
    ranks = {clock: rank for rank, clock in enumerate(sorted(set(clocks)))}
    keys = np.array([ranks[clock] for clock in clocks])[timeline.grid] * (families.max() + 1) + families
    clusters = np.unique(keys, return_inverse=True)[1]
    return Panel(columns, np.full(lengths.sum() * len(columns), np.nan), lengths, timeline.first, clusters)


def _in_horizon(
    later: Rows, history: Rows, survey: Survey, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Rows of new series, and rows at times that were closed until then, have no place."""
    series = pd.Index(history.numbers).get_indexer(later.numbers)[later.series]
    rows = np.flatnonzero((series >= 0) & (later.ticks >= survey.ends[series]))
    series = series[rows]
    steps, on_grid = survey.timeline.steps(series, later.ticks[rows])
    kept = on_grid & (steps >= survey.lengths[series]) & (steps < lengths[series])
    return series[kept], steps[kept], [values[rows[kept]] for values in later.values]


def _settle_absent_steps(
    panel: Panel, present: np.ndarray, recorded: np.ndarray, filler: Filler, zero: bool, replayed: bool
) -> None:
    """`recorded` counts each series' steps up to today, and `replayed` says that the horizon holds recorded rows."""
    series, steps = filler.series, filler.steps
    start, stride = panel.address(series, 0, steps), panel.lengths[series]
    zeros, unsold = ~present & (steps < recorded[series]) & zero, np.full(len(steps), zero)
    for index, column in enumerate(panel.columns):
        address = start + index * stride
        if column.role == "target":
            panel.values[address[zeros]] = 0.0
            unsold &= panel.values[address] == 0
            continue
        # An empty cell beside a zero gives as much away as an absent row.
        values = panel.values[address]
        given = present & ~(unsold & np.isnan(values))
        wanted = ~given & np.where(filler.in_history, unsold, replayed and column.role == "known")
        if wanted.any():
            panel.values[address[wanted]] = filler.filled(values, given, column.categorical)[wanted]
