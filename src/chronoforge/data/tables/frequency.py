"""Finding each series' frequency from its times. One too short or sparse to tell borrows the table's."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from chronoforge.config.tables import TableSpec
from chronoforge.data.panel import Runs
from chronoforge.data.tables.timeline import (
    BUSINESS_DAY,
    DAY,
    FIRST_WEEKDAY,
    FIXED,
    LAST_DAY,
    LAST_WEEKDAY,
    MONTH,
    Clock,
    Frequency,
    Timeline,
    day_in_month,
    is_weekend,
    ordinals,
    parse_frequency,
)
from chronoforge.errors import InputError, listing, notice

ENOUGH_GAPS = 4
SHORTEST_MONTH = 25 * DAY  # business month ends can lie this close
_NO_GAP = np.iinfo(np.int64).max


class _Spacing:
    """How each series' rows are spaced, counted in one unit."""

    def __init__(self, counted: np.ndarray, runs: Runs) -> None:
        self.gaps = runs.gaps(counted)
        self.step = runs.reduce(np.gcd, self.gaps)  # 0 for a single row
        self.adjacent = runs.count(self.gaps == runs.spread(self.step)) * (self.step > 0)


def infer_timeline(
    ticks: np.ndarray, runs: Runs, clock: Clock, spec: TableSpec, name: Callable[[int], str], origin: str
) -> Timeline:
    """`ticks` are sorted within each series, without repeats. `name` describes a series in messages."""
    fixed, freq = _Spacing(ticks, runs), spec.freq
    smallest = runs.reduce(np.minimum, np.where(fixed.gaps > 0, fixed.gaps, _NO_GAP))
    coarse = (smallest >= SHORTEST_MONTH) & (not clock.is_steps)
    month_step, month_adjacent, day, same_day = _months(ticks, runs, coarse)

    if freq is None:
        # Where absent rows are zeros, so are weekends.
        weekdays = (fixed.step % DAY == 0) & (not clock.is_steps and spec.absent != "zero")
        if weekdays.any():
            weekdays &= runs.count(is_weekend(ticks)) == 0
        daily = (fixed.step == DAY) & (not clock.is_steps)
        monthly = (month_step > 0) & ((same_day > 0) | (fixed.step < smallest) | (fixed.step < 28 * DAY))
        business = weekdays & daily & (runs.counts >= 10) & (2 * fixed.adjacent >= runs.counts)
        unit = np.select([monthly, business], [MONTH, BUSINESS_DAY], FIXED)
        step = np.select([monthly, business], [month_step, 1], fixed.step)
        adjacent = np.where(monthly, month_adjacent, fixed.adjacent)
        sure = (adjacent >= ENOUGH_GAPS) & ((2 * adjacent >= runs.counts - 1) | daily) & (business | ~daily | ~weekdays)

        common = _table_frequency(unit, step, sure, adjacent, clock)
        if common:
            fits = {FIXED: fixed.step % common.step == 0, BUSINESS_DAY: weekdays}
            fits[MONTH] = coarse & ((month_step > 0) | (runs.counts == 1)) & (month_step % common.step == 0)
            borrows = ~sure & fits[common.unit]
            unit[borrows], step[borrows] = common
            # A borrowed frequency settles a series only if it came from one that was sure.
            sure |= borrows & (sure.any() | (adjacent == 0))
        for series in np.flatnonzero(~sure).tolist():
            own = ticks[runs.first[series] : runs.last[series] + 1]
            _refuse_irregular(own, unit[series], step[series], adjacent[series], clock, f"{origin}: {name(series)}")
        _mention_mixed(unit, step, clock, name)
    else:
        declared = parse_frequency(freq)
        if declared is None or (freq.strip().isdigit() != clock.is_steps):
            usable = (
                "a whole number, as the times are step numbers" if clock.is_steps else "15min, h, D, B, W, MS or QS"
            )
            raise InputError(f"{origin}: cannot use the frequency {freq!r}. Use, for example, {usable}.")
        unit, step = np.full(len(day), declared.unit), np.full(len(day), declared.step)

    first, last = ordinals(ticks[runs.first], unit), ticks[runs.last]
    # Under a declared frequency times may wobble, and the future follows on from the last one.
    first = np.where(unit == FIXED, last - (last - first + step // 2) // step * step, first)
    return Timeline(clock, unit, step, first, np.where(coarse, day, _day_numbers(last)), last % DAY)


def _day_numbers(ticks: np.ndarray) -> np.ndarray:
    return ticks // DAY - day_in_month(ordinals(ticks, MONTH), 1) + 1


def _months(ticks: np.ndarray, runs: Runs, coarse: np.ndarray) -> np.ndarray:
    """For coarse series: the step in months (0 if none), the gaps of that size, the day, and if all rows keep it."""
    found = np.zeros((4, len(coarse)), np.int64)
    if coarse.any():
        ticks, runs = ticks[runs.spread(coarse)], Runs(runs.counts[coarse])
        months, numbers = ordinals(ticks, MONTH), _day_numbers(ticks)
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


def _table_frequency(
    unit: np.ndarray, step: np.ndarray, sure: np.ndarray, adjacent: np.ndarray, clock: Clock
) -> Frequency | None:
    """The commonest among the series that are sure, or else the finest that any series shows."""
    if sure.any():
        return Counter(map(Frequency, unit[sure].tolist(), step[sure].tolist())).most_common(1)[0][0]
    shown = map(Frequency, unit[adjacent > 0].tolist(), step[adjacent > 0].tolist())
    return min(shown, default=Frequency(FIXED, 1) if clock.is_steps else None)


def _refuse_irregular(ticks: np.ndarray, unit: int, step: int, adjacent: int, clock: Clock, where: str) -> None:
    if len(ticks) == 1:
        raise InputError(f"{where} has one row, which shows no frequency. Declare it with --freq (a source's `freq`).")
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
    if not (adjacent or scattered) or (step < DAY and unit == FIXED and not clock.is_steps and usual > 10 * step):
        raise InputError(
            f"{where} has unevenly spaced times ({listing([clock.show(tick) for tick in ticks[:4]])}), which show no "
            "frequency. Declare it with --freq (a source's `freq`), or put the rows on a regular grid."
        )


def _mention_mixed(unit: np.ndarray, step: np.ndarray, clock: Clock, name: Callable[[int], str]) -> None:
    firsts = np.unique(np.stack([unit, step], axis=1), axis=0, return_index=True)[1]
    if len(firsts) > 1:
        found = [f"{name(i)} every {Frequency(unit[i], step[i]).describe(clock.is_steps)}" for i in firsts[:4]]
        notice(f"the series differ in frequency ({'; '.join(found)}), and each keeps its own. --freq sets one for all.")
