"""The future of known covariates: from a second table, or from the last rows of the first."""

from dataclasses import replace

import numpy as np
import pandas as pd

from chronoforge.data.panel import Column, Panel, Runs
from chronoforge.data.tables.dates import Times, as_times
from chronoforge.data.tables.files import Cells, TableInput, read_cells
from chronoforge.data.tables.rows import first_conflict, read_keys, read_values, sort_rows, without_empty_rows
from chronoforge.data.tables.table import Table
from chronoforge.errors import InputError


def origins_before_last_rows(table: Table, horizon: int) -> np.ndarray:
    """Where forecasts start if each series' last `horizon` steps are its future."""
    panel, origins = table.panel, table.panel.lengths - horizon
    targets = panel.cut(np.arange(len(origins)), origins, 0, horizon, panel.with_role("target"))
    unfit = ~np.isnan(targets).all(axis=(1, 2)) | (origins < 0)
    if unfit.any():
        raise InputError(
            f"{table.origin}: the future of the known columns ({', '.join(table.spec.known)}) is missing for "
            f"{table.names(np.flatnonzero(unfit))}. Give it with --future FILE, or end each series with "
            f"{horizon} rows whose targets are empty. To forecast without them, pass --known ''."
        )
    return origins


def with_future(table: Table, future: TableInput, needed: np.ndarray) -> Table:
    """Lengthen each series by its `needed` steps, filled from `future`, whose other rows are ignored."""
    spec, panel = table.spec, table.panel
    cells = read_cells(future, [*(spec.id or []), spec.time, *spec.known], "the future table")
    cells = without_empty_rows(cells, spec.time)
    known = [(index, panel.columns[index]) for index in panel.with_role("known")]
    categories = dict(table.categories)
    values = [_future_values(cells, column, table, categories) for _, column in known]

    times = as_times(cells.columns[spec.time], f"{cells.origin}: column {spec.time!r}", spec.date_format, table.times)
    rows, series = _match_series(cells, table)
    steps, on_grid = table.timeline.steps(series, _ticks(times, table, cells.origin)[times.codes[rows]])
    ahead = steps - panel.lengths[series]
    wanted = on_grid & (ahead >= 0) & (ahead < needed[series])
    rows, series, steps, ahead = rows[wanted], series[wanted], steps[wanted], ahead[wanted]

    order, repeats = sort_rows(series, ahead)
    if (row := first_conflict([numbers[rows] for numbers in values], order, repeats)) is not None:
        when = table.show(series[row], steps[row])
        raise InputError(f"{cells.origin}: {table.name(series[row])} has different rows for {when}. Keep one.")
    given = np.bincount(np.delete(series[order], repeats), minlength=len(needed))
    if (given < needed).any():
        short = int((given < needed).argmax())
        first, last = (table.show(short, panel.lengths[short] + step) for step in (0, needed[short] - 1))
        raise InputError(
            f"{cells.origin}: for {table.name(short)}, {given[short]} future rows were given and {needed[short]} are "
            f"needed, from {first} to {last}. Add the rest, or shorten --horizon."
        )

    longer = _lengthened(panel, needed)
    for (index, _), numbers in zip(known, values, strict=True):
        longer.values[longer.address(series, index, steps)] = numbers[rows]
    return replace(table, panel=longer, categories=categories)


def _future_values(cells: Cells, column: Column, table: Table, categories: dict[str, list[str]]) -> np.ndarray:
    """Labels that the history lacks are added to `categories`."""
    remedy = "It needs every known column under the name that the history has."
    numbers, labels = read_values(cells, column.name, table.spec, remedy, column.categorical)
    if labels is None:
        return numbers
    if not column.categorical:
        raise InputError(f"{cells.origin}: column {column.name!r} holds {labels[-1]!r}, but its history is numbers.")
    categories[column.name] = list(dict.fromkeys([*categories[column.name], *labels]))
    return pd.Index(categories[column.name]).get_indexer(labels)[numbers.astype(np.int64)].astype(np.float64)


def _match_series(cells: Cells, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The rows that belong to a series of the history, and that series."""
    if table.ids.columns.empty:
        return np.arange(cells.columns.num_rows), np.zeros(cells.columns.num_rows, np.int64)
    keys = read_keys(cells, list(table.ids.columns), "that it has the id columns of the history")
    # As text, since one file may be CSV and the other Parquet.
    ours, theirs = (pd.MultiIndex.from_frame(ids.convert_dtypes().astype(str)) for ids in (table.ids, keys.values))
    series = ours.get_indexer(theirs)[keys.codes]
    return np.flatnonzero(series >= 0), series[series >= 0]


def _ticks(times: Times, table: Table, origin: str) -> np.ndarray:
    clock = table.timeline.clock
    if times.is_steps != clock.is_steps or (clock.in_utc and times.utc is None):
        like = "step numbers" if clock.is_steps else "times with a UTC offset" if clock.in_utc else "dates"
        raise InputError(f"{origin}: column {table.spec.time!r} must hold {like}, as the history does.")
    if times.utc is None or not (clock.in_utc or clock.zone):
        return times.wall
    return times.utc if clock.in_utc else replace(clock, in_utc=True).wall(times.utc)


def _lengthened(panel: Panel, extra: np.ndarray) -> Panel:
    count = len(panel.columns)
    longer = replace(
        panel, lengths=panel.lengths + extra, values=np.full((panel.lengths + extra).sum() * count, np.nan)
    )
    stretches = Runs(np.column_stack([panel.lengths, extra]).repeat(count, axis=0).ravel())
    longer.values[stretches.spread(np.tile([True, False], count * len(extra)))] = panel.values
    return longer
