"""What a user should know about the series behind a forecast, gathered so that each thing is said once."""

from collections import defaultdict

import numpy as np

from chronoforge.data.tables.table import Table
from chronoforge.errors import listing, notice
from chronoforge.forecast.engine import Chunk

SHORT_HISTORY = 8


class Notices:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.series: dict[str, list[np.ndarray]] = defaultdict(list)
        self.new_labels: dict[str, set[str]] = defaultdict(set)

    def review(self, chunk: Chunk) -> None:
        forecast = chunk.used[:, : chunk.quantiles.shape[1]].any(axis=1)
        for index, column in enumerate(self.table.panel.columns):
            past, ahead = chunk.block[:, index, : chunk.history], chunk.block[:, index, chunk.history :]
            used, name = chunk.used[:, index], repr(column.name)
            if column.role == "target":
                short = used & ((~np.isnan(past)).sum(axis=1) < SHORT_HISTORY)
                flat = np.fmin.reduce(past, axis=1) == np.fmax.reduce(past, axis=1)
                found = {
                    f"{name} has no value in the history, so it gets no forecast": ~used,
                    f"{name} has too short a history to show its spread; do not trust the quantiles": short,
                    f"{name} is flat in the history and shows no spread, so that value is repeated": flat & ~short,
                    f"{name} is empty in the last rows, and the forecast starts after them": used
                    & np.isnan(past[:, -1]),
                }
            else:
                found = {f"{name} never varied in the history, so it is left out": forecast & ~used}
                if column.role == "known":
                    found[f"{name} has gaps in its future, which count as unknown"] = used & np.isnan(ahead).any(axis=1)
                if column.role == "known" and column.categorical:
                    self._find_new_labels(column.name, past[forecast], ahead[forecast])
            for message, flags in found.items():
                if flags.any():
                    self.series[message].append(chunk.series[flags])

    def _find_new_labels(self, name: str, past: np.ndarray, ahead: np.ndarray) -> None:
        labels = self.table.categories[name]
        shift = np.arange(len(past))[:, None] * len(labels)
        unseen = ~np.isin(ahead + shift, past + shift) & ~np.isnan(ahead)
        self.new_labels[name].update(labels[int(code)] for code in np.unique(ahead[unseen]))

    def tell(self) -> None:
        for message, series in self.series.items():
            notice(f"for {self.table.names(np.unique(np.concatenate(series)))}, {message}.")
        for name, labels in self.new_labels.items():
            if labels:
                notice(
                    f"{name!r} takes {listing(sorted(labels))} in the future, "
                    "which is new to a series and so is given no effect."
                )
