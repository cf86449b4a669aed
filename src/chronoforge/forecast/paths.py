"""Sample paths of many series at once, whose errors go together as their past errors did."""

from collections.abc import Iterator

import numpy as np

from chronoforge.forecast.floors import floors_of
from chronoforge.forecast.options import Options
from chronoforge.forecast.output import Forecast
from chronoforge.forecast.predictor import seasons_of
from chronoforge.forecast.totals import step_correlations, values_at

PATHS = 1000
HISTORY = 2048  # that shows how errors persist
OWN_SHARE = 0.05  # of a series' variance that is always its own, as few past errors cannot show all of it
BATCH_VALUES = 2**22


def sample_paths(
    forecast: Forecast, errors: np.ndarray, options: Options, persistent: bool = True
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of series, and their (series, target, step, path). `errors` are normal scores, (series, target, time).

    All series weigh their past errors by the same random numbers. That gives them those errors' correlations, at a
    cost that is linear in their number. Without `persistent`, the steps of a path are independent.
    """
    table, origins, (_, targets, horizon) = forecast.table, forecast.origins, forecast.mean.shape
    rng, floors = np.random.default_rng(0), floors_of(table.panel, origins, options.allow_negative)

    def normal(*shape: int) -> np.ndarray:
        half = rng.standard_normal((*shape, 1 + horizon, PATHS // 2), np.float32)
        return np.concatenate([half, -half], axis=-1)

    shared = normal(errors.shape[2])
    present = np.flatnonzero(~np.isnan(forecast.mean).all(axis=(1, 2)))
    for series in np.array_split(present, len(present) * targets * horizon * PATHS // BATCH_VALUES + 1):
        if not len(series):
            continue
        past = np.nan_to_num(errors[series]).astype(np.float32)
        size = np.linalg.norm(past, axis=2, keepdims=True)
        explained = (1 - OWN_SHARE) * (size > 0)
        scores = np.tensordot(past * (np.sqrt(explained) / np.maximum(size, 1e-9)).astype(np.float32), shared, 1)
        scores += np.sqrt(1 - explained, dtype=np.float32)[..., None] * normal(len(series), targets)
        rho = np.zeros((len(series), targets, 1, 1), np.float32)
        if persistent:
            history = int(min(origins[series].max(), HISTORY))
            block = table.panel.cut(series, origins[series], history, 0)
            rho[..., 0, 0] = step_correlations(block, table.panel.columns, seasons_of(table, options)[series], horizon)
        scores = np.sqrt(rho) * scores[:, :, :1] + np.sqrt(1 - rho) * scores[:, :, 1:]
        yield series, values_at(forecast.quantiles[series], forecast.levels, scores, floors[series])
