"""Covariates that series have in common, such as a holiday or a shop's weather: any of them can tell the others."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from chronoforge.data.panel import Runs
from chronoforge.data.pieces import SCATTERED, filled, whole_slices
from chronoforge.data.tables.steps.timeline import Timeline

SHARED_ROWS = 8  # that must agree with another series' row before a column counts as common to them


@dataclass(frozen=True)
class Steps:
    """Every step of a table, series after series."""

    timeline: Timeline
    runs: Runs
    history: np.ndarray  # (series,) how many of its steps are past

    def common_values(self, values: np.ndarray, circles: list[np.ndarray]) -> np.ndarray | None:
        """Each step's value in the widest circle whose series have always agreed, NaN where none of them has one."""
        for circle in circles if len(self.history) > 1 else []:
            if (common := self._agreed(values, circle)) is not None:
                return common
        return None

    def _agreed(self, values: np.ndarray, circle: np.ndarray) -> np.ndarray | None:
        order, sizes = np.argsort(circle, kind="stable"), np.bincount(circle)
        edges, common, agreeing = np.append(0, sizes.cumsum()), None, 0
        for part in whole_slices(np.bincount(circle, self.runs.counts + SCATTERED).astype(np.int64)):
            moments = _Moments(self, order[edges[part.start] : edges[part.stop]], circle)
            keys, told = pd.Index([], np.int64), np.zeros(0)
            for places, own in moments:
                present = ~np.isnan(values[places])
                stated = np.append(told, values[places][present])
                codes, keys = pd.factorize(keys.append(pd.Index(own[present])))
                told = np.empty(len(keys))
                told[codes] = stated
                if ((told[codes] != stated) & (keys % 2 == 1)[codes]).any():
                    return None
                agreeing += (own[present] % 2).sum()
            agreeing -= (keys % 2 == 1).sum()
            common = filled(values.shape, np.nan) if common is None else common
            for places, own in moments:
                common[places] = np.append(told, np.nan)[keys.get_indexer(own)]
        return common if agreeing >= SHARED_ROWS else None


class _Moments:
    """Piece by piece: where some series' steps are, and keys that are equal in one circle at one time, odd if past."""

    def __init__(self, steps: Steps, members: np.ndarray, circle: np.ndarray) -> None:
        self.steps, self.members, self.circle, self.times = steps, members, circle, pd.Index([], np.int64)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        timeline, runs = self.steps.timeline, self.steps.runs
        for part in whole_slices(runs.counts[self.members] + SCATTERED):
            member, steps = Runs(runs.counts[self.members[part]]).rows()
            series = self.members[part][member]
            codes, self.times = pd.factorize(self.times.append(pd.Index(timeline.ticks(series, steps))))
            moments = codes[len(codes) - len(series) :] * len(self.circle) + self.circle[series]
            yield runs.first[series] + steps, 2 * moments + (steps < self.steps.history[series])
