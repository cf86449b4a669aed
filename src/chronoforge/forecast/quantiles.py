"""Arithmetic on distributions that are given by their quantiles, along the last axis."""

import numpy as np
import scipy  # loads its parts when they are first used

DECILES = np.arange(1, 10) / 10
SCORE_LIMIT = 6.0


def at_levels(quantiles: np.ndarray, levels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Interpolate linearly between levels; beyond the outermost ones the quantile stays as it is."""
    position = np.interp(wanted, levels, np.arange(len(levels)))
    below = position.astype(int)
    lower, upper = quantiles[..., below], quantiles[..., np.minimum(below + 1, len(levels) - 1)]
    return lower + (position - below) * (upper - lower)


def quantile_loss(quantiles: np.ndarray, actuals: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Twice the pinball loss, averaged over the levels."""
    error = actuals[..., None] - quantiles
    return 2 * np.mean(error * (levels - (error < 0)), axis=-1)


def level_mass(levels: np.ndarray) -> np.ndarray:
    """The weight of each level when quantiles are pooled as samples, as Chronos-2 defines it."""
    edges = np.concatenate([[0.0], levels, [1.0]])
    mass = edges[2:] - edges[:-2]
    return mass / mass.sum()


def level_edges(levels: np.ndarray) -> np.ndarray:
    """Bounds of the range of levels that each one stands for."""
    return np.concatenate([[0.0], (levels[1:] + levels[:-1]) / 2, [1.0]])


def mean_of(quantiles: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The integral of the quantile function that `at_levels` describes."""
    lowest = quantiles[..., :1]
    return lowest[..., 0] + (quantiles - lowest) @ np.diff(level_edges(levels))


def of_weighted_samples(samples: np.ndarray, weights: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    order = np.argsort(samples, axis=-1)
    ordered, reached = np.take_along_axis(samples, order, -1), np.cumsum(weights[order], axis=-1)
    above = np.stack([(reached <= level).sum(axis=-1) for level in wanted], axis=-1).clip(max=len(weights) - 1)
    below = np.maximum(above - 1, 0)
    start, end = np.take_along_axis(reached, below, -1), np.take_along_axis(reached, above, -1)
    lower, upper = np.take_along_axis(ordered, below, -1), np.take_along_axis(ordered, above, -1)
    return lower + (wanted - start) / np.maximum(end - start, 1e-12) * (upper - lower)


def at_scores(quantiles: np.ndarray, levels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Quantiles at normal scores, (score,) or one set for each distribution; the outermost slopes go on."""
    knots = scipy.special.ndtri(levels)
    below = np.searchsorted(knots, scores).clip(1, len(knots) - 1) - 1
    if scores.ndim == 1:
        lower, upper = quantiles[..., below], quantiles[..., below + 1]
    else:
        lower, upper = (np.take_along_axis(quantiles, index, -1) for index in (below, below + 1))
    return lower + (scores - knots[below]) / (knots[below + 1] - knots[below]) * (upper - lower)


def score_of(quantiles: np.ndarray, levels: np.ndarray, actuals: np.ndarray, tiebreak: np.ndarray) -> np.ndarray:
    """The inverse of `at_scores`. An actual equal to several quantiles is placed among them by `tiebreak` (0 to 1)."""
    knots = scipy.special.ndtri(levels)
    under, reached = (quantiles < actuals[..., None]).sum(axis=-1), (quantiles <= actuals[..., None]).sum(axis=-1)
    below = under.clip(1, len(knots) - 1) - 1
    lower, upper = (np.take_along_axis(quantiles, index[..., None], -1)[..., 0] for index in (below, below + 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        between = knots[below] + (actuals - lower) / (upper - lower) * (knots[below + 1] - knots[below])
    edges = level_edges(levels)
    tied = scipy.special.ndtri(edges[under] + tiebreak * (edges[reached] - edges[under]))
    return np.where(reached > under, tied, between).clip(-SCORE_LIMIT, SCORE_LIMIT)
