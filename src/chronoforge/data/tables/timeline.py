"""Calendars: mapping each series' steps to times and back. A tick is a microsecond, or a step number."""

import datetime
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

FIXED, BUSINESS_DAY, MONTH = range(3)
SECOND = 1_000_000
DAY = 86_400 * SECOND
LAST_DAY, FIRST_WEEKDAY, LAST_WEEKDAY = 31, -1, -2  # days of the month

_UNITS = {
    name: (unit, step)
    for names, unit, step in [
        ("u us", FIXED, 1),
        ("l", FIXED, 1000),
        ("s sec", FIXED, SECOND),
        ("t min", FIXED, 60 * SECOND),
        ("h hour hourly", FIXED, 3600 * SECOND),
        ("d day daily", FIXED, DAY),
        ("w week weekly", FIXED, 7 * DAY),
        ("b", BUSINESS_DAY, 1),
        ("m me ms bm bme bms month monthly", MONTH, 1),
        ("q qe qs bq bqe bqs quarter quarterly", MONTH, 3),
        ("a as y ye ys ba bye bys year yearly", MONTH, 12),
    ]
    for name in names.split()
}


class Frequency(NamedTuple):
    unit: int
    step: int

    def describe(self, is_steps: bool = False) -> str:
        if self.unit != FIXED or is_steps:
            return f"{self.step} {('step', 'business day', 'month')[self.unit]}{'s' if self.step > 1 else ''}"
        return str(datetime.timedelta(microseconds=int(self.step))).removesuffix(", 0:00:00")


def parse_frequency(text: str) -> Frequency | None:
    """Read pandas' aliases, old (`15T`, `H`, `A-DEC`) and new, or a bare number of steps."""
    match = re.fullmatch(r"([1-9]\d{0,5})?\s?([A-Za-z]*)(?:-[A-Za-z]{3})?", text.strip())
    if not match or not (match[1] or match[2]):
        return None
    name = "l" if match[2] == "ms" else match[2].lower() or "us"
    return Frequency(_UNITS[name][0], _UNITS[name][1] * int(match[1] or 1)) if name in _UNITS else None


def ordinals(ticks: np.ndarray, unit: np.ndarray | int) -> np.ndarray:
    """Times counted in their unit: ticks, business days or months."""
    counted = ticks.copy()
    if np.any(business := np.broadcast_to(unit == BUSINESS_DAY, ticks.shape)):
        weeks, weekday = np.divmod(ticks[business] // DAY + 3, 7)  # 1970 began on a Thursday
        counted[business] = 5 * weeks + np.minimum(weekday, 5)
    if np.any(monthly := np.broadcast_to(unit == MONTH, ticks.shape)):
        counted[monthly] = ticks[monthly].view("M8[us]").astype("M8[M]").view(np.int64)
    return counted


def is_weekend(ticks: np.ndarray) -> np.ndarray:
    return (ticks // DAY + 3) % 7 >= 5


def day_in_month(months: np.ndarray, day: np.ndarray | int) -> np.ndarray:
    """Days since 1970 of the given day of each month."""
    first, after = ((months + ahead).view("M8[M]").astype("M8[D]") for ahead in (0, 1))
    days = np.minimum(first + (day - 1), after - 1)
    if np.any(np.less(day, 0)):
        days = np.where(day == FIRST_WEEKDAY, np.busday_offset(first, 0, "forward"), days)
        days = np.where(day == LAST_WEEKDAY, np.busday_offset(after - 1, 0, "backward"), days)
    return days.view(np.int64)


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
    """One regular grid for each series. All arrays are (series,)."""

    clock: Clock
    unit: np.ndarray
    step: np.ndarray  # in the unit
    first: np.ndarray  # the ordinal of step 0
    day: np.ndarray  # of the month, for monthly grids
    time_of_day: np.ndarray  # for grids of months or business days

    def ticks(self, series: np.ndarray, steps: np.ndarray) -> np.ndarray:
        unit, ticks = self.unit[series], self.first[series] + steps * self.step[series]
        if (business := unit == BUSINESS_DAY).any():
            weeks, weekday = np.divmod(ticks[business], 5)
            ticks[business] = (7 * weeks + weekday - 3) * DAY + self.time_of_day[series[business]]
        if (monthly := unit == MONTH).any():
            days = day_in_month(ticks[monthly], self.day[series[monthly]])
            ticks[monthly] = days * DAY + self.time_of_day[series[monthly]]
        return ticks

    def steps(self, series: np.ndarray, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The step that each time falls in, and whether it lies on the grid, to within a seventh of a step."""
        unit, slack = self.unit[series], np.where(self.unit == FIXED, self.step // 7, 0)[series]
        steps, rest = np.divmod(ordinals(ticks, unit) - self.first[series] + slack, self.step[series])
        on_grid = rest <= 2 * slack
        if (business := unit == BUSINESS_DAY).any():
            on_grid &= ~(business & is_weekend(ticks))
        return steps, on_grid

    def steps_before(self, series: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """How many steps lie before each time."""
        steps = self.steps(series, ticks)[0]
        return steps + (self.ticks(series, steps) < ticks)

    def seasons(self) -> np.ndarray:
        """Steps in the shortest calendar cycle: a day for finer data, a week for daily, a year for monthly; else 1."""
        fixed = np.select([self.step < 60 * SECOND, self.step < DAY], [3600 * SECOND, DAY], 7 * DAY)
        cycle = np.select([self.unit == MONTH, self.unit == BUSINESS_DAY], [12, 5], fixed)
        return np.where((cycle % self.step == 0) & (not self.clock.is_steps), cycle // self.step, 1)

    def shared_clock(self) -> tuple[np.ndarray, np.ndarray]:
        """Each series' first step on a clock counted from 1970, and (series, 3) numbers that name that clock."""
        starts, phase = np.divmod(self.first, self.step)
        return starts, np.stack([self.unit, self.step, phase], axis=1)
