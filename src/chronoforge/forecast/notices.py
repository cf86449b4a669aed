"""What a user should know about the series behind a forecast, gathered so that each thing is said once."""

from collections import defaultdict

import numpy as np
import pandas as pd

from chronoforge.data.tables.parsing.keys import names_of
from chronoforge.data.tables.table import Table
from chronoforge.errors import listing, notice
from chronoforge.forecast.engine import Chunk

SHORT_HISTORY = 8


class Notices:
    def __init__(self, ids: pd.DataFrame) -> None:
        """`ids` are those of all series that were read."""
        self.ids = ids
        self.series: dict[str, list[np.ndarray]] = defaultdict(list)
        self.new_labels: dict[str, set[str]] = defaultdict(set)

    def review(self, table: Table, origins: np.ndarray, chunk: Chunk) -> None:
        forecast = chunk.used[:, : chunk.quantiles.shape[1]].any(axis=1)
        for index, column in enumerate(table.panel.columns):
            past, ahead = chunk.block[:, index, : chunk.history], chunk.block[:, index, chunk.history :]
            used, name = chunk.used[:, index], repr(column.name)
            # Only a column that was left out, and whose history goes further back, is looked at again.
            earlier = np.zeros((2, len(used)))
            for window in np.flatnonzero(~used & (origins[chunk.series] > chunk.history)):
                history = table.panel.series(chunk.series[window])[index, : origins[chunk.series[window]]]
                earlier[:, window] = not np.isnan(history).all(), np.fmax.reduce(history) > np.fmin.reduce(history)
            existed, varied = earlier > 0
            read = f"the last {chunk.history:,} steps, which are all that the model reads"
            if column.role == "target":
                short = used & ((~np.isnan(past)).sum(axis=1) < SHORT_HISTORY)
                flat = np.fmin.reduce(past, axis=1) == np.fmax.reduce(past, axis=1)
                found = {
                    f"{name} has no value in the history, so it gets no forecast": ~used & ~existed,
                    f"{name} has no value in {read}, so it gets no forecast": existed,
                    f"{name} has too short a history to show its spread; do not trust the quantiles": short,
                    f"{name} is flat in the history that is read, so that value is repeated": flat & ~short,
                    f"{name} is empty in the last steps, and the forecast starts after them": used
                    & np.isnan(past[:, -1]),
                    f"{name} was seldom or never negative, so its forecast is floored (see --allow-negative)": (
                        chunk.floored[:, index]
                    ),
                }
            else:
                found = {
                    f"{name} never varied in the history, so it is left out": forecast & ~used & ~varied,
                    f"{name} did not vary in {read}, so it is left out": forecast & varied,
                }
                if column.role == "known":
                    found[f"{name} has gaps in its future, which count as unknown"] = used & np.isnan(ahead).any(axis=1)
                if column.role == "known" and column.categorical:
                    self._find_new_labels(column.name, table.categories[column.name], past[forecast], ahead[forecast])
            for message, flags in found.items():
                if flags.any():
                    self.series[message].append(table.numbers[chunk.series[flags]])

    def _find_new_labels(self, name: str, labels: list[str], past: np.ndarray, ahead: np.ndarray) -> None:
        shift = np.arange(len(past))[:, None] * len(labels)
        unseen = ~np.isin(ahead + shift, past + shift) & ~np.isnan(ahead)
        self.new_labels[name].update(labels[int(code)] for code in np.unique(ahead[unseen]))

    def tell(self) -> None:
        for message, series in self.series.items():
            notice(f"for {names_of(self.ids, np.unique(np.concatenate(series)))}, {message}.")
        for name, labels in self.new_labels.items():
            if labels:
                notice(
                    f"{name!r} takes {listing(sorted(labels))} in the future, "
                    "which has no effect on a series whose history, as far as it is read, lacks it."
                )
