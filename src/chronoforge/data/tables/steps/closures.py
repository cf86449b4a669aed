"""Calendars: the times of the day or week at which a series is closed."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from chronoforge.data.panel import Runs
from chronoforge.data.pieces import SCATTERED, whole_slices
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
    spans = rows.runs.lasts(steps)
    gappy = spans >= rows.runs.counts
    if rows.spec.freq or rows.clock.is_steps or not gappy.any():
        return timeline
    grids, numbers, circles = list(timeline.grids), timeline.grid.copy(), rows.circles()
    for grid, places in timeline.by_grid(timeline.series):
        members = timeline.series[places]
        if not grid.slots or not gappy[members].any():
            continue
        first = grid.week_slots(timeline.first[members])
        if ((first + spans[members]).max() - first.min()) * grid.step < (FEWEST_DAYS - 1) * DAY:
            continue
        pools = [np.arange(len(members)), *(pd.factorize(circle[members])[0] for circle in circles if len(members) > 1)]
        closed = np.bitwise_or.reduce([_closed_pools(rows, steps, first, grid, members, pool)[pool] for pool in pools])
        calendar, calendars = pd.factorize(np.array([row.tobytes() for row in closed], object))
        numbers[members] = len(grids) + calendar
        for packed in calendars:
            shut = np.unpackbits(np.frombuffer(packed, np.uint8), count=grid.slots) > 0
            grids.append(replace(grid, open=tuple(np.flatnonzero(~shut).tolist()) if shut.any() else ()))
    return Timeline.of(timeline.clock, grids, numbers, rows.first_ticks)


def _closed_pools(
    rows: Rows, steps: np.ndarray, first: np.ndarray, grid: Grid, members: np.ndarray, pool: np.ndarray
) -> np.ndarray:
    """(pool, slot of the week) as packed bits. `first` is each member's first slot, and `pool` its number."""
    order, start = np.argsort(pool, kind="stable"), first.min()
    members, first, pool = members[order], first[order], np.append(pool[order], pool.max() + 1)
    span, shared = np.iinfo(np.int64).max // len(pool), pool[-1] < len(members)
    found, unfinished = [], np.zeros(0, np.int64)
    for part in whole_slices(rows.runs.counts[members] + grid.slots + SCATTERED * shared):
        member, place = Runs(rows.runs.counts[members[part]]).rows()
        series = members[part][member]
        keys = pool[part][member] * span + (first[part][member] - start + steps[rows.runs.first[series] + place])
        if shared:
            keys = np.sort(pd.unique(np.append(unfinished, keys)))
        keys, unfinished = np.split(keys, [np.searchsorted(keys, pool[part.stop] * span)])
        if len(keys):
            pools, slots = np.divmod(keys, span)
            found.append(np.packbits(_closed(pools - pools[0], slots + start, grid, rows.spec.absent or "missing"), 1))
    return np.concatenate(found)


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
