"""A table's rows, parsed and sorted: which series, what time, what values. They lie on no grid yet."""

import datetime
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from chronoforge.config.tables import TableSpec
from chronoforge.data.panel import Column, Role, Runs, roles_of
from chronoforge.data.tables.opening.cells import Cells
from chronoforge.data.tables.parsing.dates import Times, end_of, read_times
from chronoforge.data.tables.parsing.keys import Keys, mention_lookalikes, name_of, read_keys, static_keys
from chronoforge.data.tables.parsing.numbers import labelled, read_values
from chronoforge.data.tables.parsing.repeats import (
    added_up,
    first_conflict,
    sort_rows,
    stops_in_mid_day,
    too_many_copies,
)
from chronoforge.data.tables.parsing.shapes import settled
from chronoforge.data.tables.steps.grid import DAY, FIXED, HOUR, WEEK, parse_frequency
from chronoforge.data.tables.steps.timeline import Clock
from chronoforge.errors import InputError, notice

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
        return self.runs.spread(np.arange(len(self.ids)))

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
        return self.only(self.ticks < (ends if np.isscalar(ends) else self.runs.spread(np.asarray(ends))))

    def frame(self) -> pd.DataFrame:
        """A clean table of these rows. Its time is one column, and its families are numbers."""
        columns = dict.fromkeys(self.spec.group_by, self.families[self.series])
        columns |= {str(name): labels.array.take(self.series) for name, labels in self.ids.items()}
        columns[self.spec.time_names[0]] = self.clock.stamps(self.ticks)
        for column, values in zip(self.columns, self.values, strict=True):
            columns[column.name] = labelled(values, self.categories.get(column.name))
        return pd.DataFrame(columns)

    def only(self, kept: np.ndarray) -> Self:
        if kept.all():
            return self
        counts = self.runs.count(kept)
        left = counts > 0
        return replace(
            self,
            ids=self.ids[left].reset_index(drop=True),
            numbers=self.numbers[left],
            families=self.families[left],
            runs=Runs(counts[left]),
            ticks=self.ticks[kept],
            values=[values[kept] for values in self.values],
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

    step = _bin_of(spec) if spec.order_lines and not times.is_steps else None
    clock, ticks = _choose_clock(times, ids.codes, step)
    as_of = None if spec.until is None else end_of(spec, times, clock)
    if step and (ticks % step).any():
        ticks, as_of = _gathered(ticks, times.codes[~np.isnan(values[0])], step, as_of, clock, cells.origin)
    else:
        step = None
    order, repeats = sort_rows(ids.codes, np.unique(ticks, return_inverse=True)[1][times.codes])
    if repeats.size and spec.repeats == "sum":
        values, order = added_up(values, columns, order, repeats)
    else:
        if repeats.size:
            _check_copies(cells.origin, spec, ids, values, order, repeats, clock, ticks[times.codes])
            order = np.delete(order, repeats)
        values = [values.pop(0)[order] for _ in columns]

    families = np.zeros(len(ids.values), np.int64)
    if spec.group_by:
        option = "--group-by (a source's `group_by`)"
        families = static_keys(cells, spec.group_by, spec.id or [], ids.codes, option).codes
    runs = Runs(np.bincount(ids.codes[order] if repeats.size else ids.codes))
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
        runs=runs,
        ticks=ticks[times.codes[order]],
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
    if as_of is None and step == DAY and len(sales) and stops_in_mid_day(ticks[sales]):
        as_of = int(ticks[sales].max())
        notice(f"{origin} stops at {clock.show(as_of)}, earlier in the day than usual, so that day counts as future.")
    return ticks // step * step, None if as_of is None else (as_of + step // 1440) // step * step


def _choose_clock(times: Times, series: np.ndarray, step: int | None) -> tuple[Clock, np.ndarray]:
    """Hourly data is regular in UTC across a clock change, but midnights and opening hours follow the wall clock."""
    if times.utc is None:
        return Clock(times.is_steps), times.wall
    order = np.lexsort((times.utc[times.codes], series))
    runs = Runs(np.bincount(series))
    wall_gaps, utc_gaps = (runs.gaps(ticks[times.codes[order]]) for ticks in (times.wall, times.utc))
    wall_step, utc_step = np.gcd.reduce(wall_gaps), np.gcd.reduce(utc_gaps)
    # Clocks change early on a Sunday, which is then no step of a shop that is closed.
    at_change = ((times.wall - 3 * DAY - HOUR) % WEEK < 3 * HOUR).any()
    closes = utc_step <= HOUR and np.ptp(times.wall) > WEEK and not at_change
    regular = wall_step > utc_step or (wall_step == utc_step and (utc_step >= DAY or closes))
    if step == DAY or (regular and ((wall_gaps > 0) == (utc_gaps > 0)).all()):
        return Clock(zone=times.zone or (None if (times.wall != times.utc).any() else datetime.UTC)), times.wall
    return Clock(in_utc=True, zone=times.zone), times.utc


def _check_copies(
    origin: str,
    spec: TableSpec,
    ids: Keys,
    values: list[np.ndarray],
    order: np.ndarray,
    repeats: np.ndarray,
    clock: Clock,
    ticks: np.ndarray,
) -> None:
    if (row := first_conflict(values, order, repeats)) is not None:
        raise InputError(
            f"{origin}: {name_of(ids.values, ids.codes[row])} has different rows for {clock.show(ticks[row])}. Keep "
            "one, or add them up with --repeats sum (a source's `repeats`). If they are separate series, name the "
            "columns that tell them apart with --id; if the clocks went back, write the times with their UTC offset."
        )
    if spec.repeats is None:
        row = order[repeats[0]]
        if too_many_copies(ids.codes, ids.codes[order[repeats]]):
            raise InputError(
                f"{origin} repeats {repeats.size:,} rows exactly, first for {name_of(ids.values, ids.codes[row])} at "
                f"{clock.show(ticks[row])}. If each is a sale, give --repeats sum; if they are copies, --repeats once "
                "(a source's `repeats`)."
            )
        notice(f"{origin} repeats {repeats.size:,} row(s) exactly; each counts once. --repeats sum adds them up.")
