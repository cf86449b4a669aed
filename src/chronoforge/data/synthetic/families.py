"""Families of single series. Each maps (rng, period of each row, length) to (row, time)."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.fft import irfft, next_fast_len, rfft

from chronoforge.data.synthetic.daily import activity, calendar, weather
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
    smoothed,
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
    x += weight(0.75, 0.4, 25) * wandering * seasons
    irregular = weight(0.45, 0.4, 4) * wander(rng, log_uniform(rng, rows, 1, 25), length) + noise(rng, rows, length)
    irregular += weight(0.12, 3, 10) * events(rng, log_uniform(rng, rows, 0.003, 0.04), length)
    return observed(rng, x + log_uniform(rng, rows, 0.2, 2) * irregular)


def repeating(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Profiles under little noise, some within a longer season, and some on a slowly moving level."""
    rows = len(period)
    x = season(rng, period, length, falloff=(0, 2.5))
    other = np.where(period < 20, period * rng.integers(2, 8, (rows, 1)), period * 7)
    x += chance(rng, rows, 0.25 * (other < length / 2)) * uniform(rng, rows, 0.3, 1) * season(rng, other, length)
    level, size = (smoothed(period, wander(rng, period * log_uniform(rng, rows, 2, 50), length)) for _ in range(2))
    x *= np.exp(chance(rng, rows, 0.5) * log_uniform(rng, rows, 0.03, 0.4) * size)
    x += chance(rng, rows, 0.7) * log_uniform(rng, rows, 0.05, 2) * level
    return observed(rng, x + log_uniform(rng, rows, 0.01, 0.5) * noise(rng, rows, length), 0.2, 0.03)


def growth(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Indices and stocks: their growth persists and drifts, in calm and rough times, and a slump may be made good."""
    rows = len(period)
    volatility = np.exp(uniform(rng, rows, 0, 0.6) * wander(rng, log_uniform(rng, rows, 10, 200), length))
    momentum = chance(rng, rows, 0.5) * uniform(rng, rows, -0.3, 0.9)
    slope = recurrence(momentum, volatility * noise(rng, rows, length)) * np.sqrt(1 - momentum**2)
    cycle = wander(rng, log_uniform(rng, rows, 5, 300), length)
    slope += chance(rng, rows, 0.55) * log_uniform(rng, rows, 0.05, 3) * cycle
    slope += chance(rng, rows, 0.7) * log_uniform(rng, rows, 0.05, 5) * np.where(chance(rng, rows, 0.8), 1, -1)
    x = np.cumsum(slope, axis=1)
    slumps = chance(rng, rows, 0.25) * log_uniform(rng, rows, 3, 30) * events(rng, np.full((rows, 1), 1 / 200), length)
    x += recurrence(uniform(rng, rows, 0.5, 1), slumps)
    x += chance(rng, rows, 0.4) * log_uniform(rng, rows, 0.2, 3) * normal(rng, rows, length)
    x += chance(rng, rows, 0.3) * log_uniform(rng, rows, 0.5, 15) * season(rng, period, length)
    x = np.where(chance(rng, rows, 0.08), smoothed(log_uniform(rng, rows, 1, 8), x), x)
    return observed(rng, x, exponential=0.55, counted=0)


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
    return rng.poisson(log_uniform(rng, rows, 0.06, 30) * np.exp(drift) * in_stock).astype(np.float32)


def spikes(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Promotions and bursts over a steady base, at random or on a schedule, fading or followed by a dip."""
    rows = len(period)
    scheduled = (np.arange(length) + rng.integers(0, 1000, (rows, 1))) % np.round(period).astype(np.int64) == 0
    random = chance(rng, rows, log_uniform(rng, rows, 0.003, 0.25), length)
    bursts = np.where(chance(rng, rows, 0.3), scheduled, random)
    sizes = bursts * np.exp(log_uniform(rng, rows, 0.03, 1.5) * normal(rng, rows, length))
    x = log_uniform(rng, rows, 2, 40) * recurrence(uniform(rng, rows, -0.15, 0.7), sizes)
    x += log_uniform(rng, rows, 0.1, 1.5) * wander(rng, log_uniform(rng, rows, 5, 200), length)
    x += chance(rng, rows, 0.3) * log_uniform(rng, rows, 0.3, 3) * season(rng, period, length)
    return observed(rng, x + noise(rng, rows, length), exponential=0.2)


# Each family's weight in `mixed`, among short series and among long ones.
_MIX: dict[Family, tuple[float, float]] = {
    trend_season: (30, 12),
    repeating: (8, 10),
    growth: (16, 9),
    calendar: (5, 22),
    activity: (3, 17),
    weather: (3, 11),
    kernel_mixture: (2, 2),
    autoregressive: (3, 2),
    exponential_smoothing: (14, 4),
    level_shifts: (2, 2),
    regime_switching: (1, 1),
    intermittent: (9, 5),
    spikes: (4, 3),
}
FAMILIES = {family.__name__: family for family in _MIX}


def mixed_family(rng: Generator, length: int) -> Family:
    weights = np.array(list(_MIX.values())) @ [1 - longness(length), longness(length)]
    return list(_MIX)[rng.choice(len(_MIX), p=weights / weights.sum())]
