"""Running the network over many series, in chunks of bounded size, with the rules that stand around it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from chronoforge.batch import row_tokens
from chronoforge.data.panel import Panel, Runs
from chronoforge.data.windows import build_windows
from chronoforge.forecast.inference import predict_windows
from chronoforge.model.network import Network

FORECAST, COMPANION, EXAMPLE = range(3)
CHUNK_ACTIVATIONS = {"cpu": 2**21, "cuda": 2**26}  # tokens times width: on a CPU, what stays near the cache


class Members(NamedTuple):
    """Windows to run, sorted by group. Companions and examples only inform the others of their group."""

    series: np.ndarray
    origins: np.ndarray
    groups: np.ndarray  # 0, 1, 2 and so on
    roles: np.ndarray

    @classmethod
    def alone(cls, series: np.ndarray, origins: np.ndarray) -> Self:
        return cls(series, origins, np.arange(len(series)), np.full(len(series), FORECAST))


@dataclass(frozen=True)
class Chunk:
    """Forecasts of some series. A target with no observation has NaN for its quantiles."""

    series: np.ndarray  # (window,)
    block: np.ndarray  # (window, column, history + horizon)
    history: int
    used: np.ndarray  # (window, column) True where the column reached the model
    quantiles: np.ndarray  # (window, target, step, level)
    floors: np.ndarray  # (window, target) 0 for sales, else minus infinity

    @property
    def past_targets(self) -> np.ndarray:
        return self.block[:, : self.quantiles.shape[1], : self.history]


def forecast_chunks(
    network: Network, panel: Panel, members: Members, horizon: int, context: int, allow_negative: bool
) -> Iterator[Chunk]:
    architecture, targets = network.architecture, len(panel.with_role("target"))
    for chosen, history in _chunks(network, panel, members, horizon, context):
        series, roles = members.series[chosen], members.roles[chosen]
        block = panel.cut(series, members.origins[chosen], history, horizon)
        windows, used = build_windows(block, panel.columns, history, members.groups[chosen])
        row_roles = roles[np.nonzero(used)[0]]
        known = windows.known | (row_roles == EXAMPLE)
        windows = replace(windows, known=known, scored=windows.scored & (row_roles == FORECAST))

        wanted = roles == FORECAST
        block, used = block[wanted], used[wanted]
        quantiles = np.full((len(block), targets, horizon, len(architecture.quantiles)), np.nan)
        if windows.scored.any():
            quantiles[used[:, :targets]] = np.sort(predict_windows(network, windows), axis=-1)
        past = block[:, :targets, :history]
        low, high = np.fmin.reduce(past, axis=2), np.fmax.reduce(past, axis=2)
        # The model has no scale for a flat history; its output there is rounding noise around that value.
        quantiles[low == high] = low[low == high, None, None]
        sales = (low == 0) | ((low > 0) & ~(np.abs(past - np.round(past)) > 0).any(axis=2))
        floors = np.where(sales & (not allow_negative), 0.0, -np.inf)
        yield Chunk(series[wanted], block, history, used, np.maximum(quantiles, floors[..., None, None]), floors)


def _chunks(
    network: Network, panel: Panel, members: Members, horizon: int, context: int
) -> Iterator[tuple[np.ndarray, int]]:
    """Whole groups of similar length, so that few time-attention buckets arise: (members, history)."""
    architecture, groups = network.architecture, Runs(np.bincount(members.groups))
    histories = groups.reduce(np.maximum, members.origins).clip(1, context)
    ranking = np.argsort(-histories, kind="stable")
    by_length = np.argsort(np.argsort(ranking)[members.groups], kind="stable")
    ends = np.concatenate([[0], np.cumsum(groups.counts[ranking])])
    budget = CHUNK_ACTIVATIONS.get(network.reg.device.type, 2**22) // architecture.width
    first = 0
    while first < len(ranking):
        history = int(histories[ranking[first]])
        fitting = budget // (len(panel.columns) * row_tokens(history, horizon, architecture.patch_size))
        stop = max(first + 1, int(np.searchsorted(ends, ends[first] + fitting, side="right")) - 1)
        yield by_length[ends[first] : ends[stop]], history
        first = stop
