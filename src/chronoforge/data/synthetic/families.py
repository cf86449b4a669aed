"""Families of single series. Each maps (rng, period of each row, length) to (row, time)."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.fft import irfft, next_fast_len, rfft

from chronoforge.data.synthetic.parts import (
    chance,
    events,
    held,
    log_uniform,
    longness,
    noise,
    normal,
    observed,
    recurrence,
    season,
    standardised,
    uniform,
    wander,
)

Family = Callable[[Generator, np.ndarray, int], np.ndarray]


def trend_season(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Trend, season and irregular parts, each present only some of the time."""
    rows = len(period)

    def weight(probability: float, low: float, high: float) -> np.ndarray:
        return chance(rng, rows, probability) * log_uniform(rng, rows, low, high)

    slope = weight(0.4, 0.01, 0.5) * wander(rng, log_uniform(rng, rows, 3, 150), length)
    slope += weight(0.55, 0.6, 25) * (normal(rng, rows) + 0.4) / length
    slope += weight(0.7, 0.03, 2) * noise(rng, rows, length)
    slope += weight(0.2, 2, 12) * events(rng, log_uniform(rng, rows, 0.5, 4) / length, length)
    x = np.cumsum(slope, axis=1)

    amplitude = 1 + weight(0.6, 0.05, 0.4) * wander(rng, period * 8, length)
    seasons = season(rng, period, length) * amplitude
    if length > 100:
        seasons += weight(0.25, 0.2, 1) * season(rng, np.where(period == 7, 365.25, period * 7), length)
    # Sized against a season's worth of wandering, or the trend would drown it in long series.
    wandering = np.sqrt(1 + np.minimum(period, 24) * slope.var(axis=1, keepdims=True))
    x += weight(0.75, 0.4, 15) * wandering * seasons
    irregular = weight(0.45, 0.4, 4) * wander(rng, log_uniform(rng, rows, 1, 25), length) + noise(rng, rows, length)
    irregular += weight(0.12, 3, 10) * events(rng, log_uniform(rng, rows, 0.003, 0.04), length)
    return observed(rng, x + log_uniform(rng, rows, 0.2, 2) * irregular)


def calendar(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Load, traffic and prices: a daily profile, other days off, weather that lasts for days, and upsets."""
    rows = len(period)
    day_length = np.select([period == 7, period % 48 == 0], [1, period], 24)  # steps in a day
    day = ((np.arange(length, dtype=np.float32) + uniform(rng, rows, 0, 7) * day_length) / day_length).astype(np.int64)
    days = int(day.max()) + 1
    weekly = uniform(rng, rows, 0.5, 1) * (np.arange(days) % 7 == 5) + (np.arange(days) % 7 == 6)
    weekly = weekly + normal(rng, rows, 7)[:, np.arange(days) % 7] * log_uniform(rng, rows, 0.02, 0.4)
    off = np.where(chance(rng, rows, 0.015, days), 1, weekly).astype(np.float32) * chance(rng, rows, 0.8)
    off = np.take_along_axis(off, day, axis=1)

    within_day = day_length > 1
    profile, other = (within_day * season(rng, day_length, length) for _ in range(2))
    x = profile * (1 + log_uniform(rng, rows, 0.02, 0.35) * wander(rng, day_length * 2, length))
    off *= np.where(within_day, log_uniform(rng, rows, 0.2, 1.2), 1)
    x += off * (uniform(rng, rows, -1.5, 0.4) + uniform(rng, rows, 0, 0.6) * (other - profile))
    restless = log_uniform(rng, rows, 0.06, 1.3)
    x += restless * log_uniform(rng, rows, 0.2, 1.5) * wander(rng, day_length * log_uniform(rng, rows, 1, 60), length)
    x += chance(rng, rows, 0.3) * uniform(rng, rows, 0, 0.7) * season(rng, day_length * 365.25, length)
    x += chance(rng, rows, 0.15) * np.cumsum(events(rng, log_uniform(rng, rows, 0.5, 3) / length, length), axis=1)
    volatility = np.exp(uniform(rng, rows, -0.4, 0.6).clip(0) * wander(rng, day_length * 5, length))
    upsets = chance(rng, rows, 0.25) * events(rng, log_uniform(rng, rows, 0.002, 0.02), length)
    upsets = upsets**2 * np.where(chance(rng, rows, 0.7), 1, -1) * log_uniform(rng, rows, 3, 30)
    shocks = recurrence(uniform(rng, rows, 0.2, 0.97), volatility * noise(rng, rows, length) + upsets)
    x += restless * (
        uniform(rng, rows, 0, 0.25) * shocks + log_uniform(rng, rows, 0.02, 0.3) * normal(rng, rows, length)
    )
    return observed(rng, np.where(chance(rng, rows, 0.08), np.maximum(x, 0), x), exponential=0.3)


def stationary_draw(rng: Generator, covariance: np.ndarray, length: int) -> np.ndarray:
    """A Gaussian process by circulant embedding, from its covariance at lags 0 to n >= length."""
    circle = np.concatenate([covariance, covariance[:, -2:0:-1]], axis=1)
    spectrum = np.sqrt(rfft(circle).real.clip(min=0))
    return irfft(spectrum * rfft(normal(rng, *circle.shape)))[:, :length]


def kernel_mixture(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Gaussian processes whose kernel sums or multiplies smooth, rough, periodic and linear kernels."""
    rows = len(period)
    lag = np.arange(next_fast_len(length + length // 2, real=True) + 1, dtype=np.float32)

    def decay(exponent: np.ndarray) -> np.ndarray:
        return np.exp(-np.minimum(exponent, 30))

    smooth = decay((lag / (length * log_uniform(rng, rows, 0.01, 0.5))) ** 2)
    rough = 1 / (1 + (lag / (length * log_uniform(rng, rows, 0.003, 0.1))) ** 2)
    periodic = decay(np.sin(np.pi * lag / period) ** 2 * log_uniform(rng, rows, 1, 20))
    # A periodic kernel must fade before the embedding wraps around, or its spectrum turns negative.
    periodic *= decay((lag / (length * uniform(rng, rows, 0.4, 0.9))) ** 2)
    periodic *= np.where(chance(rng, rows, 0.2), smooth, 1)
    weights = [chance(rng, rows, 0.65) * log_uniform(rng, rows, 0.05, 1) for _ in range(3)]
    x = stationary_draw(rng, weights[0] * smooth + weights[1] * rough + 3 * weights[2] * periodic, length)
    line = lag[:length] / length + normal(rng, rows)
    x = np.where(chance(rng, rows, 0.2), x * line, x) + chance(rng, rows, 0.3) * normal(rng, rows) * line
    return observed(rng, x + log_uniform(rng, rows, 0.02, 0.6) * normal(rng, rows, length), exponential=0.2)


def autoregressive(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Stationary AR processes of order up to 4, drawn by their partial autocorrelations; some are integrated."""
    rows, size = len(period), next_fast_len(length + 64, real=True)
    polynomial = np.zeros((rows, 5), np.float32)
    polynomial[:, 0] = 1
    for order in range(1, 5):
        partial = uniform(rng, rows, -0.3, 0.98) if order == 1 else uniform(rng, rows, -1, 1) / order
        polynomial[:, : order + 1] -= partial * polynomial[:, order::-1]
    x = standardised(irfft(rfft(noise(rng, rows, size)) / rfft(polynomial, size), size)[:, :length])
    x = np.where(chance(rng, rows, 0.35), np.cumsum(x + normal(rng, rows) / 8, axis=1) / 2, x)
    x += chance(rng, rows, 0.4) * log_uniform(rng, rows, 0.3, 4) * season(rng, period, length)
    return observed(rng, x)


def exponential_smoothing(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """ETS: one noise term moves the level, the damped slope and the season."""
    rows, error = len(period), noise(rng, len(period), length)
    alpha = log_uniform(rng, rows, 0.03, 1)
    beta = chance(rng, rows, 0.4) * alpha * log_uniform(rng, rows, 0.01, 0.2)
    slope = recurrence(uniform(rng, rows, 0.85, 0.995), beta * error)
    slope += chance(rng, rows, 0.5) * (normal(rng, rows) + 0.4) * log_uniform(rng, rows, 1, 15) / length
    moves = alpha * error + slope
    x = np.cumsum(moves, axis=1) - moves + error

    steps, seasonal = np.round(period).astype(np.int64), chance(rng, rows, 0.7)
    learned = np.zeros_like(x)
    for cycle in np.unique(steps[seasonal & (steps < length)]):
        members = steps[:, 0] == cycle
        by_cycle = np.pad(error[members], ((0, 0), (cycle, -length % cycle))).reshape(members.sum(), -1, cycle)
        learned[members] = by_cycle.cumsum(axis=1).reshape(members.sum(), -1)[:, :length]
    initial = log_uniform(rng, rows, 0.5, 8) * season(rng, np.round(period), length)
    return observed(rng, x + seasonal * (initial + log_uniform(rng, rows, 0.02, 0.5) * learned))


def level_shifts(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Random walks whose volatility clusters and whose level jumps."""
    rows = len(period)
    volatility = np.exp(uniform(rng, rows, 0, 0.7) * wander(rng, log_uniform(rng, rows, 5, 100), length))
    moves = log_uniform(rng, rows, 0.01, 1) * (volatility * noise(rng, rows, length) + normal(rng, rows) / 12)
    moves += events(rng, log_uniform(rng, rows, 0.5, 10) / length, length) * log_uniform(rng, rows, 0.5, 6)
    return observed(rng, np.cumsum(moves, axis=1) + log_uniform(rng, rows, 0.01, 1) * normal(rng, rows, length))


def regime_switching(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Mean-reverting processes whose mean, speed and volatility switch between two regimes."""
    rows = len(period)
    second = np.cumsum(chance(rng, rows, log_uniform(rng, rows, 0.002, 0.08), length), axis=1) % 2 == 1
    second ^= chance(rng, rows, 0.5)
    speed = np.where(second, log_uniform(rng, rows, 0.003, 0.2), log_uniform(rng, rows, 0.03, 0.7))
    volatility = np.where(second, log_uniform(rng, rows, 0.7, 4), 1)
    mean = second * normal(rng, rows) * 5
    mean += chance(rng, rows, 0.6) * log_uniform(rng, rows, 1, 20) * season(rng, period, length)
    return observed(rng, recurrence(1 - speed, speed * mean + volatility * noise(rng, rows, length)))


def intermittent(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Slow sellers: overdispersed counts at a drifting rate, with spells out of stock."""
    rows = len(period)
    drift = uniform(rng, rows, 0, 0.9) * wander(rng, log_uniform(rng, rows, 8, 400), length)
    drift += chance(rng, rows, 0.5) * uniform(rng, rows, 0, 0.5) * season(rng, period, length)
    drift += uniform(rng, rows, 0, 0.9) * normal(rng, rows, length)
    spells = chance(rng, rows, log_uniform(rng, rows, 0.003, 0.05), length)
    in_stock = held(~chance(rng, rows, uniform(rng, rows, -0.3, 0.3), length), spells)
    return rng.poisson(log_uniform(rng, rows, 0.06, 8) * np.exp(drift) * in_stock).astype(np.float32)


def spikes(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Promotions and bursts over a steady base, at random or on a schedule, fading or followed by a dip."""
    rows = len(period)
    scheduled = (np.arange(length) + rng.integers(0, 1000, (rows, 1))) % np.round(period).astype(np.int64) == 0
    random = chance(rng, rows, log_uniform(rng, rows, 0.01, 0.25), length)
    bursts = np.where(chance(rng, rows, 0.3), scheduled, random)
    sizes = bursts * np.exp(uniform(rng, rows, 0.05, 0.6) * normal(rng, rows, length))
    x = log_uniform(rng, rows, 2, 15) * recurrence(uniform(rng, rows, -0.15, 0.7), sizes)
    x += log_uniform(rng, rows, 0.1, 1.5) * wander(rng, log_uniform(rng, rows, 5, 200), length)
    return observed(rng, x + noise(rng, rows, length))


FAMILIES: dict[str, Family] = {
    family.__name__: family
    for family in (
        trend_season,
        calendar,
        kernel_mixture,
        autoregressive,
        exponential_smoothing,
        level_shifts,
        regime_switching,
        intermittent,
        spikes,
    )
}
_SHORT_MIX = np.array([46, 8, 3, 3, 20, 3, 2, 11, 4])
_LONG_MIX = np.array([28, 44, 3, 3, 8, 3, 3, 6, 2])


def mixed_family(rng: Generator, length: int) -> Family:
    weights = _SHORT_MIX + (_LONG_MIX - _SHORT_MIX) * longness(length)
    return list(FAMILIES.values())[rng.choice(len(FAMILIES), p=weights / weights.sum())]
