"""A long table laid out on regular grids."""

import datetime
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from chronoforge.config.tables import TableSpec
from chronoforge.data.panel import Column, Panel, Role, Runs, roles_of
from chronoforge.data.tables.dates import Times, as_times
from chronoforge.data.tables.files import Cells, TableInput, read_cells
from chronoforge.data.tables.frequency import infer_timeline
from chronoforge.data.tables.rows import first_conflict, read_keys, read_values, sort_rows, without_empty_rows
from chronoforge.data.tables.timeline import DAY, Clock, Frequency, Timeline
from chronoforge.errors import InputError, listing, notice

MAX_SERIES_STEPS = 100_000_000
MAX_TABLE_CELLS = 2_000_000_000
_OPTIONS: dict[Role, str] = {"target": "--target (a source's `targets`)", "known": "--known", "past": "--past"}


@dataclass(frozen=True)
class Table:
    origin: str  # its name in messages
    spec: TableSpec  # with the id columns settled
    ids: pd.DataFrame  # one row for each series, sorted
    panel: Panel
    timeline: Timeline
    families: np.ndarray  # (series,) equal where the `group_by` values are
    categories: dict[str, list[str]]
    times: Times  # how the time column was written

    def name(self, series: int) -> str:
        return _name(self.ids, series)

    def names(self, series: Sequence[int] | np.ndarray) -> str:
        if self.ids.columns.empty:
            return "the series"
        shown = listing([_label(self.ids, index) for index in series[:5]])
        return f"series {shown}" + (f" and {len(series) - 5:,} more" if len(series) > 5 else "")

    def show(self, series: int, step: int) -> str:
        return self.timeline.clock.show(self.timeline.ticks(np.array([series]), np.array([step]))[0])


def wanted_columns(spec: TableSpec) -> list[str]:
    ids = ["id"] if spec.id is None else spec.id
    return list(dict.fromkeys([*ids, spec.time, *spec.target_names, *spec.known, *spec.past, *spec.group_by]))


def read_table(data: TableInput, spec: TableSpec) -> Table:
    return lay_out(read_cells(data, wanted_columns(spec)), spec)


def lay_out(cells: Cells, spec: TableSpec) -> Table:
    if spec.id is None:
        has_id = "id" in cells.columns.column_names and "id" not in (spec.time, *spec.target_names)
        spec = spec.but(id=["id"] if has_id else [])
    cells, origin = without_empty_rows(cells, spec.time), cells.origin
    roles = roles_of(spec)
    times = as_times(cells.columns[spec.time], f"{origin}: column {spec.time!r}", spec.date_format)
    ids = read_keys(cells, spec.id or [], "--id (a source's `id`)")
    values = {name: read_values(cells, name, spec, f"Check {_OPTIONS[role]}.") for name, role in roles.items()}
    name = partial(_name, ids.values)

    clock, distinct_ticks = _choose_clock(times, ids.codes)
    order, repeats = sort_rows(ids.codes, np.unique(distinct_ticks, return_inverse=True)[1][times.codes])
    if (row := first_conflict([column.numbers for column in values.values()], order, repeats)) is not None:
        raise InputError(
            f"{origin}: {name(ids.codes[row])} has different rows for {clock.show(distinct_ticks[times.codes[row]])}. "
            "Keep one or add them up. If they are separate series, name the columns that tell them apart with --id; "
            "if the clocks went back, write the times with their UTC offset."
        )
    if repeats.size:
        notice(f"{origin} repeats {repeats.size:,} row(s) exactly; each counts once.")
        order = np.delete(order, repeats)

    series, ticks = ids.codes[order], distinct_ticks[times.codes[order]]
    runs = Runs(np.bincount(series))
    timeline = infer_timeline(ticks, runs, clock, spec, name, origin)
    steps, on_grid = timeline.steps(series, ticks)
    on_grid[1:] &= (np.diff(steps) > 0) | (np.diff(series) > 0)
    if not on_grid.all():
        row = int(on_grid.argmin())
        every = Frequency(timeline.unit[series[row]], timeline.step[series[row]]).describe(clock.is_steps)
        raise InputError(
            f"{origin}: {name(series[row])} has a row at {clock.show(ticks[row])}, which does not fit one row every "
            f"{every}. --freq declares the data's own frequency; --resample aggregates."
        )

    columns = [Column(name, role, values[name].categories is not None) for name, role in roles.items()]
    lengths = steps[runs.last] + 1
    _refuse_wild_spans(steps, runs, len(columns), lambda row: (name(series[row]), clock.show(ticks[row])), origin)
    families = _families(cells, spec, order, runs)
    panel = blank_panel(columns, lengths, timeline, families)
    categories = {name: column.categories for name, column in values.items() if column.categories is not None}
    table = Table(origin, spec, ids.values, panel, timeline, families, categories, times)

    address, stride = panel.address(series, 0, steps), lengths[series]
    for column in columns:
        numbers = values.pop(column.name).numbers[order]
        if column.role == "target" and (lengths > runs.counts).any():
            _settle_absent_rows(table, column, numbers, runs)
        panel.values[address] = numbers
        address += stride
    return table


def blank_panel(columns: list[Column], lengths: np.ndarray, timeline: Timeline, families: np.ndarray) -> Panel:
    starts, clocks = timeline.shared_clock()
    clusters = np.unique(np.column_stack([clocks, families]), axis=0, return_inverse=True)[1].ravel()
    return Panel(columns, np.full(lengths.sum() * len(columns), np.nan), lengths, starts, clusters)


def _label(ids: pd.DataFrame, series: int) -> str:
    return "/".join(str(ids[column].iloc[series]) for column in ids)


def _name(ids: pd.DataFrame, series: int) -> str:
    return "the series" if ids.columns.empty else f"series {_label(ids, series)!r}"


def _choose_clock(times: Times, series: np.ndarray) -> tuple[Clock, np.ndarray]:
    """Hourly data is regular in UTC across a clock change, but local midnights are regular on the wall clock."""
    if times.utc is None:
        return Clock(times.is_steps), times.wall
    order = np.lexsort((times.utc[times.codes], series))
    runs = Runs(np.bincount(series))
    wall_gaps, utc_gaps = (runs.gaps(ticks[times.codes[order]]) for ticks in (times.wall, times.utc))
    wall_step, utc_step = np.gcd.reduce(wall_gaps), np.gcd.reduce(utc_gaps)
    if (wall_step > utc_step or wall_step == utc_step >= DAY) and ((wall_gaps > 0) == (utc_gaps > 0)).all():
        return Clock(zone=times.zone or (None if (times.wall != times.utc).any() else datetime.UTC)), times.wall
    return Clock(in_utc=True, zone=times.zone), times.utc


def _families(cells: Cells, spec: TableSpec, order: np.ndarray, runs: Runs) -> np.ndarray:
    """Each series' `group_by` values, as one number."""
    if not spec.group_by:
        return np.zeros(len(runs.counts), np.int64)
    codes = read_keys(cells, spec.group_by, "--group-by (a source's `group_by`)").codes[order]
    if runs.gaps(codes).any():
        raise InputError(f"{cells.origin}: {listing(spec.group_by)} changes within a series, so it cannot group them.")
    return codes[runs.first]


def _refuse_wild_spans(
    steps: np.ndarray, runs: Runs, columns: int, describe: Callable[[int], tuple[str, str]], origin: str
) -> None:
    gaps, spans = runs.gaps(steps), steps[runs.last].astype(float)
    widest = runs.reduce(np.maximum, gaps)
    # A few rows, ten times further from the rest than the rest is long, are a mistyped date and not a pause.
    lonely = (widest > 1000) & (widest > 10 * (spans - widest)) & (runs.counts >= 10)
    too_large = spans.max() > MAX_SERIES_STEPS or spans.sum() * columns > MAX_TABLE_CELLS
    for series in [spans.argmax()] if too_large else np.flatnonzero(lonely):
        before = int(gaps[runs.first[series] : runs.last[series] + 1].argmax())
        if too_large or min(before + 1, runs.counts[series] - before - 1) <= 3:
            (name, start), (_, end) = (describe(runs.first[series] + before + ahead) for ahead in (0, 1))
            limit = f" A series may span {MAX_SERIES_STEPS:,} steps, and a table {MAX_TABLE_CELLS:,} values."
            raise InputError(
                f"{origin}: {name} jumps {widest[series]:,} steps, from {start} to {end}. "
                f"Correct the mistyped time, or remove its row.{limit if too_large else ''}"
            )


def _settle_absent_rows(table: Table, column: Column, numbers: np.ndarray, runs: Runs) -> None:
    panel = table.panel
    if table.spec.absent == "zero":
        series, steps = Runs(panel.lengths).rows()
        panel.values[panel.address(series, panel.columns.index(column), steps)] = 0.0
    elif table.spec.absent is None:
        absent = panel.lengths - runs.counts
        share, least = absent / panel.lengths, runs.reduce(np.fmin, np.abs(numbers))
        whole = runs.count(np.abs(numbers - np.round(numbers)) > 0) == 0
        # Where sales of one or two occur, even a few gaps are likelier zeros than lost data.
        suspect = whole & (least > 0) & (absent >= 3) & ((share >= 0.25) | ((share >= 0.05) & (least <= 2)))
        if suspect.any():
            raise InputError(
                f"{table.origin}: {column.name!r} of {table.names(np.flatnonzero(suspect))} is a count with many "
                "absent rows and no zero, as when an export leaves out the days without a sale. Say what an absent "
                "row means with --absent zero or --absent missing (a source's `absent`)."
            )
