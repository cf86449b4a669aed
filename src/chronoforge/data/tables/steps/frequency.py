"""Finding each series' frequency from its times. One too short or sparse to tell borrows the table's."""

from collections import Counter
from functools import partial

import numpy as np
import pandas as pd

from chronoforge.data.panel import Runs
from chronoforge.data.tables.parsing.rows import Rows
from chronoforge.data.tables.steps.grid import (
    BUSINESS_DAY,
    DAY,
    DAYS_OF_MONTH,
    FIRST_WEEKDAY,
    FIXED,
    LAST_DAY,
    LAST_WEEKDAY,
    MONTH,
    Frequency,
    Grid,
    day_in_month,
    months_of,
    ordinals,
    parse_frequency,
)
from chronoforge.data.tables.steps.timeline import Clock, Timeline
from chronoforge.errors import InputError, listing

ENOUGH_GAPS = 4
SHORTEST_MONTH = 25 * DAY  # business month ends can lie this close
SHORTEST_PART = 8 * DAY  # of a month, from 21 February
_NO_GAP = np.iinfo(np.int64).max
_DECLARE = "Declare it with --freq (a source's `freq`)"


class _Spacing:
    """How each series' rows are spaced, counted in one unit."""

    def __init__(self, counted: np.ndarray, runs: Runs) -> None:
        self.gaps = runs.gaps(counted)
        self.smallest = runs.reduce(np.minimum, np.where(self.gaps > 0, self.gaps, _NO_GAP))
        self.step = np.where(runs.counts > 1, self.smallest, 0)
        self.adjacent = runs.count(self.gaps == runs.spread(self.smallest))
        if (self.adjacent < runs.counts - 1).any():
            self.step = runs.reduce(np.gcd, self.gaps)  # 0 for a single row
            self.adjacent *= self.step == self.smallest


def _own_frequencies(runs: Runs, ticks: np.ndarray, is_steps: bool) -> np.ndarray:
    """(series, fact), in the order of `_Evidence`."""
    fixed = _Spacing(ticks, runs)
    coarse = (fixed.smallest >= SHORTEST_MONTH) & (not is_steps)
    month_step, month_adjacent, day, same_day = _months(ticks, runs, coarse)
    uneven = fixed.step < fixed.smallest
    monthly = (month_step > 0) & ((same_day > 0) | uneven | (fixed.step < 28 * DAY))
    unit, step = np.where(monthly, MONTH, FIXED), np.where(monthly, month_step, fixed.step)
    adjacent = np.where(monthly, month_adjacent, fixed.adjacent)
    for series in np.flatnonzero(uneven & ~coarse & (fixed.smallest >= SHORTEST_PART) & (not is_steps)):
        if found := _days_of_month(ticks[runs.first[series] : runs.last[series] + 1]):
            (unit[series], step[series]), adjacent[series] = found, runs.counts[series] - 1
    return np.column_stack([unit, step, adjacent, fixed.step, month_step, day, coarse])


class _Evidence:
    """The frequency that each series shows by itself. All arrays are (series,)."""

    def __init__(self, ticks: np.ndarray, runs: Runs, clock: Clock) -> None:
        self.ticks, self.runs = ticks, runs
        facts = runs.mapped(partial(_own_frequencies, is_steps=clock.is_steps), ticks)
        self.unit, self.step, self.adjacent, self.fixed_step, self.month_step, self.day, coarse = facts.T
        self.coarse = coarse > 0
        daily = (self.unit == FIXED) & (self.step == DAY) & (not clock.is_steps)
        self.sure = (self.adjacent >= ENOUGH_GAPS) & ((2 * self.adjacent >= runs.counts - 1) | daily)

    def shown(self, series: np.ndarray) -> list[Frequency]:
        """Each frequency of these series once, the commonest first."""
        units, steps = self.unit[series], self.step[series]
        kinds = pd.factorize(steps)[0] * (DAYS_OF_MONTH + 1) + units
        _, first, counts = np.unique(kinds, return_index=True, return_counts=True)
        return [Frequency(int(units[at]), int(steps[at])) for at in first[np.lexsort((first, -counts))]]

    def fits(self, frequency: Frequency) -> np.ndarray:
        if frequency.unit == DAYS_OF_MONTH:
            return self.runs.mapped(lambda runs, ticks: runs.count(~_on_days(ticks, frequency)), self.ticks) == 0
        if frequency.unit == MONTH:
            one_a_month = (self.month_step > 0) | (self.runs.counts == 1)
            return self.coarse & one_a_month & (self.month_step % frequency.step == 0)
        return self.fixed_step % frequency.step == 0


def infer_timeline(rows: Rows) -> tuple[Timeline, np.ndarray]:
    """Grids without closed times, and the series whose frequency only closed times could explain."""
    found, clock = _Evidence(rows.ticks, rows.runs, rows.clock), rows.clock
    unit, step, doubtful = found.unit, found.step, np.zeros(len(rows.ids), bool)
    if rows.spec.freq:
        unit[:], step[:] = _declared(rows)
    elif rows.bin:
        unit[:], step[:] = _binned_frequency(rows, rows.bin)
    elif rows.spec.absent == "zero":
        unit[:], step[:] = _one_frequency(found, rows)
    else:
        sure = found.sure
        common = found.shown(sure)[0] if sure.any() else _finest(found, clock)
        if common:
            borrows = ~sure & found.fits(common)
            unit[borrows], step[borrows] = common
            # A borrowed frequency settles a series only if it came from one that was sure.
            sure = sure | borrows & (sure.any() | (found.adjacent == 0))
        if not step.all():
            raise InputError(
                f"{rows.origin}: {rows.name(int(step.argmin()))} has one row, and no frequency. {_DECLARE}."
            )
        doubtful = ~sure

    # Under a declared frequency times may wobble, and the future follows on from the last one.
    last, in_months = rows.last_ticks, unit >= MONTH
    day = np.where(found.coarse, found.day, _day_numbers(last)) * (unit == MONTH)
    if (borrowing := (unit == MONTH) & (rows.runs.counts <= ENOUGH_GAPS)).any():
        # 3 June is the first weekday of its month, if that is the day that a longer series keeps.
        usual = day[(rows.runs.counts * (unit == MONTH)).argmax()]
        off = rows.mapped(lambda some: some.runs.count(day_in_month(months_of(some.ticks), usual) != some.ticks // DAY))
        day[borrowing & (off == 0)] = usual
    keys = np.column_stack([unit, step, ordinals(last, unit) % step * (unit != DAYS_OF_MONTH), day, last % DAY])
    keys[:, -1] *= in_months | (unit == BUSINESS_DAY)
    distinct, grid = (keys[:1], 0 * unit) if (keys == keys[0]).all() else np.unique(keys, axis=0, return_inverse=True)
    grids = [Grid.of(Frequency(*key[:2]), *key[2:]) for key in distinct.tolist()]
    return Timeline.of(clock, grids, grid.ravel(), rows.first_ticks), np.flatnonzero(doubtful)


def _declared(rows: Rows) -> Frequency:
    text, is_steps = str(rows.spec.freq), rows.clock.is_steps
    declared = parse_frequency(text)
    if declared is None or text.strip().isdigit() != is_steps or (declared.unit == BUSINESS_DAY and declared.step > 1):
        usable = "a whole number, as the times are step numbers" if is_steps else "15min, h, D, B, W, SMS, MS or QS"
        raise InputError(f"{rows.origin}: cannot use the frequency {text!r}. Use, for example, {usable}.")
    return declared


def _finest(found: _Evidence, clock: Clock) -> Frequency | None:
    return min(found.shown(found.adjacent > 0), default=Frequency(FIXED, 1) if clock.is_steps else None)


def _of_all_times(rows: Rows) -> _Evidence:
    times = rows.distinct_ticks()
    return _Evidence(times, Runs(np.array([len(times)])), rows.clock)


def _binned_frequency(rows: Rows, step: int) -> Frequency:
    """That of the bins, unless the lines keep to a coarser one, such as Mondays at eight."""
    found = _of_all_times(rows)
    return found.shown(found.sure)[0] if step == DAY and found.sure[0] else Frequency(FIXED, step)


def _one_frequency(found: _Evidence, rows: Rows) -> Frequency:
    """Where zeros are left out, a series' spacing shows how often it sells; the table as a whole shows the steps."""
    finest = min(found.shown(found.sure), default=None)
    if finest and found.fits(finest).all():
        return finest
    found = _of_all_times(rows)
    if not found.step[0] and not rows.clock.is_steps:
        raise InputError(f"{rows.origin} has one row for each series, all at one time, and no frequency. {_DECLARE}.")
    frequency = Frequency(int(found.unit[0]), max(int(found.step[0]), 1))
    if not found.sure[0] and found.step[0]:
        refuse_irregular(found.ticks, frequency, rows.clock, rows.origin)
    return frequency


def _day_numbers(ticks: np.ndarray) -> np.ndarray:
    return ticks // DAY - day_in_month(months_of(ticks), 1) + 1


def _months(ticks: np.ndarray, runs: Runs, coarse: np.ndarray) -> np.ndarray:
    """For coarse series: the step in months (0 if none), the gaps of that size, the day, and if all rows keep it."""
    found = np.zeros((4, len(coarse)), np.int64)
    if coarse.any():
        ticks, runs = ticks[runs.spread(coarse)], Runs(runs.counts[coarse])
        months, numbers = months_of(ticks), _day_numbers(ticks)
        spacing = _Spacing(months, runs)
        one_a_month = runs.count(spacing.gaps > 0) == runs.counts - 1
        choices: list = [LAST_DAY, runs.reduce(np.maximum, numbers), FIRST_WEEKDAY, LAST_WEEKDAY]
        kept = [
            runs.count(day_in_month(months, runs.spread(np.broadcast_to(day, len(runs.counts)))) != ticks // DAY) == 0
            for day in choices
        ]
        day = np.select(kept, choices, numbers[runs.last])
        found[:, coarse] = spacing.step * one_a_month, spacing.adjacent, day, np.any(kept, axis=0)
    return found


def _days_of_month(ticks: np.ndarray) -> Frequency | None:
    """Two or three days that return in every month, such as the 1st and the 15th."""
    numbers, month_ends = _day_numbers(ticks), _day_numbers(ticks + DAY) == 1
    days = set(numbers[~month_ends].tolist())
    if not days or not _on_days(ticks, Frequency.on_days(*days)).all():
        days.add(LAST_DAY)
    return Frequency.on_days(*days) if 2 <= len(days) <= 3 and len(ticks) > 2 * len(days) else None


def _on_days(ticks: np.ndarray, frequency: Frequency) -> np.ndarray:
    return np.any([day_in_month(months_of(ticks), day) == ticks // DAY for day in frequency.days], axis=0)


def refuse_irregular(ticks: np.ndarray, frequency: Frequency, clock: Clock, where: str) -> None:
    unit, step = frequency
    if unit == DAYS_OF_MONTH or len(ticks) == 1:
        return
    counted = ordinals(ticks, unit)
    gaps = np.diff(counted)
    usual = int(np.sort(gaps)[len(gaps) // 2])
    phases = counted % usual
    stray = phases != Counter(phases.tolist()).most_common(1)[0][0]
    if len(gaps) >= ENOUGH_GAPS and stray.any() and (gaps == usual).mean() >= 0.6:
        raise InputError(
            f"{where} has a row every {Frequency(unit, usual).describe(clock.is_steps)}, but "
            f"{clock.show(ticks[stray.argmax()])} is off that grid. Correct that time, or declare --freq."
        )
    # Dates scattered at random are a slow seller's; nearly even ones follow a calendar that we do not know.
    scattered = unit == FIXED and step == DAY and (np.abs(gaps - usual) <= usual / 4).mean() < 0.7
    too_fine = step < DAY and unit == FIXED and not clock.is_steps and usual > 10 * step
    if too_fine or not (scattered or (gaps == step).any()):
        raise InputError(
            f"{where} has unevenly spaced times ({listing([clock.show(tick) for tick in ticks[:4]])}), which show no "
            f"frequency. {_DECLARE}. If each row is a sale, give --repeats sum --resample D --aggregate sum."
        )
