"""A country's public holidays as a known covariate: how many fall in each step."""

from dataclasses import replace

import numpy as np

from chronoforge.data.panel import Column, Runs
from chronoforge.data.pieces import joined
from chronoforge.data.tables.steps.grid import DAY, MONTH, WEEK, Grid
from chronoforge.data.tables.table import Table
from chronoforge.errors import InputError, suggestion

COLUMN = Column("holidays", "known")


def with_holidays(table: Table) -> Table:
    panel, timeline = table.panel, table.timeline
    if timeline.clock.is_steps:
        raise InputError(f"--holidays needs dates, and {table.origin} has step numbers. Leave it out.")
    if COLUMN.name in [column.name for column in panel.columns]:
        raise InputError(f"--holidays adds the column {COLUMN.name!r}, which {table.origin} has too. Rename that one.")
    edges = [timeline.ticks(timeline.series, steps) // DAY for steps in (0 * panel.lengths - 2, panel.lengths + 1)]
    days = _holidays(str(table.spec.holidays), edges[0].min() - 1, edges[1].max() + 1)
    values = joined(_widened(piece, days) for _, piece in table.pieces())
    return replace(table, panel=replace(panel, columns=[*panel.columns, COLUMN], values=values))


def _widened(table: Table, days: np.ndarray) -> np.ndarray:
    panel, timeline = table.panel, table.timeline
    series, steps = Runs(panel.lengths).rows()
    start, stop = np.empty((2, len(steps)), np.int64)
    for grid, places in timeline.by_grid(series):
        numbers = timeline.first[series[places]] + steps[places]
        start[places], stop[places] = _days(grid, numbers, table)

    wider = replace(panel, columns=[*panel.columns, COLUMN], values=np.empty(len(panel.values) + len(steps)))
    address, added = wider.address(series, len(panel.columns), steps), np.zeros(len(wider.values), bool)
    added[address] = True
    wider.values[~added] = panel.values
    wider.values[address] = np.searchsorted(days, stop) - np.searchsorted(days, start)
    return wider.values


def _days(grid: Grid, steps: np.ndarray, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The first day that each step covers, and the day after its last."""
    here, before, after = (table.timeline.clock.wall(grid.ticks(steps + shift)) // DAY for shift in (0, -1, 1))
    if grid.unit == MONTH:
        ending = max(grid.days) > 27 or min(grid.days) < -1
        if len(grid.days) == 1:  # whole months, whichever of their days is written
            first = steps * grid.step + grid.phase - (grid.step - 1) * ending
            start, stop = ((first + months).view("M8[M]").astype("M8[D]").view(np.int64) for months in (0, grid.step))
            return start, stop
    elif grid.step <= DAY:
        return here, here + 1
    else:
        # A week that is dated Friday, Saturday or Sunday ends there, as does any that was resampled.
        ending = grid.step % WEEK == 0 and (bool(table.spec.resample) or (grid.phase // DAY + 3) % 7 >= 4)
    return (before + 1, here + 1) if ending else (here, after)


def _holidays(country: str, first: int, last: int) -> np.ndarray:
    """Days since 1970, sorted."""
    import holidays

    code, _, region = country.strip().upper().partition("-")
    years = np.array([first, last]).view("M8[D]").astype("M8[Y]").view(np.int64) + 1970
    try:
        found = holidays.country_holidays(code, subdiv=region or None, years=range(years[0], years[1] + 1))
    except (NotImplementedError, TypeError):
        known = holidays.list_supported_countries()
        choices = [f"{code}-{name}" for name in known[code]] if code in known else list(known)
        raise InputError(
            f"--holidays {country} is not known.{suggestion(country.upper(), choices)} Give a country's ISO code, such "
            "as US, or add a region's, as in DE-BY."
        ) from None
    return np.sort(np.array(list(found), "M8[D]").view(np.int64))
