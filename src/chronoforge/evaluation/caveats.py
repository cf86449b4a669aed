"""Reasons why a backtest may mislead: it looks better than the future will, or leaves series out."""

import numpy as np
import pandas as pd

from chronoforge.checkpoint.folder import Notes
from chronoforge.data.tables.parsing.keys import names_of
from chronoforge.data.tables.table import Table
from chronoforge.evaluation.metrics import Truth

TOO_CLOSE, CHECKED_SERIES, FEW_VALUES = 0.9, 200, 8


def trained_on_period(model: str, notes: Notes, table: Table, origins: np.ndarray) -> str | None:
    """`origins` are those of the earliest cutoff."""
    clock, series = table.timeline.clock, np.flatnonzero(origins > 0)
    first = int(table.timeline.ticks(series, origins[series]).min())
    for record in notes.sources:
        if record.last_time is None or record.last_time.lstrip("-").isdigit() != clock.is_steps:
            continue
        last = (
            int(record.last_time) if clock.is_steps else pd.Timestamp(record.last_time).as_unit("us").asm8.astype(int)
        )
        if last >= first:
            return (
                f"{model} was trained on this backtest's own period: {record.source} runs to {record.last_time}, and "
                f"the first forecast starts at {clock.show(first)}. Its scores here may be too good."
            )
    return None


def left_out(ids: pd.DataFrame, truth: Truth) -> list[str]:
    """The series that some window does not score, by cause."""
    begun, scored = truth.segments["all"].any(axis=2), ~np.isnan(truth.actuals).all(axis=(2, 3))
    causes = {"with no history at the cutoff": ~begun, "with no actual after the cutoff": begun & ~scored}
    return [
        f"Not scored, {cause}, in {missed.sum():,} of {missed.size:,} forecasts: "
        f"{names_of(ids, np.flatnonzero(missed.any(axis=0)))}."
        for cause, missed in causes.items()
        if missed.any()
    ]


def measured_afterwards(table: Table) -> list[str]:
    """Known covariates that move in step with a target. Flags are exempt: a promotion can truly do that."""
    panel, found = table.panel, []
    checked = np.unique(np.linspace(0, len(panel.lengths) - 1, CHECKED_SERIES).astype(int))
    for known in panel.with_role("known"):
        for target in panel.with_role("target"):
            ties = [_tie(*panel.series(series)[[known, target]]) for series in checked]
            measured = [tie for tie in ties if tie is not None]
            if measured and not panel.columns[known].categorical and np.median(measured) > TOO_CLOSE:
                found.append(
                    f"{panel.columns[known].name!r} tracks {panel.columns[target].name!r} so closely (their changes "
                    f"correlate at {np.median(measured):.2f}) that it is probably measured afterwards. If so, "
                    "pass it as --past: as --known it makes this backtest too good."
                )
    return found


def _tie(covariate: np.ndarray, target: np.ndarray) -> float | None:
    changes = np.diff([covariate, target])
    changes = changes[:, ~np.isnan(changes).any(axis=0)]
    if len(np.unique(changes[0])) <= FEW_VALUES or not np.ptp(changes[1]):
        return None
    return abs(float(np.corrcoef(changes / np.abs(changes).max(axis=1, keepdims=True))[0, 1]))
