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
    longness,
    normal,
    observed,
    periods,
    recurrence,
    standardised,
    uniform,
    wander,
)

MAX_LAG = 48
# Forms of covariate: how common each is beside sales and beside other targets, and how often it raises the target.
_FORMS = np.array(["series", "weather", "flag", "price", "category"])
_SALES_MIX, _OTHER_MIX = np.array([0.04, 0.1, 0.36, 0.44, 0.06]), np.array([0.36, 0.48, 0.11, 0.02, 0.03])
_RAISES = dict(zip(_FORMS, [0.7, 0.55, 0.8, 0.15, 0.5], strict=True))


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
    """Targets moved by covariates: other series, weather, flags, prices and categories. Some have no effect."""
    length, span = history + horizon, history + horizon + MAX_LAG
    targets = 2 if size > 3 and rng.random() < 0.15 else 1
    sales = rng.random() < 0.6 - 0.45 * longness(length)
    echoes = rng.binomial(size - targets - 1, 0.3)
    forms = rng.choice(_FORMS, size - targets - echoes, p=_SALES_MIX if sales else _OTHER_MIX)
    latent = _siblings(rng, family, groups, targets + int((forms == "series").sum()), span)
    spare = iter(latent[:, targets:].swapaxes(0, 1))
    x = latent[:, :targets, MAX_LAG:] * log_uniform(rng, groups, 0.15, 1.2)[..., None]
    if sales:
        x = 0.7 * x + log_uniform(rng, groups, 0.1, 0.9)[..., None] * rng.standard_normal(x.shape, np.float32)

    columns, shown = [Column("target", "target")] * targets, []
    spells = _spells(rng, groups, span)
    for form in forms:
        if form in ("series", "weather"):
            values = next(spare) if form == "series" else _weather(rng, groups, span)
            effect = _response(rng, values)
        else:
            spells = _spells(rng, groups, span) if rng.random() < 0.5 else spells  # a deal often is a price cut
            values, effect = _promotion(rng, form, *spells)
        known = rng.random() < 0.9
        # A past covariate helps only if it leads the target.
        lag = rng.integers(1, 4 if known else MAX_LAG + 1, (groups, 1)) * chance(rng, groups, 0.05 if known else 0.5)
        sign = np.where(chance(rng, groups, _RAISES[form], targets), 1, -1)
        strength = sign * log_uniform(rng, groups, 0.3, 1.5) * chance(rng, groups, 0.8)
        x += strength[..., None] * delayed(standardised(effect), lag, length)[:, None]
        columns.append(Column(str(form), "known" if known else "past", form == "category"))
        shown.append(values[:, None, MAX_LAG:])
    for _ in range(echoes):
        # Such as footfall or margin: it moves with the target or with a driver, and tells nothing more.
        echoed = int(rng.integers(-1, len(shown)))
        source = standardised((x if echoed < 0 else shown[echoed])[:, 0].astype(np.float32))
        blur = log_uniform(rng, groups, 0.1, 1.2) * wander(rng, log_uniform(rng, groups, 0.3, 30), length)
        known = echoed >= 0 and columns[targets + echoed].role == "known" and rng.random() < 0.4
        columns.append(Column("echo", "known" if known else "past"))
        shown.append((np.where(chance(rng, groups, 0.7), source, -source) + blur)[:, None])
    rows = x.reshape(-1, length)
    measured = observed(rng, rows, 0.65, 0.25, spread=(0.25, 1.2)) if sales else observed(rng, rows, 0.35, 0.03)
    return np.concatenate([measured.reshape(x.shape), *shown], axis=1, dtype=np.float32), columns


def _response(rng: Generator, values: np.ndarray) -> np.ndarray:
    """The effect of a measured quantity. Some bend, as load does at a mild temperature, and some wax and wane."""
    rows, length = values.shape
    effect = values + chance(rng, rows, 0.35) * 1.5 * normal(rng, rows) * np.abs(values - normal(rng, rows) / 2)
    drift = chance(rng, rows, 0.4) * uniform(rng, rows, 0, 0.5)
    return effect * np.exp(drift * wander(rng, log_uniform(rng, rows, 50, 1000), length))


def _weather(rng: Generator, rows: int, length: int) -> np.ndarray:
    """Smooth swings that a history cannot foresee, so that only the covariate's future tells them."""
    return standardised(recurrence(uniform(rng, rows, 0, 0.9), wander(rng, log_uniform(rng, rows, 2, 60), length)))


def _spells(rng: Generator, rows: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Where a spell begins, and 1 throughout those that are active."""
    changes = chance(rng, rows, np.minimum(log_uniform(rng, rows, 0.1, 3), 1), length)
    return changes, held(chance(rng, rows, log_uniform(rng, rows, 0.04, 0.5), length), changes).astype(np.float32)


def _promotion(rng: Generator, form: str, changes: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What the model is shown, and the shape of its effect."""
    rows, length = active.shape
    if form == "flag":
        return active, active * (1 + uniform(rng, rows, 0, 0.3) * normal(rng, rows, length))
    if form == "price":
        depth = held(rng.random((rows, length), np.float32), changes)
        regular = held(normal(rng, rows, length), chance(rng, rows, log_uniform(rng, rows, 0.005, 0.1), length))
        price = uniform(rng, rows, 0, 0.12) * regular - active * (0.1 + 0.4 * depth)
        return np.exp(price), price
    codes = (active * held(rng.integers(1, rng.integers(3, 9), (rows, length)), changes)).astype(np.int64)
    return codes, np.take_along_axis(normal(rng, rows, 9), codes, axis=1)
