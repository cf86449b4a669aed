"""Quantiles of the sum over a horizon: sample paths through each step's distribution, tied by a Gaussian copula."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import scipy  # loads its parts when they are first used

from chronoforge.data.panel import Column
from chronoforge.data.windows import with_encoded_categories
from chronoforge.forecast.engine import Chunk
from chronoforge.forecast.quantiles import at_scores, mean_of

PATHS = 400
SMOOTHING_RATES = (0.02, 0.1, 0.3, 0.9)
USUAL_CORRELATION, USUAL_WEIGHT = 0.3, 3.0  # the prior for short histories, which counts as this many horizons
RECENT_HORIZONS = 40
_SCORES = np.linspace(-4, 4, 161)


def as_totals(chunk: Chunk, columns: Sequence[Column], levels: np.ndarray, seasons: np.ndarray) -> Chunk:
    """The chunk with one step, which is the sum of its steps."""
    windows, targets, horizon, _ = chunk.quantiles.shape
    present, past = chunk.used[:, :targets], chunk.block[..., : chunk.history]
    correlations = step_correlations(past, columns, seasons[chunk.series], horizon)[present]
    totals = np.full((windows, targets, 1, len(levels)), np.nan)
    totals[present, 0] = total_quantiles(chunk.quantiles[present], levels, correlations, chunk.floors[present])
    return replace(chunk, quantiles=totals, summed_means=mean_of(chunk.quantiles, levels).sum(axis=2, keepdims=True))


def step_correlations(past: np.ndarray, columns: Sequence[Column], seasons: np.ndarray, horizon: int) -> np.ndarray:
    """(window, column, step) -> (window, target): how alike the errors of any two steps are."""
    past = with_encoded_categories(past, columns, past.shape[2])
    varied = np.fmax.reduce(past, axis=2) > np.fmin.reduce(past, axis=2)
    known = varied & [column.role == "known" for column in columns]
    found = np.empty((len(past), sum(column.role == "target" for column in columns)))
    for window, target in np.ndindex(found.shape):
        found[window, target] = error_correlation(
            past[window, target], past[window, known[window]], seasons[window], horizon
        )
    return found


def values_at(quantiles: np.ndarray, levels: np.ndarray, scores: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """(..., step, level) -> (..., step, path), at each path's normal `scores`."""
    nearest = np.rint((scores - _SCORES[0]) / (_SCORES[1] - _SCORES[0])).clip(0, len(_SCORES) - 1).astype(np.intp)
    return np.take_along_axis(np.maximum(at_scores(quantiles, levels, _SCORES), floors[..., None, None]), nearest, -1)


def total_quantiles(
    quantiles: np.ndarray, levels: np.ndarray, correlation: np.ndarray, floors: np.ndarray
) -> np.ndarray:
    """(row, step, level) -> (row, level). `correlation` (row,) holds between the errors of any two steps."""
    rows, horizon, _ = quantiles.shape
    common, own = _path_noise(horizon)
    totals = np.empty((rows, len(levels)))
    batch = max(1, 2**19 // own.size)
    for start in range(0, rows, batch):
        part = slice(start, start + batch)
        rho = correlation[part, None, None]
        scores = np.sqrt(rho + (1 - rho) / horizon) * common + np.sqrt(1 - rho) * own
        sums = values_at(quantiles[part], levels, scores, floors[part]).sum(axis=1)
        totals[part] = np.quantile(sums, levels, axis=1, method="hazen").T
    return totals


@lru_cache(4)
def _path_noise(horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """Normal scores: what a path's steps share, evenly spread so that few paths suffice, and the rest by step."""
    own = np.random.default_rng(0).standard_normal((horizon, PATHS))
    return scipy.special.ndtri((np.arange(PATHS) + 0.5) / PATHS), own - own.mean(axis=0)


def error_correlation(past: np.ndarray, known: np.ndarray, season: int, horizon: int) -> float:
    """How alike the errors within one horizon are, judged by exponential smoothing's errors over the history.

    `known` (covariate, step) and the season explain swings that the model foresees, so they are taken out first.
    """

    recent = slice(-max(RECENT_HORIZONS * horizon, 4 * season), None)
    past, known = past[recent], known[:, recent]
    observed = ~np.isnan(past)
    span = min(horizon, int(observed.sum()) // 3)
    if span < 2 or np.ptp(past[observed]) == 0:
        return USUAL_CORRELATION
    rest = _unexplained(past[observed], known[:, observed], np.flatnonzero(observed) % season, season)

    sums, squares = (np.convolve(values, np.ones(span), "valid")[1:] for values in (rest, rest**2))
    best = (np.inf, 0.0)
    for rate in SMOOTHING_RATES:
        start = [(1 - rate) * rest[: round(1 / rate)].mean()]
        level = scipy.signal.lfilter([rate], [1, rate - 1], rest, zi=start)[0][: len(sums)]
        step_errors = np.mean(squares - 2 * level * sums + span * level**2)
        best = min(best, (step_errors, np.mean((sums - span * level) ** 2)))
    if best[0] < 1e-9:
        return USUAL_CORRELATION
    measured, weight = np.clip((best[1] / best[0] - 1) / (span - 1), 0, 1), len(sums) / horizon
    return float((weight * measured + USUAL_WEIGHT * USUAL_CORRELATION) / (weight + USUAL_WEIGHT))


def _unexplained(values: np.ndarray, known: np.ndarray, phases: np.ndarray, season: int) -> np.ndarray:
    values = (values - values.min()) / np.ptp(values)
    columns = np.vstack([values, known[~np.isnan(known).all(axis=1)]])
    columns = np.nan_to_num(columns - np.nanmean(columns, axis=1, keepdims=True))
    if len(values) >= 2 * season > 2:
        counts = np.maximum(np.bincount(phases, minlength=season), 1)
        columns -= np.stack([np.bincount(phases, column, season) / counts for column in columns])[:, phases]
    if 1 < len(columns) < len(values) / 3:
        columns /= np.maximum(np.abs(columns).max(axis=1, keepdims=True), 1e-12)
        changes = np.diff(columns)  # levels would share trends by chance
        effects = np.linalg.lstsq(changes[1:].T, changes[0], rcond=1e-6)[0]
        return columns[0] - effects @ columns[1:]
    return columns[0]
