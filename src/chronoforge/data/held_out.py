"""The time that training keeps for validation."""

import math

import numpy as np

from chronoforge.data.panel import Panel
from chronoforge.data.tables.steps.cutoffs import common_end, reference_ends
from chronoforge.data.tables.steps.timeline import Timeline

WANTED_WINDOWS, MAX_WINDOWS_PER_SERIES = 256, 64


def train_ends(panel: Panel, timeline: Timeline | None, horizon: int) -> np.ndarray:
    """Where each series' training part ends. Series that share a clock are cut at one time.

    A corpus has no `timeline`, and its clusters stand for its clocks.
    """
    lengths = panel.lengths
    references, ends = reference_ends(timeline, lengths, horizon) if timeline else _by_cluster(panel, horizon)
    # With few series, each must give several validation windows.
    wanted = min(math.ceil(WANTED_WINDOWS / len(lengths)), MAX_WINDOWS_PER_SERIES) * horizon
    order, counts = np.lexsort((lengths, references)), np.bincount(references, minlength=len(lengths))
    first = (np.cumsum(counts) - counts)[references]
    usual, longest = (
        lengths[order[first + place]] for place in ((counts[references] - 1) // 2, counts[references] - 1)
    )
    cuts = ends - np.maximum(np.minimum(wanted, usual // 4), np.minimum(horizon, longest // 4))
    if timeline:
        return timeline.steps_before(timeline.series, timeline.earliest(references, cuts)).clip(0, lengths)
    return (cuts + panel.starts[references] - panel.starts).clip(0, lengths)


def _by_cluster(panel: Panel, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """As `reference_ends`. Clusters that end at one step are the families of one clock."""
    references, ends = np.arange(len(panel.lengths)), panel.starts + panel.lengths
    order, by_end = np.argsort(panel.clusters, kind="stable"), dict[int, int]()
    _, firsts, sizes = np.unique(panel.clusters[order], return_index=True, return_counts=True)
    for first, size in zip(firsts[sizes > 1], sizes[sizes > 1], strict=True):
        members = order[first : first + size]
        if (end := common_end(ends[members], horizon)) is not None:
            references[members], ends[members] = by_end.setdefault(end, members[0]), end
    return references, ends - panel.starts[references]
