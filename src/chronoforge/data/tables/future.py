"""A plan: the future of the known covariates, from a second table."""

from dataclasses import replace

import numpy as np
import pandas as pd

from chronoforge.data.panel import Column, Runs
from chronoforge.data.tables.opening.cells import Cells, plain
from chronoforge.data.tables.opening.files import TableInput, read_cells
from chronoforge.data.tables.parsing.dates import Times, read_times
from chronoforge.data.tables.parsing.keys import names_of, read_keys
from chronoforge.data.tables.parsing.numbers import read_values
from chronoforge.data.tables.parsing.repeats import first_conflict, sort_rows
from chronoforge.data.tables.table import Table
from chronoforge.errors import InputError, listing, notice


def with_plan(
    table: Table, origins: np.ndarray, future: TableInput | Cells, like: Times
) -> tuple[Table, np.ndarray, str]:
    """Fill the steps from each origin on. Also gives how many were found for each series, and the plan's name."""
    spec, panel = table.spec, table.panel
    cells = read_cells(future, [*table.ids.columns, *spec.time_names, *spec.known], "the future table")
    cells = cells.without_empty_rows(spec.time_names[0])
    known, categories = panel.with_role("known"), dict(table.categories)
    values = [_future_values(cells, panel.columns[index], table, categories) for index in known]
    times = read_times(cells, spec, like)
    ticks = _ticks(times, table, cells.origin)[times.codes]

    rows, series = _match_series(cells, table, ticks, origins, not isinstance(future, Cells))
    steps, on_grid = table.timeline.steps(series, ticks[rows])
    wanted = on_grid & (steps >= origins[series]) & (steps < panel.lengths[series])
    rows, series, steps = rows[wanted], series[wanted], steps[wanted]
    order, repeats = sort_rows(series, steps)
    if (row := first_conflict([numbers[rows] for numbers in values], order, repeats)) is not None:
        lacking = [name for name in table.ids.columns if name not in cells]
        remedy = f"Keep one, or add the id column {lacking[0]!r}." if lacking else "Keep one."
        when = table.show(series[row], steps[row])
        raise InputError(f"{cells.origin}: {table.name(series[row])} has different rows for {when}. {remedy}")
    for index, numbers in zip(known, values, strict=True):
        panel.values[panel.address(series, index, steps)] = numbers[rows]
    found = np.bincount(np.delete(series[order], repeats), minlength=len(origins))
    return replace(table, categories=categories), found, cells.origin


def _future_values(cells: Cells, column: Column, table: Table, categories: dict[str, list[str]]) -> np.ndarray:
    """Labels that the history lacks are added to `categories`."""
    remedy = "It needs every known column under the name that the history has."
    numbers, labels = read_values(cells, column.name, table.spec, remedy, column.categorical)
    if labels is None:
        return numbers
    if not column.categorical:
        raise InputError(f"{cells.where(column.name)} holds {labels[-1]!r}, but its history is numbers.")
    codes = {plain(label): code for code, label in enumerate(categories[column.name])}
    categories[column.name] = [*categories[column.name], *(label for label in labels if plain(label) not in codes)]
    return np.array([codes.setdefault(plain(label), len(codes)) for label in labels], float)[numbers.astype(np.int64)]


def _match_series(
    cells: Cells, table: Table, ticks: np.ndarray, origins: np.ndarray, mention: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a row and a series that it holds for. Where an id column is left out, it holds for all of its values."""
    names = [name for name in table.ids.columns if name in cells]
    keys, ours = read_keys(cells, names, "that it has the id columns of the history"), np.zeros(len(origins), np.int64)
    if lacking := [name for name in table.ids.columns if name not in cells and table.ids[name].nunique() > 1]:
        notice(f"{cells.origin} has no column {listing(lacking)}, so its rows hold for all values of that.")
    if names:
        # As text, since one file may be CSV and the other Parquet.
        planned, series = (
            pd.MultiIndex.from_frame(ids[names].convert_dtypes().astype(str)) for ids in (keys.values, table.ids)
        )
        ours = planned.get_indexer(series)
        if mention and (ours >= 0).any() and len(new := np.setdiff1d(np.arange(len(planned)), ours)):
            notice(f"{names_of(keys.values, new)} of {cells.origin} has no history, and so gets no forecast.")

    # A plan that covers years is shared out only where it meets a horizon.
    everyone = table.timeline.series
    start, stop = table.timeline.earliest(everyone, origins), table.timeline.earliest(everyone, table.panel.lengths)
    times, rank = np.unique(ticks, return_inverse=True)
    order = np.argsort(places := keys.codes * len(times) + rank, kind="stable")
    first, last = (
        np.searchsorted(places[order], ours * len(times) + np.searchsorted(times, edge)) for edge in (start, stop)
    )
    owner, within = Runs(np.where(ours >= 0, last - first, 0)).rows()
    return order[first[owner] + within], owner


def _ticks(times: Times, table: Table, origin: str) -> np.ndarray:
    clock = table.timeline.clock
    if times.is_steps != clock.is_steps or (clock.in_utc and times.utc is None):
        like = "step numbers" if clock.is_steps else "times with a UTC offset" if clock.in_utc else "dates"
        raise InputError(f"{origin}: column {table.spec.time_names[0]!r} must hold {like}, as the history does.")
    if times.utc is None or not (clock.in_utc or clock.zone):
        return times.wall
    return times.utc if clock.in_utc else replace(clock, in_utc=True).wall(times.utc)
