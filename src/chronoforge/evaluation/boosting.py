"""The LightGBM baseline: one quantile model for each level, over all series, predicting each step directly."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from chronoforge.batch import Scaling
from chronoforge.data.tables.reading import Cut, Snapshot
from chronoforge.data.tables.table import Table
from chronoforge.data.windows import with_encoded_categories
from chronoforge.evaluation.rolling import Rolling
from chronoforge.forecast.calibration import time_tiers
from chronoforge.forecast.options import Options
from chronoforge.forecast.predictor import seasons_of

TRAINING_ROWS, STEPS_PER_ORIGIN, FITS, ROUNDS = 60_000, 12, 4, 150
FEWEST_ROWS = 3
BLOCK_VALUES = 2**23
_SETTINGS = {"objective": "quantile", "learning_rate": 0.08, "num_leaves": 31, "min_data_in_leaf": 30, "max_bin": 127}
_SETTINGS |= {"feature_fraction": 0.8, "deterministic": True, "force_col_wise": True, "verbosity": -1}


class Boosting:
    """A few fits serve all cutoffs. Each is made on the table as it stood before every cutoff that it serves."""

    def __init__(self, rolling: Rolling, options: Options) -> None:
        self.rows, self.options, self.levels = rolling.rows, options, np.array(options.quantiles)
        self.tiers, ends = rolling.ends.copy(), rolling.ends[:, rolling.whole.numbers]
        begun = ends > rolling.rows.first_ticks.min()
        ends[begun] = time_tiers(ends[begun], FITS)
        self.tiers[:, rolling.whole.numbers] = ends
        self.fits: dict[int, tuple[int, list[list[Any]]]] = {}

    def quantiles(self, window: int, cut: Cut) -> np.ndarray:
        """(series, target, step, level)"""
        (table, origins), horizon = cut, self.options.horizon
        quantiles = np.full((len(origins), len(table.spec.target_names), horizon, len(self.levels)), np.nan)
        tiers = self.tiers[window, table.numbers]
        for tier in np.unique(tiers).tolist():
            season, by_target = self.fits[tier] = self.fits.get(tier) or self._fitted(tier)
            features = _Features(table, horizon, season)
            for target, models in enumerate(by_target):
                for part in features.batches(np.flatnonzero((tiers == tier) & (origins > 0)), horizon):
                    steps = np.tile(np.arange(horizon), (len(part), 1))
                    inputs, _, scaling = features.build(part, origins[part], steps, target)
                    # With nothing earlier to learn from, the recent mean is all that there is.
                    scaled = np.column_stack([model.predict(inputs) for model in models] or [np.zeros(len(inputs))])
                    scaled = np.sort(scaled).reshape(len(part), horizon, -1)
                    quantiles[part, target] = scaling.mean[..., None] + scaling.deviation[..., None] * scaled
        return quantiles

    def _fitted(self, end: int) -> tuple[int, list[list[Any]]]:
        """The season that the features go by, and for each target a model for each level."""
        targets, earlier = range(len(self.rows.targets)), replace(self.rows.before(end), as_of=None)
        if earlier.runs.counts.max(initial=0) < FEWEST_ROWS:
            return 1, [[] for _ in targets]
        # Series that had ended by then stay as short as they are, unless their absent rows are zeros.
        table = Snapshot(earlier, end if earlier.spec.absent == "zero" else None).cut().table
        season = int(np.median(seasons_of(table, self.options)))
        return season, [_fit(_Features(table, self.options.horizon, season), target, self.levels) for target in targets]


def _fit(features: "_Features", target: int, levels: np.ndarray) -> list[Any]:
    import lightgbm

    ends, rng = features.table.panel.lengths, np.random.default_rng(0)
    choices = np.cumsum(np.maximum(ends - 2, 0))
    per_origin = min(STEPS_PER_ORIGIN, features.horizon)
    picks = np.sort(rng.choice(choices[-1], min(choices[-1], TRAINING_ROWS // per_origin), replace=False))
    series = np.searchsorted(choices, picks, side="right")
    origins = ends[series] - (choices[series] - picks)
    inputs, labels = [], []
    for part in features.batches(np.arange(len(picks)), per_origin):
        steps = rng.random((len(part), features.horizon)).argsort(axis=1)[:, :per_origin]
        rows, actuals, _ = features.build(series[part], origins[part], steps, target)
        inputs.append(rows[~np.isnan(actuals)])
        labels.append(actuals[~np.isnan(actuals)])
    if sum(map(len, labels)) < 2:
        return []
    data = lightgbm.Dataset(np.concatenate(inputs), np.concatenate(labels), params=_SETTINGS)
    return [lightgbm.train(_SETTINGS | {"alpha": level}, data, ROUNDS) for level in levels]


class _Features:
    def __init__(self, table: Table, horizon: int, season: int) -> None:
        self.table, self.horizon = table, horizon
        self.season = season if season > 1 else 4
        self.history = max(8 * self.season, 56)

    def batches(self, windows: np.ndarray, steps: int) -> list[np.ndarray]:
        size = len(self.table.panel.columns) * (self.history + self.horizon) + 64 * steps
        return np.array_split(windows, len(windows) * size // BLOCK_VALUES + 1) if len(windows) else []

    def build(
        self, series: np.ndarray, origins: np.ndarray, steps: np.ndarray, target: int
    ) -> tuple[np.ndarray, np.ndarray, Scaling]:
        """Inputs and labels for the given (window, step), with each column standardised by its recent history."""
        panel, history, season = self.table.panel, self.history, self.season
        block = with_encoded_categories(panel.cut(series, origins, history, self.horizon), panel.columns, history)
        scalings = [Scaling.of(block[:, index, :history]) for index in range(len(panel.columns))]
        columns = [scaling.standardise(block[:, index]).clip(-50, 50) for index, scaling in enumerate(scalings)]
        own, scaling = columns[target], scalings[target]
        past, at = own[:, :history], history + steps

        cycles = steps // season + 1
        seasonal = [np.take_along_axis(own, at - (cycles + back) * season, 1) for back in range(8 - 1)]
        features = [steps, *seasonal, _mean(np.stack(seasonal, -1)), *(past[:, [-lag]] for lag in range(1, 8))]
        for width in (3, season, 4 * season):
            mean = _mean(past[:, -width:])[:, None]
            features += [mean, np.sqrt(_mean((past[:, -width:] - mean) ** 2))[:, None]]
        features += [
            scaling.mean / scaling.deviation,
            np.log(scaling.deviation),
            *self._calendar(series, origins, steps),
        ]
        for index, (column, values) in enumerate(zip(panel.columns, columns, strict=True)):
            if index != target:
                features += [values[:, [history - 1]], _mean(values[:, history - season : history])[:, None]]
            if column.role == "known":
                now = np.take_along_axis(values, at, 1)
                features += [now, *(now - np.take_along_axis(values, at - lag, 1) for lag in (1, cycles * season))]
        inputs = np.stack(np.broadcast_arrays(*features), axis=-1, dtype=np.float32).reshape(steps.size, -1)
        labels = np.where(scaling.flat, np.nan, np.take_along_axis(own, at, 1)).ravel()
        return inputs, labels, scaling

    def _calendar(self, series: np.ndarray, origins: np.ndarray, steps: np.ndarray) -> list[np.ndarray]:
        timeline = self.table.timeline
        ticks = timeline.ticks(series.repeat(steps.shape[1]), (origins[:, None] + steps).ravel())
        if timeline.clock.is_steps:
            return [(ticks % self.season).reshape(steps.shape)]
        when = pd.DatetimeIndex(timeline.clock.wall(ticks).view("M8[us]"))
        parts = (when.hour * 60 + when.minute, when.day_of_week, when.day, when.day_of_year)
        return [part.to_numpy().reshape(steps.shape) for part in parts]


def _mean(values: np.ndarray) -> np.ndarray:
    count = (~np.isnan(values)).sum(axis=-1)
    return np.nansum(values, axis=-1) / np.where(count, count, np.nan)
