"""Rolling cutoffs. The table is read anew as it stood at each, so nothing later can move a forecast made there."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.opening.files import TableInput
from chronoforge.data.tables.parsing.rows import Rows, read_rows
from chronoforge.data.tables.reading import Cut, Snapshot, open_table
from chronoforge.data.tables.steps.cutoffs import reference_ends
from chronoforge.data.tables.steps.survey import end_of_record
from chronoforge.errors import InputError, notice


class Rolling:
    def __init__(self, rows: Rows, horizon: int, windows: int) -> None:
        whole = Snapshot(rows)
        whole.check()
        table, lengths = whole.cut()
        self.rows, self.horizon, self.whole = rows, horizon, table
        self.until = end_of_record(rows) if rows.as_of is None else rows.as_of
        if rows.as_of is None:  # rows at the end with empty targets are a plan, not actuals
            lengths = table.panel.observed_lengths()
        references, ends = reference_ends(table.timeline, lengths, horizon)
        back = horizon * np.arange(windows, 0, -1)[:, None]
        timeline, begun = table.timeline, table.timeline.ticks(table.timeline.series, 0 * lengths)
        starts = np.stack([timeline.ticks(references, steps) for steps in ends - back])
        if not windows > 0 or not (begun < starts[0]).any():
            raise InputError(
                f"{windows} windows of {horizon} steps need more than {windows * horizon} steps, and the longest "
                f"series of {table.origin} has {lengths.max()}. Lower --windows or --horizon."
            )
        if len(np.unique(references)) > len({grid.frequency for grid in timeline.grids}):
            notice("the series end at unrelated times, so each is cut near its own end. --as-of sets common cutoffs.")
        # (window, series) of all that were read: the first tick that is not history
        self.ends = np.full((windows, len(rows.ids)), np.iinfo(np.int64).min)
        edge = whole.periods.start if whole.periods else timeline.earliest
        self.ends[:, table.numbers] = [edge(references, steps) for steps in ends - back]

    @classmethod
    def of(cls, data: TableInput, spec: TableSpec, horizon: int, windows: int) -> Self:
        return cls(read_rows(open_table(data, [spec]), spec), horizon, windows)

    def before_all(self, rows: Rows) -> Rows:
        """The rows before the first cutoff, which is their today if it is common."""
        first = self.ends[0, self.whole.numbers]
        return replace(rows.before(self.ends[0]), as_of=int(first[0]) if (first == first[0]).all() else None)

    def cuts(self, rows: Rows | None = None) -> Iterator[Cut]:
        """Earliest first, with what was recorded in each horizon. `rows` may be the same table with other columns."""
        rows = rows or self.rows
        rows = rows if rows.as_of is None else rows.before(rows.as_of)
        for ends in self.ends:
            snapshot = Snapshot(rows, ends[rows.numbers])
            yield snapshot.cut(self.horizon, snapshot.laid_out(self.horizon, self.until))
