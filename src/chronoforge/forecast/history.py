"""From a user's tables to series on a grid, and the step at which each forecast starts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.future import with_plan
from chronoforge.data.tables.opening.cells import Cells
from chronoforge.data.tables.opening.files import TableInput
from chronoforge.data.tables.parsing.keys import Keys, read_keys, static_keys
from chronoforge.data.tables.parsing.rows import Rows, read_rows
from chronoforge.data.tables.reading import Cut, Snapshot, open_table
from chronoforge.data.tables.steps.survey import end_of_record
from chronoforge.errors import InputError, notice
from chronoforge.forecast.options import Options

OTHER_UNIT = 20  # times its whole history: cents for dollars, or percent for a share
FAR_OUTSIDE = 3  # times the range of its history


class History(NamedTuple):
    cut: Cut
    ids: pd.DataFrame  # of all series that were read
    sums: Keys | None  # which sum each of those belongs to


def read_for_sums(cells: Cells, spec: TableSpec, sum_by: list[str]) -> tuple[Rows, Keys | None]:
    """The rows, and each series' sum if any. A sum's parts start at one time, so the table's end is its today."""
    rows = read_rows(cells, spec)
    if not sum_by:
        return rows, None
    cells, id_names = cells.without_empty_rows(rows.spec.time_names[0]), rows.spec.id or []
    keys = static_keys(cells, sum_by, id_names, read_keys(cells, id_names, "--id").codes, "--sum-by")
    return replace(rows, as_of=end_of_record(rows) if rows.as_of is None else rows.as_of), keys


def read_history(data: TableInput, spec: TableSpec, options: Options, future: TableInput | None) -> History:
    if future is not None and not spec.known:
        raise InputError("A future table was given, but no column is known. Name its columns with --known.")
    cells, horizon = open_table(data, [spec], options.sum_by), options.horizon
    rows, sums = read_for_sums(cells, spec, options.sum_by)
    del cells
    snapshot = Snapshot(rows)
    snapshot.check()
    if not spec.known:
        cut = snapshot.cut(horizon if spec.holidays else 0)
    elif future is not None:
        cut = _planned(snapshot, horizon, future)
    else:
        cut = _before_last_rows(snapshot, horizon) if snapshot.rows.as_of is None else _replayed(snapshot, horizon)
    for column in cut.table.panel.with_role("known")[: len(spec.known)]:
        cut = _checked_against_history(cut, column, horizon)
    _mention_past_starts(cut, snapshot)
    return History(cut, rows.ids, sums)


def _planned(snapshot: Snapshot, horizon: int, future: TableInput) -> Cut:
    lengths, needed = snapshot.survey.lengths, snapshot.steps_ahead(horizon)
    table, found, origin = with_plan(snapshot.laid_out(horizon), lengths, future, snapshot.rows.times)
    short = int((found < needed).argmax())
    first, last = (table.show(short, lengths[short] + step) for step in (0, needed[short] - 1))
    reason = (
        f"{origin}: for {table.name(short)}, {found[short]} future rows were given and {needed[short]} are needed, "
        f"from {first} to {last}. Add the rest, or shorten --horizon."
    )
    return _without(snapshot.cut(horizon, table), found < needed, "no full plan", reason)


def _before_last_rows(snapshot: Snapshot, horizon: int) -> Cut:
    table, lengths = snapshot.cut()
    origins = lengths - horizon
    cut = Cut(table, origins)
    unplanned = ~np.isnan(cut.targets(0, horizon)).all(axis=(1, 2)) | (origins < 0)
    if (new := (origins == 0) & ~unplanned).any():
        notice(f"{table.names(np.flatnonzero(new))} has a plan and no history, and so gets no forecast.")
    return _without(cut, unplanned, "no full plan", _no_future(snapshot, horizon))


def _replayed(snapshot: Snapshot, horizon: int) -> Cut:
    """The rows after `--as-of` give the known columns, and nothing else reaches the model."""
    rows, survey, until = snapshot.rows, snapshot.survey, end_of_record(snapshot.rows)
    last_step = survey.timeline.earliest(survey.timeline.series, survey.lengths + snapshot.steps_ahead(horizon) - 1)
    reached = rows.last_ticks[snapshot.history.numbers]
    unplanned = (np.maximum(reached, until - 1) if rows.spec.absent == "zero" else reached) < last_step
    cut = snapshot.cut(horizon, snapshot.laid_out(horizon, until))
    return _without(cut, unplanned, "no full plan", _no_future(snapshot, horizon))


def _no_future(snapshot: Snapshot, horizon: int) -> str:
    return (
        f"{snapshot.rows.origin}: the future of the known columns ({', '.join(snapshot.rows.spec.known)}) is missing. "
        f"Give it with --future FILE, or end each series with {horizon} rows whose targets are empty. To forecast "
        "without them, pass --known ''."
    )


def _checked_against_history(cut: Cut, index: int, horizon: int) -> Cut:
    (table, origins), column = cut, cut.table.panel.columns[index]
    if column.categorical:
        return cut
    (low, high), (least, most) = (
        table.panel.extremes(index, *span) for span in ((0 * origins, origins), (origins, origins + horizon))
    )

    def example(flags: np.ndarray) -> str:
        at = int(flags.argmax())
        return (
            f"For {table.name(at)}, {column.name!r} was {low[at]:g} to {high[at]:g}, and is planned at {least[at]:g} "
            f"to {most[at]:g}. Check its unit."
        )

    varied = high > low
    other_unit = varied & (low > 0) & ((least >= OTHER_UNIT * high) | ((least > 0) & (OTHER_UNIT * most <= low)))
    far = varied & ~other_unit & (np.maximum(most - high, low - least) > FAR_OUTSIDE * (high - low))
    if far.any():
        notice(f"for {table.names(np.flatnonzero(far))}, the plan lies far outside the history. {example(far)}")
    return _without(cut, other_unit, f"a plan for {column.name!r} on another scale", example(other_unit))


def _without(cut: Cut, unfit: np.ndarray, fault: str, reason: str) -> Cut:
    origins = np.where(unfit, 0, cut.origins)
    if unfit.any():
        if not origins.any():
            raise InputError(reason)
        notice(f"left out for {fault}: {cut.table.names(np.flatnonzero(unfit))}. {reason}")
    return Cut(cut.table, origins)


def _mention_past_starts(cut: Cut, snapshot: Snapshot) -> None:
    timeline, lengths = snapshot.survey.timeline, snapshot.survey.lengths
    early = (timeline.ticks(timeline.series, lengths) < snapshot.survey.ends) & (cut.origins > 0)
    if early.any():
        today = timeline.clock.show(snapshot.history.before(snapshot.survey.ends[0]).last_ticks.max())
        notice(
            f"the table runs to {today}, but the forecast of {cut.table.names(np.flatnonzero(early))} starts earlier, "
            "after its own last row. --as-of or --absent zero starts all at one time."
        )
