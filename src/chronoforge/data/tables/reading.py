"""The one reader for forecasts, backtests and training: a table as it stood on some day."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.absent import refuse_unexplained_gaps
from chronoforge.data.tables.holidays import with_holidays
from chronoforge.data.tables.opening.cells import Cells
from chronoforge.data.tables.opening.files import TableInput, read_cells
from chronoforge.data.tables.parsing.keys import names_of
from chronoforge.data.tables.parsing.rows import Rows, read_rows
from chronoforge.data.tables.parsing.shapes import long_cells
from chronoforge.data.tables.resample import Periods
from chronoforge.data.tables.steps.survey import mention_grids, survey_of
from chronoforge.data.tables.table import Table, lay_out
from chronoforge.errors import InputError, notice


class Cut(NamedTuple):
    table: Table
    origins: np.ndarray  # (series,) the first step to forecast; 0 for a series that is left out

    def targets(self, history: int, horizon: int) -> np.ndarray:
        """(series, target, history + horizon) around each origin."""
        panel = self.table.panel
        return panel.cut(self.table.timeline.series, self.origins, history, horizon, panel.with_role("target"))


class Snapshot:
    """What the rows before `ends` say. Without `ends`, that is up to `--as-of`, or all of them.

    Unless it is to be `whole`, as for training, a very long series is cut to its latest steps.
    """

    def __init__(self, rows: Rows, ends: np.ndarray | int | None = None, whole: bool = False) -> None:
        ends = rows.as_of if ends is None else ends
        self.rows, self.history = rows, rows if ends is None else rows.before(ends)
        if not len(self.history.ids):
            raise InputError(
                f"{rows.origin} has no row up to {rows.clock.show(np.asarray(ends).max() - 1)}. Check --as-of."
            )
        if isinstance(ends, np.ndarray):
            ends = ends[np.searchsorted(rows.numbers, self.history.numbers)]
        survey = survey_of(self.history, ends)
        self.survey = survey if whole or rows.spec.resample else survey.recent()
        self.periods = Periods(self.history, self.survey.timeline) if rows.spec.resample else None
        self.origins = self.periods.containing(self.survey.lengths) if self.periods else self.survey.lengths

    def check(self) -> None:
        """Refuse what is ambiguous and say what was found, which is needed once for a table."""
        rows, history, survey = self.rows, self.history, self.survey
        if rows.spec.absent is None:
            refuse_unexplained_gaps(history, survey.steps)
        mention_grids(history, survey.timeline)
        if len(history.ids) < len(rows.ids):
            later = names_of(rows.ids, np.flatnonzero(~np.isin(rows.numbers, history.numbers)))
            notice(f"{later} had no row by {rows.clock.show(survey.ends.max() - 1)[:19]}, and so is left out.")
        if rows.spec.absent == "zero" and len(rows.columns) > len(rows.targets):
            absent = int((survey.lengths + survey.skipped).sum()) - len(history.ticks)
            if absent:
                notice(
                    f"{absent:,} absent rows count as zeros, and their covariates are estimated from the rows around "
                    "them. An export that keeps its zero rows gives the true ones."
                )
        if self.periods and (unfinished := self.steps_ahead(0) < 0).any():
            names = names_of(history.ids, np.flatnonzero(unfinished))
            notice(f"the last period of {names} is not over, so it counts as future.")

    def steps_ahead(self, horizon: int) -> np.ndarray:
        """The data's own steps from the history's end to the horizon's."""
        if not self.periods:
            return np.full(len(self.origins), horizon)
        return self.periods.first_step(self.survey.timeline.series, self.origins + horizon) - self.survey.lengths

    def laid_out(self, horizon: int = 0, recorded_until: int | None = None) -> Table:
        """At the data's own steps. The horizon is blank, or holds the later rows of a record that runs until then."""
        later = None if recorded_until is None else self.rows
        return lay_out(self.history, self.survey, self.steps_ahead(horizon).clip(0), later, recorded_until or 0)

    def cut(self, horizon: int = 0, table: Table | None = None) -> Cut:
        """What the model is to see, resampled if that is asked for, from what `laid_out` gave."""
        table = table or self.laid_out(horizon)
        if self.periods:
            table = self.periods.aggregate(table, self.origins + horizon, self.survey.lengths)
        return Cut(with_holidays(table) if table.spec.holidays else table, self.origins)


def open_table(data: TableInput | Cells, specs: Sequence[TableSpec], more: Sequence[str] = ()) -> Cells:
    return data if isinstance(data, Cells) else long_cells(partial(read_cells, data), specs, more)


def read_snapshot(data: TableInput | Cells, spec: TableSpec) -> Snapshot:
    snapshot = Snapshot(read_rows(open_table(data, [spec]), spec), whole=True)
    snapshot.check()
    return snapshot


def read_table(data: TableInput | Cells, spec: TableSpec) -> Table:
    return read_snapshot(data, spec).cut().table
