"""Arithmetic on distributions that are given by their quantiles, along the last axis."""

import numpy as np

DECILES = np.arange(1, 10) / 10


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


def mean_of(quantiles: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The integral of the quantile function that `at_levels` describes."""
    edges = np.concatenate([[0.0], (levels[1:] + levels[:-1]) / 2, [1.0]])
    lowest = quantiles[..., :1]
    return lowest[..., 0] + (quantiles - lowest) @ np.diff(edges)


def of_weighted_samples(samples: np.ndarray, weights: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    order = np.argsort(samples, axis=-1)
    ordered, reached = np.take_along_axis(samples, order, -1), np.cumsum(weights[order], axis=-1)
    above = np.stack([(reached <= level).sum(axis=-1) for level in wanted], axis=-1).clip(max=len(weights) - 1)
    below = np.maximum(above - 1, 0)
    start, end = np.take_along_axis(reached, below, -1), np.take_along_axis(reached, above, -1)
    lower, upper = np.take_along_axis(ordered, below, -1), np.take_along_axis(ordered, above, -1)
    return lower + (wanted - start) / np.maximum(end - start, 1e-12) * (upper - lower)
