"""Aggregating a table to a coarser calendar. Only a period that is observed in full gets a value."""

from dataclasses import replace

import numpy as np

from chronoforge.data.panel import Runs
from chronoforge.data.tables.table import Table, blank_panel
from chronoforge.data.tables.timeline import (
    BUSINESS_DAY,
    DAY,
    FIXED,
    LAST_DAY,
    MONTH,
    Frequency,
    Timeline,
    ordinals,
    parse_frequency,
)
from chronoforge.errors import InputError

_WEEKDAYS = ["THU", "FRI", "SAT", "SUN", "MON", "TUE", "WED"]  # from 1 January 1970
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]


class Periods:
    """Calendar periods over a table's steps. Each series' period 0 holds its first step.

    As in pandas, weeks end on Sunday unless told (`W-SAT`) and carry their last date, and so do ME, QE and YE.
    """

    def __init__(self, table: Table, freq: str) -> None:
        self.table, timeline = table, table.timeline
        wanted = parse_frequency(freq)
        if wanted is None or wanted.unit == BUSINESS_DAY or freq.strip().isdigit() != timeline.clock.is_steps:
            example = "a number of steps" if timeline.clock.is_steps else "h, D, W, W-SAT, MS, QS or YS"
            raise InputError(f"Cannot --resample to {freq!r}. Use, for example, {example}.")
        _refuse_unless_nested(table, wanted, freq)
        alias, _, anchor = freq.strip().upper().lstrip("0123456789 ").partition("-")
        weekly, from_start = alias.startswith("W"), alias.endswith("S") or len(alias) > 3
        if anchor and anchor not in (_WEEKDAYS if weekly else _MONTHS if wanted.unit == MONTH else []):
            raise InputError(f"Cannot --resample to {freq!r}: {anchor} is not one of its weekdays or months.")
        if weekly:
            phase = (_WEEKDAYS.index(anchor or "SUN") + 1) * DAY
        else:
            phase = _MONTHS.index(anchor) + (not from_start) if anchor else 0

        # Days follow the local clock; shorter periods follow the table's own.
        self.local = timeline.clock.in_utc and (wanted.unit == MONTH or wanted.step >= DAY)
        clock = replace(timeline.clock, in_utc=timeline.clock.in_utc and not self.local)
        self.series = np.arange(len(table.ids))
        self.wanted, self.phase = wanted, phase
        same = np.ones_like(self.series)
        first = self._period_start(np.zeros_like(same))
        self.starts = Timeline(clock, wanted.unit * same, wanted.step * same, first, same, 0 * same)
        self.labels = self.starts
        if weekly:
            self.labels = replace(self.starts, first=first + wanted.step - DAY)
        elif wanted.unit == MONTH and not from_start:
            self.labels = replace(self.starts, first=first + wanted.step - 1, day=LAST_DAY * same)

    def containing(self, steps: np.ndarray) -> np.ndarray:
        """The period that holds the given step of each series."""
        return (self._period_start(steps) - self.starts.first) // self.wanted.step

    def first_step(self, series: np.ndarray, periods: np.ndarray) -> np.ndarray:
        ticks, timeline = self.starts.ticks(series, periods), self.table.timeline
        if self.local and timeline.clock.zone:
            ticks = self.starts.clock.stamps(ticks).as_unit("us").asi8
        return timeline.steps_before(series, ticks)

    def aggregate(self, table: Table, counts: np.ndarray, how: str) -> Table:
        """The first `counts` periods of each series. Covariates take their mean, or their commonest label."""
        panel = table.panel
        series, periods = Runs(counts).rows()
        start, stop = self.first_step(series, periods), self.first_step(series, periods + 1)
        whole = (start >= 0) & (stop <= panel.lengths[series]) & (stop > start)
        series, periods, start, runs = series[whole], periods[whole], start[whole], Runs((stop - start)[whole])
        period_of_step, within = runs.rows()

        coarse = blank_panel(panel.columns, counts, self.labels, table.families)
        for index, column in enumerate(panel.columns if whole.any() else []):
            values = panel.values[panel.address(series, index, start)[period_of_step] + within]
            totals = runs.reduce(np.add, values)  # NaN if any step is missing
            if column.categorical:
                totals = np.where(np.isnan(totals), np.nan, _commonest(np.nan_to_num(values), period_of_step))
            elif column.role != "target" or how == "mean":
                totals /= runs.counts
            coarse.values[coarse.address(series, index, periods)] = totals
        return replace(table, panel=coarse, timeline=self.labels)

    def _period_start(self, steps: np.ndarray) -> np.ndarray:
        timeline = self.table.timeline
        ticks = timeline.ticks(self.series, steps)
        counted = ordinals(timeline.clock.wall(ticks) if self.local else ticks, self.wanted.unit)
        return counted - (counted - self.phase) % self.wanted.step


def _refuse_unless_nested(table: Table, wanted: Frequency, freq: str) -> None:
    unit, step = table.timeline.unit, table.timeline.step
    ticks = np.where(unit == BUSINESS_DAY, DAY * step, step)
    if wanted.unit == FIXED:
        nested = (unit != MONTH) & (wanted.step % ticks == 0)
    else:
        nested = np.where(unit == MONTH, wanted.step % step == 0, DAY % ticks == 0)
    if not nested.all():
        series = int(nested.argmin())
        every = Frequency(unit[series], step[series]).describe(table.timeline.clock.is_steps)
        raise InputError(
            f"Cannot --resample to {freq}: {table.name(series)} has a row every {every}, and those do not add up to "
            "whole periods. Choose a multiple of that, or use finer data."
        )


def _commonest(codes: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """For each period; a tie goes to the label that came first in it."""
    keys = periods * (int(codes.max()) + 1) + codes.astype(np.int64)
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    ranked = first[np.lexsort((first, -counts, periods[first]))]
    return codes[ranked[np.unique(periods[ranked], return_index=True)[1]]]
