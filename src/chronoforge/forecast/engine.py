"""Running the network over many series, in chunks of bounded size, with the rules that stand around it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import starmap

import numpy as np

from chronoforge.batch import Windows, row_tokens
from chronoforge.data.grouping import Members
from chronoforge.data.panel import Panel
from chronoforge.data.windows import SCORED, build_windows
from chronoforge.forecast.floors import floors_of
from chronoforge.forecast.inference import predict_each
from chronoforge.model.network import Network

NOTABLE_RAISE = 0.005  # of the history's range
CHUNK_ACTIVATIONS = {"cpu": 2**21, "cuda": 2**26}  # tokens times width: on a CPU, what stays near the cache


@dataclass(frozen=True)
class Chunk:
    """Forecasts of some series. A target with no observation has NaN for its quantiles."""

    series: np.ndarray  # (window,)
    block: np.ndarray  # (window, column, history + horizon)
    history: int
    used: np.ndarray  # (window, column) True where the column reached the model
    quantiles: np.ndarray  # (window, target, step, level)
    floors: np.ndarray  # (window, target) minus infinity where there is none
    floored: np.ndarray  # (window, target) True where the floor moved P10 by much
    summed_means: np.ndarray | None = None  # (window, target, 1) if the quantiles are those of totals

    @property
    def actuals(self) -> np.ndarray:
        """(window, target, step), summed if the quantiles are."""
        _, targets, steps, _ = self.quantiles.shape
        return self.block[:, :targets, self.history :].reshape(len(self.block), targets, steps, -1).sum(axis=-1)


def forecast_chunks(
    network: Network, panel: Panel, members: Members, horizon: int, context: int | None, allow_negative: bool
) -> Iterator[Chunk]:
    architecture, targets = network.architecture, len(panel.with_role("target"))
    context = min(context or architecture.context, architecture.context)
    starts, scored = np.zeros_like(panel.lengths), members.parts == SCORED
    starts[members.series[scored]] = members.origins[scored]
    every_floor, p10 = floors_of(panel, starts, allow_negative), np.abs(np.array(architecture.quantiles) - 0.1).argmin()

    def cut(portion: Members, history: int) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray, int], Windows]:
        block, own = panel.cut(portion.series, portion.origins, history, horizon), portion.parts == SCORED
        windows, used = build_windows(block, panel.columns, history, portion.groups, parts=portion.parts)
        return (block[own], used[own], portion.series[own], history), windows

    jobs = starmap(cut, _portions(network, members, len(panel.columns), horizon, context))
    for (block, used, series, history), found in predict_each(network, jobs):
        quantiles = np.full((len(block), targets, horizon, len(architecture.quantiles)), np.nan)
        quantiles[used[:, :targets]] = np.sort(found, axis=-1)
        past = block[:, :targets, :history]
        low, high = np.fmin.reduce(past, axis=2), np.fmax.reduce(past, axis=2)
        # The model has no scale for a flat history; its output there is rounding noise around that value.
        quantiles[low == high] = low[low == high, None, None]
        floors = every_floor[series]
        floored = floors - quantiles[..., p10].min(axis=2) > NOTABLE_RAISE * (high - low)
        yield Chunk(series, block, history, used, np.maximum(quantiles, floors[..., None, None]), floors, floored)


def _portions(
    network: Network, members: Members, columns: int, horizon: int, context: int
) -> Iterator[tuple[Members, int]]:
    """Whole groups, as many at a time as fit, and the longest history among them."""
    longest = np.zeros(members.groups.max(initial=0) + 1, np.int64)
    np.maximum.at(longest, members.groups, np.minimum(members.origins, context))
    # Longest first, so that a chunk holds similar lengths and few time-attention buckets.
    order = np.lexsort((members.groups, -longest[members.groups]))
    ends = np.flatnonzero(np.diff(members.groups[order], append=-1)) + 1
    device = network.crew.device_type if network.crew else network.reg.device.type
    budget = CHUNK_ACTIVATIONS.get(device, 2**22) // network.architecture.width
    start = 0
    while start < len(order):
        history = int(longest[members.groups[order[start]]])
        fitting = budget // (columns * row_tokens(history, horizon, network.architecture.patch_size))
        first, last = np.searchsorted(ends, [start, start + fitting], side="right")
        stop = ends[max(first, last - 1)]
        yield Members(*(values[order[start:stop]] for values in members)), history
        start = stop
