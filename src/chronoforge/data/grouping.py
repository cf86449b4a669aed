"""Who shares a group in a forecast. Every member is cut at the same time, so none shows another's future."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from chronoforge.config.tables import Grouping
from chronoforge.data.panel import Panel, Runs
from chronoforge.data.similar import nearest
from chronoforge.data.windows import COMPANION, EXAMPLE, SCORED


class Members(NamedTuple):
    """One window of one series for each entry. Every series that is forecast is SCORED exactly once."""

    groups: np.ndarray
    series: np.ndarray
    origins: np.ndarray
    parts: np.ndarray  # SCORED, COMPANION or EXAMPLE


def alone(origins: np.ndarray) -> Members:
    """Each series in a group of its own. One whose origin is not past its start is left out."""
    series = np.flatnonzero(origins > 0)
    return Members(series, series, origins[series], np.full(len(series), SCORED))


def grouped(
    panel: Panel, origins: np.ndarray, grouping: Grouping, horizon: int, seasons: np.ndarray, group_rows: int
) -> Members:
    """A group is numbered by one of its scored series."""
    scored, added = alone(origins), []
    if grouping.similar:
        for series, others, time in _cohorts(panel, origins):
            neighbours = nearest(panel, series, np.union1d(series, others), time, grouping.similar)
            added.append(_companions(panel, series[np.nonzero(neighbours >= 0)[0]], neighbours[neighbours >= 0], time))
    elif grouping.together:
        most = max(2, group_rows // (len(panel.columns) * (1 + grouping.examples)))
        groups = np.arange(len(origins))
        for series, others, time in _cohorts(panel, origins):
            for part in np.array_split(series, math.ceil(len(series) / most)):
                groups[part] = part[0]
            if (room := most - len(series)) > 0 and len(others):
                idle = np.maximum(time - panel.starts[others] - panel.lengths[others], 0)
                latest = others[np.argsort(idle, kind="stable")[:room]]
                added.append(_companions(panel, np.full(len(latest), series[0]), latest, time))
        scored = scored._replace(groups=groups[scored.series])
    if grouping.examples:
        earlier = example_origins(scored.origins, seasons[scored.series], horizon, grouping)
        owner = np.nonzero(earlier > 0)[0]
        added.append(
            Members(scored.groups[owner], scored.series[owner], earlier[earlier > 0], np.full(len(owner), EXAMPLE))
        )
    return Members(*map(np.concatenate, zip(scored, *added, strict=True)))


def example_origins(origins: np.ndarray, seasons: np.ndarray | int, horizon: int, grouping: Grouping) -> np.ndarray:
    """(..., example) origins of earlier windows that are over by `origins`, or 0 where no history is left."""
    season, number = np.expand_dims(seasons, -1), np.arange(1, grouping.examples + 1)
    back = number * (np.ceil(horizon / season).astype(np.int64) * season)
    if not grouping.aligned:
        # Multiples of the golden ratio spread the examples evenly over the other phases.
        back = back + (1 + number * 0.618034 % 1 * (season - 1)).astype(np.int64) % season
    return np.maximum(origins[..., None] - back, 0)


def _cohorts(panel: Panel, origins: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Series of one cluster that are forecast from one time, the others that have begun by then, and that time."""
    order, times = np.argsort(panel.clusters, kind="stable"), panel.starts + origins
    for cluster in np.split(order, Runs(np.bincount(panel.clusters)).first[1:]):
        forecast = origins[cluster] > 0
        for time in np.unique(times[cluster[forecast]]):
            now = forecast & (times[cluster] == time)
            yield cluster[now], cluster[~now & (panel.starts[cluster] < time)], int(time)


def _companions(panel: Panel, groups: np.ndarray, series: np.ndarray, time: int) -> Members:
    return Members(groups, series, time - panel.starts[series], np.full(len(series), COMPANION))
