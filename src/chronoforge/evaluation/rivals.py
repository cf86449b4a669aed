"""The baselines' forecasts in a backtest, finished as a model's are."""

from importlib.util import find_spec

import numpy as np

from chronoforge.data.pieces import joined_each
from chronoforge.data.tables.reading import Cut
from chronoforge.errors import notice
from chronoforge.evaluation.baselines import seasonal_naive
from chronoforge.evaluation.boosting import Boosting
from chronoforge.evaluation.rolling import Rolling
from chronoforge.forecast.engine import Chunk
from chronoforge.forecast.floors import floors_of
from chronoforge.forecast.options import Options
from chronoforge.forecast.output import Forecast
from chronoforge.forecast.predictor import seasons_of
from chronoforge.forecast.quantiles import mean_of
from chronoforge.forecast.totals import as_totals

NAIVE, BOOSTED = "seasonal-naive", "lightgbm"
BASELINE_CONTEXT = 2048  # of history that a baseline's totals are judged on


class Baselines:
    def __init__(self, rolling: Rolling, options: Options) -> None:
        self.options = options
        self.boosting = Boosting(rolling, options) if find_spec("lightgbm") else None
        if not self.boosting:
            notice("LightGBM is not installed, so that baseline is left out. It is in chronoforge's `lightgbm` extra.")

    def forecast(self, window: int, cut: Cut) -> dict[str, Forecast]:
        found = {NAIVE: naive_forecast(cut, self.options)}
        if self.boosting:
            found[BOOSTED] = finished(cut, self.boosting.quantiles(window, cut), self.options)
        return found


def naive_forecast(cut: Cut, options: Options) -> Forecast:
    (table, origins), levels, seasons = cut, np.array(options.quantiles), seasons_of(cut.table, options)
    naive = np.full((len(origins), len(table.spec.target_names), options.horizon, len(levels)), np.nan)
    for series, target in np.ndindex(naive.shape[:2]):
        if len(history := table.panel.series(series)[target, : origins[series]]):
            naive[series, target] = seasonal_naive(history, seasons[series], options.horizon, levels)
    return finished(cut, naive, options)


def finished(cut: Cut, quantiles: np.ndarray, options: Options) -> Forecast:
    """A baseline gets the same floor and the same way to totals as a model."""
    (table, origins), targets, parts = cut, quantiles.shape[1], []
    levels, seasons = np.array(options.quantiles), seasons_of(table, options)
    history = int(np.clip(origins.max(), 1, BASELINE_CONTEXT))
    floors = floors_of(table.panel, origins, options.allow_negative)
    for series in np.array_split(table.timeline.series, len(origins) // 500 + 1):
        block = table.panel.cut(series, origins[series], history, options.horizon)
        used = ~np.isnan(block[..., :history]).all(axis=2)
        floored = np.maximum(quantiles[series], floors[series, :, None, None])
        floored[~used[:, :targets]] = np.nan
        chunk = Chunk(series, block, history, used, floored, floors[series], np.zeros_like(used))
        chunk = as_totals(chunk, table.panel.columns, levels, seasons) if options.total else chunk
        mean = mean_of(chunk.quantiles, levels) if chunk.summed_means is None else chunk.summed_means
        parts.append([mean, chunk.quantiles])
    means, quantiles = joined_each(parts)
    return Forecast(table, origins, levels, means, quantiles, options.horizon)
