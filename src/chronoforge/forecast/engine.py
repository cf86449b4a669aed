"""Running the network over many series, in chunks of bounded size, with the rules that stand around it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from chronoforge.batch import row_tokens
from chronoforge.data.panel import Panel
from chronoforge.data.windows import build_windows
from chronoforge.forecast.inference import predict_windows
from chronoforge.model.network import Network

CHUNK_ACTIVATIONS = {"cpu": 2**21, "cuda": 2**26}  # tokens times width: on a CPU, what stays near the cache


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
    def actuals(self) -> np.ndarray:
        """(window, target, step), summed if the quantiles are."""
        _, targets, steps, _ = self.quantiles.shape
        return self.block[:, :targets, self.history :].reshape(len(self.block), targets, steps, -1).sum(axis=-1)


def forecast_chunks(
    network: Network, panel: Panel, origins: np.ndarray, horizon: int, context: int | None, allow_negative: bool
) -> Iterator[Chunk]:
    """Forecast each series from its origin. One whose origin is not past its start is left out."""
    architecture, targets = network.architecture, len(panel.with_role("target"))
    histories = np.minimum(origins, min(context or architecture.context, architecture.context))
    # Longest first, so that a chunk holds similar lengths and few time-attention buckets.
    waiting = np.argsort(-histories, kind="stable")[: (histories > 0).sum()]
    budget = CHUNK_ACTIVATIONS.get(network.reg.device.type, 2**22) // architecture.width
    while len(waiting):
        history = int(histories[waiting[0]])
        fitting = budget // (len(panel.columns) * row_tokens(history, horizon, architecture.patch_size))
        series, waiting = np.split(waiting, [max(fitting, 1)])
        block = panel.cut(series, origins[series], history, horizon)
        windows, used = build_windows(block, panel.columns, history)
        quantiles = np.full((len(block), targets, horizon, len(architecture.quantiles)), np.nan)
        if used.any():
            quantiles[used[:, :targets]] = np.sort(predict_windows(network, windows), axis=-1)
        past = block[:, :targets, :history]
        low, high = np.fmin.reduce(past, axis=2), np.fmax.reduce(past, axis=2)
        # The model has no scale for a flat history; its output there is rounding noise around that value.
        quantiles[low == high] = low[low == high, None, None]
        floors = sales_floors(past, allow_negative)
        yield Chunk(series, block, history, used, np.maximum(quantiles, floors[..., None, None]), floors)


def sales_floors(past: np.ndarray, allow_negative: bool) -> np.ndarray:
    """0 for a history that looks like sales: no negative value, and whole numbers or some zeros."""
    low = np.fmin.reduce(past, axis=-1)
    sales = (low == 0) | ((low > 0) & ~(np.abs(past - np.round(past)) > 0).any(axis=-1))
    return np.where(sales & (not allow_negative), 0.0, -np.inf)
