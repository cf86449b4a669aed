"""Aggregating a table to a coarser calendar. Only a period whose open steps are all observed gets a value."""

from copy import copy
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chronoforge.data.panel import Panel, Runs
from chronoforge.data.pieces import joined
from chronoforge.data.tables.parsing.repeats import combined
from chronoforge.data.tables.parsing.rows import Rows
from chronoforge.data.tables.steps.grid import DAY, FIXED, LAST_DAY, MONTH, Frequency, Grid, parse_frequency
from chronoforge.data.tables.steps.timeline import Timeline
from chronoforge.data.tables.table import Table, blank_panel, clusters_of
from chronoforge.errors import InputError

DORMANT_WEEKS = 8  # a time of the week that stays empty this long, in a series that goes on, is closed for now
_WEEKDAYS = ["THU", "FRI", "SAT", "SUN", "MON", "TUE", "WED"]  # from 1 January 1970
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]


class Periods:
    """Calendar periods over a table's steps. Each series' period 0 holds its first step.

    As in pandas, weeks end on Sunday unless told (`W-SAT`) and carry their last date, and so do ME, QE and YE.
    """

    def __init__(self, rows: Rows, timeline: Timeline) -> None:
        self.fine, freq, is_steps = timeline, str(rows.spec.resample), timeline.clock.is_steps
        wanted = parse_frequency(freq)
        if wanted is None or wanted.unit not in (FIXED, MONTH) or freq.strip().isdigit() != is_steps:
            example = "a number of steps" if is_steps else "h, D, W, W-SAT, MS, QS or YS"
            raise InputError(f"Cannot --resample to {freq!r}. Use, for example, {example}.")
        _refuse_unless_nested(rows, timeline, wanted)
        alias, _, anchor = freq.strip().upper().lstrip("0123456789 ").partition("-")
        weekly, from_start = alias.startswith("W"), alias.endswith("S") or len(alias) > 3
        if anchor and anchor not in (_WEEKDAYS if weekly else _MONTHS if wanted.unit == MONTH else []):
            raise InputError(f"Cannot --resample to {freq!r}: {anchor} is not one of its weekdays or months.")
        if weekly:
            phase = (_WEEKDAYS.index(anchor or "SUN") + 1) * DAY
        else:
            phase = _MONTHS.index(anchor) + (not from_start) if anchor else 0
        plain = label = Grid.of(wanted, phase % wanted.step, 1, 0)
        if weekly:
            label = replace(plain, phase=(plain.phase - DAY) % wanted.step)
        elif wanted.unit == MONTH and not from_start:
            label = replace(plain, phase=(plain.phase - 1) % wanted.step, days=(LAST_DAY,))

        # Days follow the local clock; shorter periods follow the table's own.
        self.local = timeline.clock.in_utc and (wanted.unit == MONTH or wanted.step >= DAY)
        clock = replace(timeline.clock, in_utc=timeline.clock.in_utc and not self.local)
        grids = [plain if self.local else _while_open(plain, grid) for grid in timeline.grids]
        first = plain.ticks(plain.before(self._times(np.zeros_like(timeline.series)) + 1) - 1)
        self.starts = self.labels = Timeline.of(clock, grids, timeline.grid, first)
        if label != plain:
            self.labels = Timeline(clock, [label], 0 * timeline.grid, label.before(first))

    def containing(self, steps: np.ndarray) -> np.ndarray:
        """The period that holds the given step of each series."""
        return self.starts.steps_before(self.fine.series, self._times(steps) + 1) - 1

    def start(self, series: np.ndarray, periods: np.ndarray) -> np.ndarray:
        """When each period begins, on the table's own clock."""
        ticks = self.starts.ticks(series, periods)
        return self.starts.clock.stamps(ticks).as_unit("us").asi8 if self.local and self.fine.clock.zone else ticks

    def first_step(self, series: np.ndarray, periods: np.ndarray) -> np.ndarray:
        return self.fine.steps_before(series, self.start(series, periods))

    def aggregate(self, table: Table, counts: np.ndarray, history: np.ndarray) -> Table:
        """The first `counts` periods of each series, of whose steps `history` are past."""
        values = joined(self._part(part)._values(piece, counts[part], history[part]) for part, piece in table.pieces())
        panel = Panel(table.panel.columns, values, counts, self.labels.first, clusters_of(self.labels, table.families))
        return replace(table, panel=panel, timeline=self.labels)

    def _part(self, series: slice) -> "Periods":
        some = copy(self)
        some.fine, some.starts, some.labels = (each.part(series) for each in (self.fine, self.starts, self.labels))
        return some

    def _values(self, table: Table, counts: np.ndarray, history: np.ndarray) -> np.ndarray:
        panel = table.panel
        series, periods = Runs(counts).rows()
        start, stop = self.first_step(series, periods), self.first_step(series, periods + 1)
        whole = np.flatnonzero((start >= 0) & (stop <= panel.lengths[series]))
        period, within = Runs((stop - start)[whole]).rows()
        period = whole[period]
        owner, steps = series[period], start[period] + within
        dormant = _dormant(table, history)[Runs(panel.lengths).first[owner] + steps]

        coarse = blank_panel(panel.columns, counts, self.labels, table.families)
        for index, column in enumerate(panel.columns):
            # What the horizon's actuals show of closed times must not reach its covariates.
            counted = ~dormant if column.role == "target" else ~dormant | (steps >= history[owner])
            if (sizes := np.bincount(period[counted], minlength=len(series))).any():
                values = panel.values[panel.address(owner[counted], index, steps[counted])]
                totals = combined(values, column, Runs(sizes[sizes > 0]), str(table.spec.aggregate))
                coarse.values[coarse.address(series[sizes > 0], index, periods[sizes > 0])] = totals
        return coarse.values

    def _times(self, steps: np.ndarray) -> np.ndarray:
        ticks = self.fine.ticks(self.fine.series, steps)
        return self.fine.clock.wall(ticks) if self.local else ticks


def _while_open(coarse: Grid, fine: Grid) -> Grid:
    """A period in which every step is closed is closed itself."""
    if not (fine.open and coarse.slots):
        return coarse
    open_ = fine.open_by_weekday().reshape(coarse.slots, -1).any(axis=1)
    return coarse if open_.all() else replace(coarse, open=tuple(np.flatnonzero(open_).tolist()))


def _dormant(table: Table, history: np.ndarray) -> np.ndarray:
    """For every step: True if its time of the week was closed just then, as before a shop began to open on Sundays."""
    panel, runs, targets = table.panel, Runs(table.panel.lengths), len(table.spec.target_names)
    dormant = np.zeros(panel.lengths.sum(), bool)
    weekly = table.timeline.each(lambda grid: len(grid.open) or grid.slots)
    for series in np.flatnonzero(weekly * (not table.spec.freq and not table.timeline.clock.is_steps)):
        empty = np.logical_and.reduce(np.isnan(panel.series(series)[:targets]))
        if empty[: history[series]].sum() >= DORMANT_WEEKS:
            for stop in dict.fromkeys([len(empty), history[series]]):  # the history is judged by itself
                dormant[runs.first[series] : runs.first[series] + stop] = _long_empty(empty[:stop], weekly[series])
    return dormant


def _long_empty(empty: np.ndarray, week: int) -> np.ndarray:
    spare = -len(empty) % week
    weeks = np.append(empty, np.ones(spare, bool)).reshape(-1, week)
    found, active = np.zeros_like(weeks), ~weeks.all(axis=1)  # an outage is no closure
    if active.sum() >= DORMANT_WEEKS:
        begins = sliding_window_view(weeks[active], DORMANT_WEEKS, axis=0).all(axis=2)
        padded = np.pad(begins, [(DORMANT_WEEKS - 1,) * 2, (0, 0)])
        found[active] = sliding_window_view(padded, DORMANT_WEEKS, axis=0).any(axis=2)
    return found.ravel()[: len(empty)]


def _refuse_unless_nested(rows: Rows, timeline: Timeline, wanted: Frequency) -> None:
    unit, step = timeline.each(lambda grid: (grid.unit, grid.step)).T
    if wanted.unit == FIXED:
        nested = (unit != MONTH) & (wanted.step % step == 0)
    else:
        nested = np.where(unit == MONTH, wanted.step % step == 0, DAY % step == 0)
    if not nested.all():
        series = int(nested.argmin())
        every = timeline.grids[timeline.grid[series]].frequency.describe(timeline.clock.is_steps)
        raise InputError(
            f"Cannot --resample to {rows.spec.resample}: {rows.name(series)} has a row every {every}, and those do not "
            "add up to whole periods. Choose a multiple of that, or use finer data."
        )
