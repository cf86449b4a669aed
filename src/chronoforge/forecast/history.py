"""From a user's tables to series on a grid, and the step at which each forecast starts."""

import numpy as np

from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.files import TableInput
from chronoforge.data.tables.future import origins_before_last_rows, with_future
from chronoforge.data.tables.resample import Periods
from chronoforge.data.tables.table import Table, read_table
from chronoforge.errors import InputError, notice
from chronoforge.forecast.options import Options


def read_history(
    data: TableInput, spec: TableSpec, options: Options, future: TableInput | None
) -> tuple[Table, np.ndarray]:
    if future is not None and not spec.known:
        raise InputError("A future table was given, but no column is known. Name its columns with --known.")
    table = read_table(data, spec)
    origins = table.panel.lengths
    if options.resample:
        table, origins = resampled(table, options, future)
    elif future is not None:
        table = with_future(table, future, np.full(len(origins), options.horizon))
    if spec.known and future is None:
        origins = origins_before_last_rows(table, options.horizon)
    return table, origins


def resampled(table: Table, options: Options, future: TableInput | None = None) -> tuple[Table, np.ndarray]:
    """The table by period, and how many periods of each series have ended."""
    periods, lengths = Periods(table, str(options.resample)), table.panel.lengths
    ended = counts = periods.containing(lengths)
    unfinished = periods.first_step(periods.series, ended) < lengths
    if unfinished.any():
        notice(f"the last period of {table.names(np.flatnonzero(unfinished))} is not over, so it counts as future.")
    if future is not None:
        counts = ended + options.horizon
        table = with_future(table, future, periods.first_step(periods.series, counts) - lengths)
    return periods.aggregate(table, counts, str(options.aggregate)), ended
