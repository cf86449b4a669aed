"""Calendars: the times of the day or week at which a series is closed."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from chronoforge.data.panel import Runs
from chronoforge.data.tables.parsing.rows import Rows
from chronoforge.data.tables.steps.grid import DAY, Grid
from chronoforge.data.tables.steps.timeline import Timeline

FEWEST_DAYS, FEWEST_WEEKS = 4, 3
BUSINESS_DAYS = 10  # weekends off are so usual that two working weeks show them
# How unlikely it must be that chance left a time empty. Where zeros are left out, quiet times are empty more often.
ODDS = {"missing": 1e-3, "zero": 1e-6}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def with_closures(timeline: Timeline, rows: Rows, steps: np.ndarray) -> Timeline:
    """A series is closed when it, or a whole circle of series around it, has never had a row.

    `steps` are those of the rows on `timeline`. The circle speaks for series that are too young or too sparse to tell.
    """
    gappy = steps[rows.runs.last] >= rows.runs.counts
    if rows.spec.freq or rows.clock.is_steps or not gappy.any():
        return timeline
    grids, numbers, circles = list(timeline.grids), timeline.grid.copy(), rows.circles()
    for grid, places in timeline.by_grid(rows.series):
        series = rows.series[places]
        begins = np.diff(series, prepend=-1) > 0
        members, member = series[begins], np.cumsum(begins) - 1
        if not grid.slots or not gappy[members].any():
            continue
        slots = grid.week_slots(timeline.first[series] + steps[places])
        if np.ptp(slots) * grid.step < (FEWEST_DAYS - 1) * DAY:
            continue
        closed = _closed(member, slots, grid, rows.spec.absent or "missing")
        for circle in circles if len(members) > 1 else []:
            pool, span = pd.factorize(circle[members])[0], np.ptp(slots) + 1
            pools, offsets = np.divmod(np.sort(pd.unique(pool[member] * span + (slots - slots.min()))), span)
            closed |= _closed(pools, offsets + slots.min(), grid, rows.spec.absent or "missing")[pool]
        calendar = pd.factorize(np.array([row.tobytes() for row in np.packbits(closed, axis=1)], object))[0]
        numbers[members] = len(grids) + calendar
        for shut in closed[np.unique(calendar, return_index=True)[1]]:
            grids.append(replace(grid, open=tuple(np.flatnonzero(~shut).tolist()) if shut.any() else ()))
    return Timeline.of(timeline.clock, grids, numbers, rows.ticks[rows.runs.first])


def _closed(series: np.ndarray, slots: np.ndarray, grid: Grid, absent: str) -> np.ndarray:
    """(series, slot of the week), from each series' sorted slots since some Monday."""
    runs, week = Runs(np.bincount(series)), np.arange(grid.slots, dtype=np.int32)
    # (series, weekday, time of day): how often there was a row, and how often there could have been one.
    shape = (len(runs.counts), 7, -1)
    rows = np.bincount(series * grid.slots + slots % grid.slots, minlength=shape[0] * grid.slots).reshape(shape)
    first, last = slots[runs.first, None], slots[runs.last, None]
    chances = ((last - week) // grid.slots - (first - 1 - week) // grid.slots).reshape(shape)

    def never(rows: np.ndarray, chances: np.ndarray, fewest: int, gap_rate: np.ndarray | float = 0.0) -> np.ndarray:
        gap_rate = np.maximum(gap_rate, _gap_rate(rows, chances, (1, 2)))
        tries = chances.min(axis=(1, 2), keepdims=True)
        return (rows == 0) & (tries >= fewest) & (rows[0].size * gap_rate**tries < ODDS[absent])

    day = slots // rows.shape[2]
    opening = (np.diff(day, prepend=0) != 0) | (np.diff(series, prepend=-1) != 0)
    worked_days = np.bincount((series * 7 + day % 7)[opening], minlength=shape[0] * 7)
    days = worked_days.reshape(shape), chances.max(axis=2, keepdims=True)
    # An hour that seldom has a sale on other days may well have had none on this one.
    quiet = _gap_rate(rows, chances, 1) if absent == "zero" else 0.0
    closed = never(rows, chances, FEWEST_WEEKS, quiet) | never(*days, FEWEST_WEEKS)
    worked = days[0] > 0  # days off say nothing about hours
    closed |= never(rows.sum(axis=1, keepdims=True), (chances * worked).sum(axis=1, keepdims=True), FEWEST_DAYS)
    if absent != "zero":
        weekdays = (days[0].sum(axis=(1, 2)) >= BUSINESS_DAYS) & (_gap_rate(*days, (1, 2))[:, 0, 0] < 0.3)
        closed[weekdays & ~worked[:, 5:].any(axis=(1, 2)), 5:] = True
    return closed.reshape(len(closed), -1)


def _gap_rate(rows: np.ndarray, chances: np.ndarray, axis: int | tuple[int, int]) -> np.ndarray:
    """How often a time that has had a row goes without one."""
    tries = (chances * (rows > 0)).sum(axis=axis, keepdims=True)
    return (tries - rows.sum(axis=axis, keepdims=True) + 1) / (tries + 2)


def describe_calendar(grid: Grid) -> str:
    def hours(open_: np.ndarray) -> str:
        edges = np.flatnonzero(np.diff(open_, prepend=False, append=False)).reshape(-1, 2) - [0, 1]
        spans = [" to ".join(dict.fromkeys(map(clock, edge))) for edge in edges[:3]]
        return f"open {' and '.join(spans)}{' and more' * (len(edges) > 3)}" if spans else "closed"

    def clock(slot: int) -> str:
        return str(np.datetime64(int(grid.phase + slot * grid.step), "us"))[11:16]

    weekdays = defaultdict(list)
    for name, open_ in zip(_WEEKDAYS, grid.open_by_weekday(), strict=True):
        if not open_.all():
            weekdays[hours(open_)].append(f"{name}s")
    return "; ".join(what + f" on {', '.join(names)}" * (len(names) < 7) for what, names in weekdays.items())
