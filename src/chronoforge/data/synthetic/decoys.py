"""Rows that have nothing to do with their group. A model that never met any is misled by each one."""

import numpy as np
from numpy.random import Generator

from chronoforge.config.architecture import Kind
from chronoforge.data.panel import Column
from chronoforge.data.synthetic.families import mixed_family
from chronoforge.data.synthetic.parts import chance, log_uniform, periods, uniform, wander


def decoys(rng: Generator, kind: Kind, groups: int, count: int, length: int) -> tuple[np.ndarray, list[Column]]:
    """(group, row, time): useless covariates in a covariate group, and unrelated targets in any other."""
    rows = groups * count
    x = mixed_family(rng, length)(rng, periods(rng, rows, length), length)
    if kind != "covariate":
        return x.reshape(groups, count, length), [Column("target", "target")] * count
    drifting = wander(rng, log_uniform(rng, rows, 0.1, 500), length)
    drifting = np.where(chance(rng, rows, 0.25), drifting > uniform(rng, rows, 0, 1.5), drifting)
    columns = [Column("decoy", "known" if rng.random() < 0.8 else "past") for _ in range(count)]
    return np.where(chance(rng, rows, 0.65), drifting, x).reshape(groups, count, length), columns
