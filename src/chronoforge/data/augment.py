"""Distortions that keep a pretrained model from leaning on how tidy its sources are."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from chronoforge.batch import Scaling, Windows

CLOSING_CYCLES = (7, 24, 48, 96)


def augment(windows: Windows, rng: Generator) -> Windows:
    """Flip, rescale, censor or blank a few rows each. Every level comes from the history alone."""
    values, history = windows.values.copy(), windows.history
    steps = np.arange(values.shape[1])

    def some(share: float) -> np.ndarray:
        return np.flatnonzero(rng.random(len(values)) < share)

    values[some(0.05)] *= -1

    if (rows := some(0.03)).size:
        # The model removes a constant scale by itself, so the scale drifts.
        centre = Scaling.of(values[rows, :history]).mean
        drift = np.exp(rng.normal(0, 0.7, (len(rows), 1)) * steps / len(steps))
        values[rows] = centre + (values[rows] - centre) * drift

    if (rows := some(0.03)).size:
        scaling = Scaling.of(values[rows, :history])
        side = rng.choice([-1, 1], (len(rows), 1))
        limit = side * scaling.mean + rng.uniform(0, 1.5, (len(rows), 1)) * scaling.deviation
        values[rows] = side * np.minimum(side * values[rows], limit)

    if (rows := some(0.04)).size:
        # A launch, a merger or a collapse: before it, the series had another size.
        floor = np.fmin(np.fmin.reduce(values[rows, :history], axis=1, keepdims=True), 0)
        size = np.exp(rng.normal(0, 0.8, floor.shape)) * (rng.random(floor.shape) < 0.7)
        since = history * (1 - rng.uniform(0.15, 0.9, floor.shape) ** 2)
        share = 1 / (1 + np.exp(((steps - since) / np.exp(rng.uniform(-2, 1.5, floor.shape))).clip(-30, 30)))
        values[rows] = floor + (values[rows] - floor) * (1 + (size - 1) * share.round(3))

    if (rows := some(0.05)).size:
        start = rng.integers(0, history, (len(rows), 1))
        stop = np.minimum(start + rng.uniform(0, 0.5, (len(rows), 1)) ** 2 * history, history)
        scattered = rng.random((len(rows), len(steps))) < rng.uniform(-0.2, 0.3, (len(rows), 1))
        values[rows] = np.where((steps >= start) & (steps < stop) | scattered, np.nan, values[rows])

    if (rows := some(0.02)).size:
        # Closed at night, or at weekends.
        cycle = rng.choice(CLOSING_CYCLES, (len(rows), 1))
        phase = (steps + rng.integers(0, cycle)) % cycle / cycle
        closed = (phase < rng.uniform(0.1, 0.65, cycle.shape)) & (history > 4 * cycle)
        values[rows] = np.where(closed, np.nan, values[rows])
    return replace(windows, values=values)


def mix_up(windows: Windows, rng: Generator) -> Windows:
    """Blend each row with up to two others, each standardised by its own history. A flat one has no scale for that."""
    scaling = Scaling.of(windows.values[:, : windows.history])
    varied, values = ~scaling.flat[:, 0], windows.values.astype(np.float32)
    standard = scaling.standardise(windows.values)[varied]
    weights = rng.dirichlet([1.5] * 3, len(standard)).T[..., None]
    weights[2] *= rng.random((len(standard), 1)) < 0.5
    values[varied] = sum(weight * np.roll(standard, shift, axis=0) for shift, weight in enumerate(weights))
    return replace(windows, values=values)
