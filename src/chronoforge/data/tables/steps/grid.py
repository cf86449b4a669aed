"""Grids: which times are steps. A tick is a microsecond since 1970, or a step number."""

import datetime
import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

FIXED, BUSINESS_DAY, MONTH, DAYS_OF_MONTH = range(4)
SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
LAST_DAY, FIRST_WEEKDAY, LAST_WEEKDAY = 31, -1, -2  # days of the month
_MONDAY = -3 * DAY  # 1970 began on a Thursday

_UNITS = {
    name: (unit, step)
    for names, unit, step in [
        ("u us", FIXED, 1),
        ("l", FIXED, 1000),
        ("s sec", FIXED, SECOND),
        ("t min", FIXED, 60 * SECOND),
        ("h hour hourly", FIXED, HOUR),
        ("d day daily", FIXED, DAY),
        ("w week weekly", FIXED, WEEK),
        ("b", BUSINESS_DAY, 1),
        ("m me ms bm bme bms month monthly", MONTH, 1),
        ("q qe qs bq bqe bqs quarter quarterly", MONTH, 3),
        ("a as y ye ys ba bye bys year yearly", MONTH, 12),
    ]
    for name in names.split()
}


class Frequency(NamedTuple):
    unit: int
    step: int  # in the unit; for DAYS_OF_MONTH, one bit for each day

    @classmethod
    def on_days(cls, *days: int) -> Self:
        return cls(DAYS_OF_MONTH, sum(1 << day for day in days))

    @property
    def days(self) -> tuple[int, ...]:
        return tuple(day for day in range(1, LAST_DAY + 1) if self.step >> day & 1)

    def describe(self, is_steps: bool = False) -> str:
        if self.unit == DAYS_OF_MONTH:
            return f"month on days {' and '.join(map(str, self.days))}"
        if self.unit != FIXED or is_steps:
            return f"{self.step} {('step', 'business day', 'month')[self.unit]}{'s' if self.step > 1 else ''}"
        return str(datetime.timedelta(microseconds=int(self.step))).removesuffix(", 0:00:00")


def parse_frequency(text: str) -> Frequency | None:
    """Read pandas' aliases, old (`15T`, `H`, `A-DEC`) and new, or a bare number of steps."""
    if text.strip().upper() in ("SMS", "SME"):
        return Frequency.on_days(15, 1 if text.strip().upper() == "SMS" else LAST_DAY)
    match = re.fullmatch(r"([1-9]\d{0,5})?\s?([A-Za-z]*)(?:-[A-Za-z]{3})?", text.strip())
    if not match or not (match[1] or match[2]):
        return None
    name = "l" if match[2] == "ms" else match[2].lower() or "us"
    return Frequency(_UNITS[name][0], _UNITS[name][1] * int(match[1] or 1)) if name in _UNITS else None


def months_of(ticks: np.ndarray) -> np.ndarray:
    return ticks.view("M8[us]").astype("M8[M]").view(np.int64)


def ordinals(ticks: np.ndarray, unit: np.ndarray | int) -> np.ndarray:
    """Times counted in their unit: ticks, business days or months."""
    counted = ticks.copy()
    if np.any(business := np.broadcast_to(unit == BUSINESS_DAY, ticks.shape)):
        counted[business] = Grid(FIXED, DAY, open=(0, 1, 2, 3, 4)).before(ticks[business] // DAY * DAY)
    if np.any(monthly := np.broadcast_to(unit == MONTH, ticks.shape)):
        counted[monthly] = months_of(ticks[monthly])
    return counted


def day_in_month(months: np.ndarray, day: np.ndarray | int) -> np.ndarray:
    """Days since 1970 of the given day of each month."""
    first, after = ((months + ahead).view("M8[M]").astype("M8[D]") for ahead in (0, 1))
    days = np.minimum(first + (day - 1), after - 1)
    if np.any(np.less(day, 0)):
        days = np.where(day == FIRST_WEEKDAY, np.busday_offset(first, 0, "forward"), days)
        days = np.where(day == LAST_WEEKDAY, np.busday_offset(after - 1, 0, "backward"), days)
    return days.view(np.int64)


@dataclass(frozen=True)
class Grid:
    """Endless steps, numbered from about 1970: a fixed spacing less its closed times, or days of months."""

    unit: int  # FIXED or MONTH
    step: int  # in the unit
    phase: int = 0  # in the unit, and less than a step
    open: tuple[int, ...] = ()  # the week's open slots, counted from Monday; empty if all are
    days: tuple[int, ...] = ()  # of each month
    time_of_day: int = 0  # on those days

    @classmethod
    def of(cls, frequency: Frequency, phase: int, day: int, time_of_day: int) -> Self:
        if frequency.unit == BUSINESS_DAY:
            return cls(FIXED, DAY, time_of_day, open=(0, 1, 2, 3, 4))
        if frequency.unit == DAYS_OF_MONTH:
            return cls(MONTH, 1, days=frequency.days, time_of_day=time_of_day)
        if frequency.unit == MONTH:
            return cls(MONTH, frequency.step, phase, days=(day,), time_of_day=time_of_day)
        return cls(FIXED, frequency.step, phase)

    @property
    def frequency(self) -> Frequency:
        return Frequency.on_days(*self.days) if len(self.days) > 1 else Frequency(self.unit, self.step)

    @property
    def slots(self) -> int:
        """Steps in a week without closed times; 0 unless each day has the same ones."""
        return WEEK // self.step if self.unit == FIXED and self.step >= SECOND and DAY % self.step == 0 else 0

    @property
    def season(self) -> int:
        """Steps in the shortest calendar cycle: a day for finer data, a week for daily, a year for monthly; else 1."""
        if self.open:
            daily = self.open_by_weekday().sum(axis=1)
            alike = self.step < DAY and daily.max() > 1 and set(daily) <= {0, daily.max()}
            return int(daily.max()) if alike else len(self.open)
        if self.unit == MONTH:
            return 12 // self.step * len(self.days) if 12 % self.step == 0 else 1
        cycle = HOUR if self.step < 60 * SECOND else DAY if self.step < DAY else WEEK
        return cycle // self.step if cycle % self.step == 0 else 1

    def open_by_weekday(self) -> np.ndarray:
        """(weekday, time of day) True where open."""
        return (np.bincount(self._open, minlength=self.slots) >= bool(self.open)).reshape(7, -1)

    def ticks(self, steps: np.ndarray) -> np.ndarray:
        if self.unit == MONTH:
            cycles, nth = np.divmod(steps, len(self.days))
            return day_in_month(self.phase + cycles * self.step, np.array(self.days)[nth]) * DAY + self.time_of_day
        if not self.open:
            return self.phase + steps * self.step
        weeks, nth = np.divmod(steps, len(self.open))
        return _MONDAY + weeks * WEEK + self.phase + self._open[nth] * self.step

    def before(self, ticks: np.ndarray) -> np.ndarray:
        """The first step at or after each time."""
        if self.unit == MONTH:
            steps = (months_of(ticks) + (self.step - 1 - self.phase)) // self.step * len(self.days)
            for _ in self.days:
                steps += self.ticks(steps) < ticks
            return steps
        if not self.open:
            return (ticks + (self.step - 1 - self.phase)) // self.step
        weeks, slot = np.divmod((ticks + (self.step - 1 - self.phase - _MONDAY)) // self.step, self.slots)
        return weeks * len(self.open) + np.searchsorted(self._open, slot)

    def locate(self, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The step that each time stands for, and whether it is near enough to one."""
        if len(self.days) == 1:
            steps, rest = np.divmod(months_of(ticks) - self.phase, self.step)
            return steps, rest == 0
        steps = self.before(ticks - self._slack)
        return steps, self.earliest(steps) <= ticks

    def earliest(self, steps: np.ndarray) -> np.ndarray:
        """The first time that `locate` takes for each step."""
        if len(self.days) == 1:
            return day_in_month(self.phase + steps * self.step, 1) * DAY
        return self.ticks(steps) - self._slack

    def week_slots(self, steps: np.ndarray) -> np.ndarray:
        """Steps of a grid without closed times, counted from a Monday."""
        return steps - _MONDAY // self.step

    @cached_property
    def _open(self) -> np.ndarray:
        return np.array(self.open, np.int64)

    @property
    def _slack(self) -> int:
        return self.step // 7 if self.unit == FIXED else 3 * DAY  # a payday moves to the nearest weekday
