"""Clean tasks of one skill each: repeating a season, and reading covariates' effects from the history.

On drills a model finds these in about a million tokens, far sooner than under the noise of realistic series.
"""

import numpy as np
from numpy.random import Generator

from chronoforge.data.panel import Column
from chronoforge.data.synthetic.parts import chance, log_uniform, normal, season, standardised, uniform, wander


def drills(rng: Generator, period: np.ndarray, size: int, length: int) -> tuple[np.ndarray, list[Column]]:
    """(group, row, time): a target, and `size - 1` known covariates."""
    groups = len(period)
    cycle = np.take_along_axis(normal(rng, groups, int(period.max())), np.arange(length) % period.astype(np.int64), 1)
    x = np.where(chance(rng, groups, 0.6), cycle, season(rng, period, length, (0.3, 1.8)))
    rows = groups * (size - 1)
    covariates = np.zeros((groups, 0, length), np.float32)
    if rows:
        values = wander(rng, log_uniform(rng, rows, 0.1, 15), length)
        flag = chance(rng, rows, 0.3)
        values = np.where(flag, standardised((values > uniform(rng, rows, 0, 1)) * 1.0), values)
        raises = chance(rng, rows, np.where(flag, 0.85, 0.55))
        effect = uniform(rng, rows, 0.2, 1) * np.where(raises, 1, -1) * chance(rng, rows, 0.8)
        covariates = values.reshape(groups, size - 1, length)
        moved = (effect.reshape(groups, size - 1, 1) * covariates).sum(axis=1)
        x = x * chance(rng, groups, 0.25) * uniform(rng, groups, 0.2, 1) + moved
    x = x + log_uniform(rng, groups, 0.02, 0.25) * normal(rng, groups, length)
    columns = [Column("target", "target"), *[Column("driver", "known")] * (size - 1)]
    return np.concatenate([x[:, None], covariates], axis=1, dtype=np.float32), columns
