"""Multivariatizers: they tie single series into groups, as blocks of (group, row, time)."""

import numpy as np
from numpy.random import Generator

from chronoforge.data.panel import Column
from chronoforge.data.synthetic.families import Family
from chronoforge.data.synthetic.parts import (
    chance,
    delayed,
    held,
    log_uniform,
    normal,
    observed,
    periods,
    standardised,
    uniform,
)

MAX_LAG = 48
# How often a covariate of each form raises the target: promotions mostly lift sales, and prices lower them.
RAISES = {"series": 0.65, "flag": 0.8, "price": 0.1, "category": 0.5}


def _siblings(rng: Generator, family: Family, groups: int, size: int, length: int) -> np.ndarray:
    """Independent standardised series; those of one group have the same season length."""
    period = np.repeat(periods(rng, groups, length), size, axis=0)
    return standardised(family(rng, period, length)).reshape(groups, size, length)


def related(rng: Generator, family: Family, groups: int, size: int, history: int, horizon: int) -> np.ndarray:
    """Series that follow one shared pattern more or less closely. Some began only lately."""
    rows, length = groups * size, history + horizon
    parts = _siblings(rng, family, groups, size + 1, length)
    own = (log_uniform(rng, groups, 0.15, 3).repeat(size, 0) * log_uniform(rng, rows, 0.6, 1.6)).reshape(groups, -1, 1)
    x = observed(rng, (parts[:, :1] + own * parts[:, 1:]).reshape(rows, length))
    age = np.where(chance(rng, rows, 0.12), rng.integers(3, 17, (rows, 1)), history)
    return np.where(np.arange(length) < history - age, np.nan, x).reshape(groups, size, length)


def system(rng: Generator, family: Family, groups: int, size: int, history: int, horizon: int) -> np.ndarray:
    """Variables that mix the same latent series, at one time or with leads and lags."""
    rows, length = groups * size, history + horizon
    latent = _siblings(rng, family, groups, size, length + MAX_LAG)
    mixing = (normal(rng, rows, size) * chance(rng, rows, min(1, 1.5 / size), size)).reshape(groups, size, size)
    mixing[:, :, 0] += normal(rng, groups, size)
    # Not `@`: the threads of numpy's BLAS would spin on the cores that torch is training on.
    mixed = np.einsum("gvl,glt->gvt", mixing, latent)
    x = (mixed + log_uniform(rng, groups, 0.1, 1)[..., None] * latent).reshape(rows, -1)
    lag = rng.integers(0, MAX_LAG + 1, (rows, 1)) * chance(rng, groups, 0.4).repeat(size, 0)
    return observed(rng, delayed(x, lag, length), exponential=0.2, counted=0.05).reshape(groups, size, length)


def driven(
    rng: Generator, family: Family, groups: int, size: int, history: int, horizon: int
) -> tuple[np.ndarray, list[Column]]:
    """Targets moved by covariates: other series, flags, prices and categories. Some have no effect."""
    length, span = history + horizon, history + horizon + MAX_LAG
    targets = 2 if size > 3 and rng.random() < 0.15 else 1
    forms = rng.choice(["series", "flag", "price", "category"], size - targets, p=[0.48, 0.24, 0.2, 0.08])
    latent = _siblings(rng, family, groups, targets + int((forms == "series").sum()), span)
    spare = iter(latent[:, targets:].swapaxes(0, 1))
    x = latent[:, :targets, MAX_LAG:] * log_uniform(rng, groups, 0.15, 1.5)[..., None]

    columns, shown = [Column("target", "target")] * targets, []
    for form in forms:
        values, effect = _covariate(rng, form, next(spare) if form == "series" else np.empty((groups, span)))
        known = rng.random() < 0.85
        # A past covariate helps only if it leads the target.
        lag = rng.integers(1, 4 if known else MAX_LAG + 1, (groups, 1)) * chance(rng, groups, 0.05 if known else 0.6)
        sign = np.where(chance(rng, groups, RAISES[form], targets), 1, -1)
        strength = sign * log_uniform(rng, groups, 0.25, 1.5) * chance(rng, groups, 0.8)
        x += strength[..., None] * delayed(standardised(effect), lag, length)[:, None]
        columns.append(Column(str(form), "known" if known else "past", form == "category"))
        shown.append(values[:, None, MAX_LAG:])
    measured = observed(rng, x.reshape(-1, length), exponential=0.4, counted=0.1).reshape(x.shape)
    return np.concatenate([measured, *shown], axis=1, dtype=np.float32), columns


def _covariate(rng: Generator, form: str, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What the model is shown, and the shape of its effect."""
    rows, length = series.shape
    if form == "series":
        bend = chance(rng, rows, 0.3) * normal(rng, rows)
        return series, series + bend * np.abs(series - normal(rng, rows) / 2)
    changes = chance(rng, rows, np.minimum(log_uniform(rng, rows, 0.1, 3), 1), length)
    active = held(chance(rng, rows, log_uniform(rng, rows, 0.04, 0.5), length), changes).astype(np.float32)
    if form == "flag":
        return active, active * (1 + uniform(rng, rows, 0, 0.3) * normal(rng, rows, length))
    if form == "price":
        depth = held(rng.random((rows, length), np.float32), changes)
        regular = held(normal(rng, rows, length), chance(rng, rows, log_uniform(rng, rows, 0.005, 0.1), length))
        price = uniform(rng, rows, 0, 0.12) * regular - active * (0.1 + 0.4 * depth)
        return np.exp(price), price
    codes = (active * held(rng.integers(1, rng.integers(3, 9), (rows, length)), changes)).astype(np.int64)
    return codes, np.take_along_axis(normal(rng, rows, 9), codes, axis=1)
