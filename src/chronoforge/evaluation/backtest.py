"""Rolling cutoffs over a table: models against seasonal naive and LightGBM."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from chronoforge.checkpoint.folder import Notes
from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.files import TableInput
from chronoforge.data.tables.table import Table, read_table
from chronoforge.errors import InputError, notice
from chronoforge.evaluation.baselines import seasonal_naive
from chronoforge.evaluation.boosting import boosted_quantiles
from chronoforge.evaluation.caveats import measured_afterwards, trained_on_period
from chronoforge.evaluation.metrics import Truth, score
from chronoforge.forecast.engine import Chunk, sales_floors
from chronoforge.forecast.forecaster import Forecaster
from chronoforge.forecast.history import resampled
from chronoforge.forecast.notices import Notices
from chronoforge.forecast.options import Options, split_options
from chronoforge.forecast.output import Forecast
from chronoforge.forecast.predictor import Predictor, seasons_of
from chronoforge.forecast.quantiles import mean_of
from chronoforge.forecast.totals import as_totals

NAIVE, BOOSTED = "seasonal-naive", "lightgbm"
BASELINE_CONTEXT = 2048  # of history that a baseline's floor and totals are judged on


@dataclass(frozen=True)
class Backtest:
    table: Table
    options: Options
    truth: Truth
    forecasts: dict[str, list[Forecast]]  # by model, one for each cutoff
    metrics: pd.DataFrame
    caveats: list[str]

    def forecast_frame(self) -> pd.DataFrame:
        frames = []
        for model, forecasts in self.forecasts.items():
            for window, (forecast, actuals) in enumerate(zip(forecasts, self.truth.actuals, strict=True), 1):
                frame = forecast.frame(model=model, window=window, actual=actuals.ravel())
                frames.append(frame[frame["mean"].notna()])
        return pd.concat(frames, ignore_index=True)

    def overall(self) -> pd.DataFrame:
        rows = self.metrics[self.metrics["segment"] == "all"]
        wide = rows.pivot(index="model", columns="metric", values="value")
        return wide.loc[list(self.forecasts), rows["metric"].unique()].rename_axis(index=None, columns=None)


def backtest(models: Mapping[str, Forecaster], data: TableInput, windows: int, **given: Any) -> Backtest:
    """Forecast each series' last `windows` horizons, each from the data before it. Options are as for `predict`."""
    notes = next((model.notes for model in models.values() if model.notes.columns), Notes())
    spec, options = split_options(given, notes)
    asked = np.unique(options.quantiles)
    # MASE needs the median, and P10 is what stock levels are set on.
    options = options.but(quantiles=tuple(np.unique([*asked, 0.1, 0.5])))
    for model in models.values():
        model.check(options)
    table, cutoffs, truth = rolling_windows(data, spec, options, windows)

    forecasts, notices = {}, Notices(table)
    for name, model in models.items():
        predictor = Predictor(model.network, table, options)
        progress = tqdm(cutoffs, desc=name, unit="window", delay=5, leave=False)
        forecasts[name] = [predictor.forecast(origins, notices) for origins in progress]
    notices.tell()
    forecasts |= _baselines(table, cutoffs, options)

    overlaps = {name: trained_on_period(name, model.notes, table, cutoffs[0]) for name, model in models.items()}
    caveats = [*filter(None, overlaps.values()), *measured_afterwards(table)]
    for caveat in caveats:
        notice(caveat)
    scores = []
    for name, found in forecasts.items():
        scored = score(truth, np.stack([forecast.quantiles for forecast in found]), found[0].levels, asked)
        if any(overlaps.values()):
            scored.loc[len(scored)] = "all", "trained_on_period", float(bool(overlaps.get(name)))
        scores.append(scored.assign(model=name)[["model", *scored]])
    return Backtest(table, options, truth, forecasts, pd.concat(scores, ignore_index=True), caveats)


def rolling_windows(
    data: TableInput, spec: TableSpec, options: Options, windows: int
) -> tuple[Table, np.ndarray, Truth]:
    """The table, its (window, series) cutoffs, and what happened after each."""
    table = read_table(data, spec)
    if options.resample:
        table = resampled(table, options)[0]
    cutoffs = _cutoffs(table, windows, options.horizon)
    truth = Truth.of(table.panel, cutoffs, options.horizon, seasons_of(table, options), options.total)
    if np.isnan(truth.actuals).all():
        raise InputError(f"{table.origin} has no actual to score in those windows. Change --horizon or --windows.")
    return table, cutoffs, truth


def _cutoffs(table: Table, windows: int, horizon: int) -> np.ndarray:
    """(window, series), earliest first. Rows that end every series with empty targets are a plan, not actuals."""
    panel, planned = table.panel, table.panel.lengths.max()
    for series in range(len(panel.lengths)):
        observed = ~np.isnan(panel.series(series)[panel.with_role("target"), ::-1]).all(axis=0)
        if observed.any() and not (planned := min(planned, observed.argmax())):
            break
    longest = panel.lengths.max() - planned
    if not 0 < windows * horizon < longest:
        raise InputError(
            f"{windows} windows of {horizon} steps need more than {windows * horizon} steps, and the longest series "
            f"of {table.origin} has {longest}. Lower --windows or --horizon."
        )
    return panel.lengths - planned - horizon * np.arange(windows, 0, -1)[:, None]


def _baselines(table: Table, cutoffs: np.ndarray, options: Options) -> dict[str, list[Forecast]]:
    panel, levels, seasons = table.panel, np.array(options.quantiles), seasons_of(table, options)
    naive = np.full((*cutoffs.shape, len(table.spec.target_names), options.horizon, len(levels)), np.nan)
    for window, series, target in np.ndindex(naive.shape[:3]):
        if len(history := panel.series(series)[target, : max(cutoffs[window, series], 0)]):
            naive[window, series, target] = seasonal_naive(history, seasons[series], options.horizon, levels)
    found = {NAIVE: naive}
    if find_spec("lightgbm"):
        found[BOOSTED] = boosted_quantiles(table, list(cutoffs), options.horizon, int(np.median(seasons)), levels)
    else:
        notice("LightGBM is not installed, so that baseline is left out. It is in chronoforge's `lightgbm` extra.")
    return {
        name: [_finished(table, *window, options) for window in zip(cutoffs, quantiles, strict=True)]
        for name, quantiles in found.items()
    }


def _finished(table: Table, origins: np.ndarray, quantiles: np.ndarray, options: Options) -> Forecast:
    """A baseline gets the same floor and the same way to totals as a model."""
    levels, targets, parts = np.array(options.quantiles), quantiles.shape[1], []
    history = int(np.clip(origins.max(), 1, BASELINE_CONTEXT))
    for series in np.array_split(np.arange(len(origins)), len(origins) // 500 + 1):
        block = table.panel.cut(series, origins[series], history, options.horizon)
        used = ~np.isnan(block[..., :history]).all(axis=2)
        floors = sales_floors(block[:, :targets, :history], options.allow_negative)
        floored = np.where(
            used[:, :targets, None, None], np.maximum(quantiles[series], floors[..., None, None]), np.nan
        )
        chunk = Chunk(series, block, history, used, floored, floors)
        parts.append(
            as_totals(chunk, table.panel.columns, levels, seasons_of(table, options)) if options.total else chunk
        )
    quantiles = np.concatenate([part.quantiles for part in parts])
    return Forecast(table, origins, levels, mean_of(quantiles, levels), quantiles, options.horizon)
