"""A table's rows, parsed and sorted: which series, what time, what values. They lie on no grid yet."""

import datetime
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from chronoforge.config.tables import TableSpec
from chronoforge.data.panel import Column, Role, Runs, roles_of
from chronoforge.data.pieces import joined, joined_each, mapped, tallied
from chronoforge.data.tables.opening.cells import Cells
from chronoforge.data.tables.parsing.dates import Times, end_of, read_times
from chronoforge.data.tables.parsing.keys import mention_lookalikes, name_of, read_keys, static_keys
from chronoforge.data.tables.parsing.numbers import labelled, read_values
from chronoforge.data.tables.parsing.repeats import stops_in_mid_day
from chronoforge.data.tables.parsing.shapes import settled
from chronoforge.data.tables.parsing.sorting import Lines, by_piece
from chronoforge.data.tables.steps.grid import DAY, FIXED, HOUR, WEEK, parse_frequency
from chronoforge.data.tables.steps.timeline import Clock
from chronoforge.errors import notice

_OPTIONS: dict[Role, str] = {"target": "--target (a source's `targets`)", "known": "--known", "past": "--past"}


@dataclass(frozen=True)
class Rows:
    """One row for each series and time, series after series."""

    origin: str  # the table's name in messages
    spec: TableSpec  # with the id columns and `absent` settled
    columns: list[Column]
    categories: dict[str, list[str]]
    clock: Clock
    times: Times  # how the time column was written
    ids: pd.DataFrame  # one row for each series, sorted
    numbers: np.ndarray  # (series,) its place among all series that were read
    families: np.ndarray  # (series,) equal where the `group_by` values are
    runs: Runs
    ticks: np.ndarray
    values: list[np.ndarray]  # for each column
    as_of: int | None  # the first tick that is not history, if that is stated
    bin: int | None  # the step that order lines were gathered to, if they came at any times

    @cached_property
    def series(self) -> np.ndarray:
        """(row,) in memory, and so for a piece."""
        return self.runs.spread(np.arange(len(self.ids)))

    @cached_property
    def first_ticks(self) -> np.ndarray:
        return self.runs.firsts(self.ticks)

    @cached_property
    def last_ticks(self) -> np.ndarray:
        return self.runs.lasts(self.ticks)

    def pieces(self) -> Iterator[tuple[slice, slice, Self]]:
        """Some whole series at a time: which those are, which rows they have, and a view of them."""
        for part, rows in self.runs.pieces():
            if part == slice(0, len(self.ids)):
                yield part, rows, self
                continue
            by_series = {name: getattr(self, name)[part] for name in ("ids", "numbers", "families")}
            runs, values = Runs(self.runs.counts[part]), [numbers[rows] for numbers in self.values]
            yield part, rows, replace(self, **by_series, runs=runs, ticks=self.ticks[rows], values=values)

    def mapped(self, function: Callable[[Self], np.ndarray]) -> np.ndarray:
        return joined(function(piece) for _, _, piece in self.pieces())

    def distinct_ticks(self) -> np.ndarray:
        """Sorted."""
        return np.unique(mapped(pd.unique, self.ticks))

    @property
    def targets(self) -> list[np.ndarray]:
        return self.values[: len(self.spec.target_names)]

    def name(self, series: int) -> str:
        return name_of(self.ids, series)

    def circles(self) -> list[np.ndarray]:
        """Ways in which series may have something in common, widest first: the table, an id column, a family."""
        parts = [pd.factorize(column)[0] for _, column in self.ids.items()] if self.ids.shape[1] > 1 else []
        parts += [self.families] * bool(self.spec.group_by)
        return sorted([np.zeros(len(self.ids), np.int64), *parts], key=np.max)

    def before(self, ends: np.ndarray | int) -> Self:
        """Only the rows before each series' end, and only the series that have one."""
        each = np.broadcast_to(ends, len(self.ids))
        if (self.last_ticks < each).all():
            return self
        return self.only(joined(piece.ticks < piece.runs.spread(each[part]) for part, _, piece in self.pieces()))

    def frame(self) -> pd.DataFrame:
        """A clean table of these rows. Its time is one column, and its families are numbers."""
        columns = dict.fromkeys(self.spec.group_by, self.families[self.series])
        columns |= {str(name): labels.array.take(self.series) for name, labels in self.ids.items()}
        columns[self.spec.time_names[0]] = self.clock.stamps(self.ticks)
        for column, values in zip(self.columns, self.values, strict=True):
            columns[column.name] = labelled(values, self.categories.get(column.name))
        return pd.DataFrame(columns)

    def only(self, kept: np.ndarray) -> Self:
        counts = self.runs.mapped(Runs.count, kept)
        left = counts > 0
        return replace(
            self,
            ids=self.ids[left].reset_index(drop=True),
            numbers=self.numbers[left],
            families=self.families[left],
            runs=Runs(counts[left]),
            ticks=mapped(np.compress, kept, self.ticks),
            values=[mapped(np.compress, kept, values) for values in self.values],
        )


def read_rows(cells: Cells, spec: TableSpec) -> Rows:
    spec = settled(spec, cells)
    if spec.order_lines and spec.absent is None:
        spec = spec.but(absent="zero")
    cells, roles = cells.without_empty_rows(spec.time_names[0]), roles_of(spec)
    times = read_times(cells, spec)
    ids = read_keys(cells, spec.id or [], "--id (a source's `id`)")
    mention_lookalikes(ids, cells.origin)
    parsed = {name: read_values(cells, name, spec, f"Check {_OPTIONS[role]}.") for name, role in roles.items()}
    categories = {name: column.categories for name, column in parsed.items() if column.categories is not None}
    columns = [Column(name, role, name in categories) for name, role in roles.items()]
    values = [parsed.pop(name).numbers for name in roles]

    families = np.zeros(len(ids.values), np.int64)
    if spec.group_by:
        option = "--group-by (a source's `group_by`)"
        families = static_keys(cells, spec.group_by, spec.id or [], ids.codes, option).codes
    runs = Runs(tallied(ids.codes, len(ids.values)))
    series, moments, *values = by_piece(ids.codes, runs, [times.codes, *values])
    times, ids = replace(times, codes=moments), replace(ids, codes=series)

    step = _bin_of(spec) if spec.order_lines and not times.is_steps else None
    clock, ticks = _choose_clock(times, series, runs, step)
    as_of = None if spec.until is None else end_of(spec, times, clock)
    if step and (ticks % step).any():
        sales = tallied(times.codes, len(ticks), mapped(np.isfinite, values[0]))
        ticks, as_of = _gathered(ticks, sales, step, as_of, clock, cells.origin)
    else:
        step = None
    lines = Lines(cells.origin, spec, ids, runs, times.codes, ticks, clock)
    counts, ticks, *values = joined_each(lines.settled(columns, values))
    return Rows(
        origin=cells.origin,
        spec=spec,
        columns=columns,
        categories=categories,
        clock=clock,
        times=replace(times, codes=np.zeros(0, np.int64)),
        ids=ids.values,
        numbers=np.arange(len(ids.values)),
        families=families,
        runs=Runs(counts),
        ticks=ticks,
        values=values,
        as_of=as_of,
        bin=step,
    )


def _bin_of(spec: TableSpec) -> int | None:
    """Order lines are first added up to the declared frequency, to days, or to the periods if those are shorter."""
    period = parse_frequency(spec.freq or str(spec.resample))
    return period.step if period and period.unit == FIXED and period.step < DAY else DAY


def _gathered(
    ticks: np.ndarray, sales: np.ndarray, step: int, as_of: int | None, clock: Clock, origin: str
) -> tuple[np.ndarray, int | None]:
    """Each time's bin, and the start of a last bin that is not over. 23:59 counts as the end of its day."""
    if as_of is None and step == DAY and (sold := sales > 0).any() and stops_in_mid_day(ticks[sold], sales[sold]):
        as_of = int(ticks[sold].max())
        notice(f"{origin} stops at {clock.show(as_of)}, earlier in the day than usual, so that day counts as future.")
    return ticks // step * step, None if as_of is None else (as_of + step // 1440) // step * step


def _choose_clock(times: Times, series: np.ndarray, runs: Runs, step: int | None) -> tuple[Clock, np.ndarray]:
    """Hourly data is regular in UTC across a clock change, but midnights and opening hours follow the wall clock."""
    if times.utc is None:
        return Clock(times.is_steps), times.wall
    wall_step, utc_step, alike = 0, 0, True
    for part, rows in runs.pieces():
        codes = times.codes[rows][np.lexsort((times.utc[times.codes[rows]], series[rows]))]
        wall_gaps, utc_gaps = (Runs(runs.counts[part]).gaps(ticks[codes]) for ticks in (times.wall, times.utc))
        wall_step, utc_step = np.gcd.reduce(wall_gaps, initial=wall_step), np.gcd.reduce(utc_gaps, initial=utc_step)
        alike &= ((wall_gaps > 0) == (utc_gaps > 0)).all()
    # Clocks change early on a Sunday, which is then no step of a shop that is closed.
    at_change = ((times.wall - 3 * DAY - HOUR) % WEEK < 3 * HOUR).any()
    closes = utc_step <= HOUR and np.ptp(times.wall) > WEEK and not at_change
    regular = wall_step > utc_step or (wall_step == utc_step and (utc_step >= DAY or closes))
    if step == DAY or (regular and alike):
        return Clock(zone=times.zone or (None if (times.wall != times.utc).any() else datetime.UTC)), times.wall
    return Clock(in_utc=True, zone=times.zone), times.utc
