"""What is decided for a table as a whole: its today, and each series' frequency, calendar, start and end."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy  # loads its parts when they are first used

from chronoforge.data.panel import Runs
from chronoforge.data.pieces import joined
from chronoforge.data.tables.parsing.keys import names_of
from chronoforge.data.tables.parsing.rows import Rows
from chronoforge.data.tables.steps.closures import describe_calendar, with_closures
from chronoforge.data.tables.steps.frequency import infer_timeline, refuse_irregular
from chronoforge.data.tables.steps.grid import Grid
from chronoforge.data.tables.steps.timeline import Timeline
from chronoforge.errors import InputError, notice

MAX_SERIES_STEPS = 100_000_000
MAX_TABLE_CELLS = 2_000_000_000
READ_STEPS = 2**20  # of each series, for a forecast
# A first sale is the item's launch if it comes this far into the table, and chance would not have put it off so long.
LAUNCH_SHARE, LAUNCH_ODDS = 0.25, 1e-10
BRISK_SALE = 5
_LIMIT = f"A series may span {MAX_SERIES_STEPS:,} steps, and a table {MAX_TABLE_CELLS:,} values."


@dataclass(frozen=True)
class Survey:
    timeline: Timeline
    lengths: np.ndarray  # (series,) steps of history
    ends: np.ndarray  # (series,) the first tick that is not history
    steps: np.ndarray  # (row,) counted from before any that are skipped
    skipped: np.ndarray  # (series,) steps before its step 0

    def recent(self) -> Self:
        """Without the steps that lie too far back to matter to a forecast."""
        skipped = (self.lengths - READ_STEPS).clip(0)
        timeline = replace(self.timeline, first=self.timeline.first + skipped)
        return replace(self, timeline=timeline, lengths=self.lengths - skipped, skipped=skipped)


def end_of_record(rows: Rows) -> int:
    """The tick after the table's today: its last target value, or the eve of the plan that follows it."""

    def latest(some: Rows) -> np.ndarray:
        observed = some.ticks[~np.logical_and.reduce([np.isnan(values) for values in some.targets])]
        return observed[[observed.argmax()]] if len(observed) else observed

    end, observed = int(rows.last_ticks.max()), rows.mapped(latest)
    if not len(observed) or observed.max() == end:
        return end + 1
    return int(min(some.ticks[some.ticks > observed.max()].min(initial=end) for _, _, some in rows.pieces()))


def survey_of(rows: Rows, ends: np.ndarray | int | None) -> Survey:
    """`rows` are all before the `ends`, if those are stated, so that nothing later has a say."""
    plain, doubtful = infer_timeline(rows)
    steps = _steps(plain, rows)
    timeline, runs = with_closures(plain, rows, steps), rows.runs
    if timeline is not plain:
        steps = _steps(timeline, rows)
    lengths = runs.lasts(steps) + 1
    for series in doubtful.tolist():
        own, grid = slice(runs.first[series], runs.last[series] + 1), timeline.grids[timeline.grid[series]]
        if not _keeps_to_calendar(steps[own], grid):
            refuse_irregular(rows.ticks[own], grid.frequency, rows.clock, f"{rows.origin}: {rows.name(series)}")
    _refuse_mistyped_dates(rows, steps, runs, rows.ticks, lambda pair: np.searchsorted(runs.last, pair))

    stated, ends = ends is not None, np.full(len(lengths), end_of_record(rows) if ends is None else ends)
    if stated or rows.spec.absent == "zero":
        lengths = np.maximum(lengths, timeline.steps_before(timeline.series, ends))
    if rows.spec.absent == "zero":
        _refuse_lone_times(rows, timeline)
        lead = _quiet_lead(rows, timeline, steps)
        timeline = replace(timeline, first=timeline.first - lead)
        steps = joined(steps[own] + some.runs.spread(lead[part]) for part, own, some in rows.pieces())
        lengths = lengths + lead
    if lengths.max() > MAX_SERIES_STEPS or lengths.sum(dtype=float) * len(rows.columns) > MAX_TABLE_CELLS:
        raise InputError(f"{rows.origin} spans too many steps up to {rows.clock.show(ends.max() - 1)}. {_LIMIT}")
    return Survey(timeline, lengths, ends, steps, np.zeros_like(lengths))


def mention_grids(rows: Rows, timeline: Timeline) -> None:
    frequencies = {grid.frequency: index for index, grid in enumerate(timeline.grids)}
    if len(frequencies) > 1:
        found = [
            f"{rows.name(int((timeline.grid == index).argmax()))} every {frequency.describe(rows.clock.is_steps)}"
            for frequency, index in list(frequencies.items())[:4]
        ]
        notice(f"the series differ in frequency ({'; '.join(found)}), and each keeps its own. --freq sets one for all.")
    calendars = [index for index in np.argsort(-np.bincount(timeline.grid)) if timeline.grids[index].open]
    if calendars and not rows.spec.freq:
        found = [
            f"{names_of(rows.ids, np.flatnonzero(timeline.grid == index))}: {describe_calendar(timeline.grids[index])}"
            for index in calendars[:3]
        ]
        others = f" There are {len(calendars) - 3:,} more calendars." * (len(calendars) > 3)
        notice(
            f"times that never have a row count as closed, and are not forecast. For {'. For '.join(found)}.{others} "
            "--freq declares a plain grid."
        )


def _steps(timeline: Timeline, rows: Rows) -> np.ndarray:
    return joined(_steps_of_piece(timeline.part(part), some) for part, _, some in rows.pieces())


def _steps_of_piece(timeline: Timeline, rows: Rows) -> np.ndarray:
    steps, on_grid = timeline.steps(rows.series, rows.ticks)
    rising = np.diff(steps, prepend=0) > 0
    rising[rows.runs.first] = True
    if not (fitting := on_grid & rising).all():
        row = int(fitting.argmin())
        grid = timeline.grids[timeline.grid[rows.series[row]]]
        every = "business day" if grid.open else grid.frequency.describe(rows.clock.is_steps)
        raise InputError(
            f"{rows.origin}: {rows.name(rows.series[row])} has a row at {rows.clock.show(rows.ticks[row])}, which does "
            f"not fit one row every {every}. --freq declares the data's own frequency; --resample aggregates."
        )
    return steps


def _keeps_to_calendar(steps: np.ndarray, grid: Grid) -> bool:
    """Whether closed times explain uneven gaps. A time of the week that has just one row is a mistake instead."""
    return bool(grid.open) and len(steps) > 0.75 * steps[-1] and 1 not in np.bincount(steps % len(grid.open))


def _quiet_lead(rows: Rows, timeline: Timeline, steps: np.ndarray) -> np.ndarray:
    """Steps before each first sale that are zeros too: all since the table began, unless the item came later."""

    def selling(some: Rows) -> np.ndarray:
        size = np.fmax.reduce(np.abs(some.targets), axis=0)
        sold, runs = size > 0, some.runs
        return np.column_stack([runs.count(sold), runs.count(size >= BRISK_SALE), sold[runs.first]])

    lead = -timeline.steps_before(timeline.series, int(rows.first_ticks.min())).clip(max=0)
    (sales, large_sales, sold_at_once), life = rows.mapped(selling).T, rows.runs.lasts(steps) + 1
    gammaln = scipy.special.gammaln
    # The chance that so many sales, spread at random, would all come after the lead.
    chance = gammaln(life + 1) - gammaln(life - sales + 1) - gammaln(lead + life + 1) + gammaln(lead + life - sales + 1)
    brisk = (life > 1) & (large_sales == life) & (lead > life)
    launched = brisk | ((chance < np.log(LAUNCH_ODDS)) & (lead > LAUNCH_SHARE * (lead + life)))
    # A first row that is zero or empty says by itself when the series began.
    return np.where(launched | (sold_at_once == 0), 0, lead)


def _refuse_lone_times(rows: Rows, timeline: Timeline) -> None:
    """One mistyped date would stretch every series with zeros."""

    def owners(pair: np.ndarray) -> np.ndarray:
        return rows.mapped(lambda some: some.runs.reduce(np.maximum, some.ticks[:, None] == ticks[pair])).argmax(axis=0)

    ticks = rows.distinct_ticks()
    steps = timeline.grids[0].before(ticks)
    _refuse_mistyped_dates(rows, steps - steps[0], Runs(np.array([len(ticks)])), ticks, owners)


def _refuse_mistyped_dates(
    rows: Rows, steps: np.ndarray, runs: Runs, ticks: np.ndarray, owners: Callable[[np.ndarray], np.ndarray]
) -> None:
    """`owners` tells the series that some of the `ticks` belong to."""
    spans = runs.lasts(steps).astype(float)
    too_large = spans.max() > MAX_SERIES_STEPS or spans.sum() * len(rows.columns) > MAX_TABLE_CELLS
    if not too_large and (spans - runs.counts).max() < 1000:
        return
    widest = runs.mapped(lambda runs, steps: runs.reduce(np.maximum, runs.gaps(steps)), steps)
    # A few rows, ten times further from the rest than the rest is long, are a mistyped date and not a pause.
    lonely = (widest > 1000) & (widest > 10 * (spans - widest)) & (runs.counts >= 10)
    for run in [spans.argmax()] if too_large else np.flatnonzero(lonely):
        before = int(np.diff(steps[runs.first[run] : runs.last[run] + 1]).argmax())
        if too_large or min(before + 1, runs.counts[run] - before - 1) <= 3:
            pair = runs.first[run] + before + np.arange(2)
            start, end = map(rows.clock.show, ticks[pair])
            raise InputError(
                f"{rows.origin} jumps {widest[run]:,} steps in {names_of(rows.ids, np.unique(owners(pair)))}, from "
                f"{start} to {end}. Correct the mistyped time, or remove its row. {_LIMIT if too_large else ''}".strip()
            )
