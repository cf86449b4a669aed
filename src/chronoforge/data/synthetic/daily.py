"""Families of series that follow the day and the week. Each maps (rng, period of each row, length) to (row, time)."""

import numpy as np
from numpy.random import Generator

from chronoforge.data.synthetic.parts import (
    chance,
    clock,
    day_lengths,
    days_off,
    events,
    log_uniform,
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

YEAR = 365.25


def calendar(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Load, traffic and prices: a daily profile, other days off, weather that lasts for days, and upsets."""
    rows, day_length = len(period), day_lengths(rng, period)
    day, hour = clock(rng, day_length, length)
    off, within_day = days_off(rng, day) * chance(rng, rows, 0.8), day_length > 1
    profile, other = (within_day * _daily_profile(rng, day_length, hour) for _ in range(2))
    x = profile * (1 + log_uniform(rng, rows, 0.02, 0.35) * wander(rng, day_length * 2, length))
    off *= np.where(within_day, log_uniform(rng, rows, 0.3, 1.2), 1)
    x += off * (uniform(rng, rows, -1.2, 0.3) + uniform(rng, rows, 0, 0.7) * (other - profile))
    x += chance(rng, rows, 0.5) * uniform(rng, rows, 0, 0.5) * other * wander(rng, day_length * 10, length)
    restless = log_uniform(rng, rows, 0.04, 1.3)
    x += restless * log_uniform(rng, rows, 0.2, 1.5) * wander(rng, day_length * log_uniform(rng, rows, 1, 60), length)
    x += chance(rng, rows, 0.3) * uniform(rng, rows, 0, 0.7) * season(rng, day_length * YEAR, length, (1, 2.5))
    x += chance(rng, rows, 0.15) * np.cumsum(events(rng, log_uniform(rng, rows, 0.5, 3) / length, length), axis=1)
    volatility = np.exp(uniform(rng, rows, -0.4, 0.6).clip(0) * wander(rng, day_length * 5, length))
    upsets = chance(rng, rows, 0.25) * events(rng, log_uniform(rng, rows, 0.002, 0.02), length)
    upsets = upsets**2 * np.where(chance(rng, rows, 0.7), 1, -1) * log_uniform(rng, rows, 3, 30)
    shocks = recurrence(uniform(rng, rows, 0.2, 0.97), volatility * noise(rng, rows, length) + upsets)
    x += restless * (
        uniform(rng, rows, 0, 0.25) * shocks + log_uniform(rng, rows, 0.02, 0.3) * normal(rng, rows, length)
    )
    return observed(rng, np.where(chance(rng, rows, 0.06), np.maximum(x, 0), x), exponential=0.3)


def activity(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Visits, sunshine and appliances: quiet at night, and the more uncertain the busier."""
    rows, day_length = len(period), day_lengths(rng, period)
    day, hour = clock(rng, day_length, length)
    off = (days_off(rng, day) * chance(rng, rows, 0.6)).clip(-0.5, 1)
    busy, other = (np.where(day_length > 1, _busy_hours(rng, hour), 1) for _ in range(2))
    busy += off.clip(min=0) * chance(rng, rows, 0.5) * (other - busy)
    busy *= 1 - off * uniform(rng, rows, -0.5, 1.1).clip(max=1)
    busy *= np.exp(log_uniform(rng, rows, 0.03, 0.6) * wander(rng, day_length * log_uniform(rng, rows, 1, 90), length))
    swings = wander(rng, np.maximum(day_length * log_uniform(rng, rows, 0.01, 1), 0.3), length)
    clouded = 1 / (1 + np.exp(2 * swings - uniform(rng, rows, 0, 3)))
    bursts = np.maximum(swings - uniform(rng, rows, -0.5, 1.5), 0) ** uniform(rng, rows, 0.3, 2)
    steady = np.exp(log_uniform(rng, rows, 0.03, 0.6) * swings)
    way = uniform(rng, rows, 0, 1)
    x = busy * np.select([way < 0.2, way < 0.38], [clouded, bursts], steady)
    x += chance(rng, rows, 0.65) * log_uniform(rng, rows, 0.02, 1) * steady
    x *= np.exp(log_uniform(rng, rows, 0.01, 0.4) * noise(rng, rows, length).clip(-6, 6))
    counts = chance(rng, rows, 0.3)[:, 0]
    x[counts] = rng.poisson(x[counts] * log_uniform(rng, int(counts.sum()), 0.3, 200))
    return np.where(chance(rng, rows, 0.08), -x, x)  # such as speed, which traffic lowers


def weather(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """Temperature, pressure, wind, smog and rain: smooth swings on several scales, around a day and a year."""
    rows, day_length = len(period), day_lengths(rng, period)
    fronts = wander(rng, day_length * log_uniform(rng, rows, 0.3, 6), length)
    x = smoothed(day_length * log_uniform(rng, rows, 0.01, 0.5), fronts)
    x += log_uniform(rng, rows, 0.1, 1) * wander(rng, day_length * log_uniform(rng, rows, 10, 100), length)
    clear = np.exp(uniform(rng, rows, 0.1, 0.6) * wander(rng, day_length * 2, length))
    daily = chance(rng, rows, 0.8 * (day_length > 1)) * log_uniform(rng, rows, 0.1, 3)
    x += daily * clear * season(rng, day_length, length, (1.8, 3.5))
    x += chance(rng, rows, 0.7) * log_uniform(rng, rows, 0.3, 3) * season(rng, day_length * YEAR, length, (2.5, 4))
    x = standardised(x) + log_uniform(rng, rows, 0.01, 0.6) * wander(rng, log_uniform(rng, rows, 0.3, 10), length)
    way = uniform(rng, rows, 0, 1)
    x = np.select([way < 0.07, way < 0.17], [np.maximum(x - uniform(rng, rows, 0, 1.5), 0), np.tanh(x + 0.5)], x)
    return observed(rng, x, exponential=0.3, counted=0.02, spread=(0.2, 1))


def _daily_profile(rng: Generator, day_length: np.ndarray, hour: np.ndarray) -> np.ndarray:
    drawn = season(rng, day_length, hour.shape[1], (0.6, 2.6))
    return np.where(chance(rng, len(hour), 0.5), drawn, standardised(_busy_hours(rng, hour)))


def _busy_hours(rng: Generator, hour: np.ndarray) -> np.ndarray:
    """An arch or a plateau over the open hours, often with two rush hours. It is 0 at night."""
    rows = len(hour)
    from_noon = (hour - uniform(rng, rows, 0.45, 0.6)) / uniform(rng, rows, 0.17, 0.42)
    arch = np.tanh(log_uniform(rng, rows, 0.5, 8) * np.maximum(1 - from_noon**2, 0) ** 1.5)
    peaks = np.ones_like(arch)
    for side in (-1, 1):
        away = (from_noon - side * uniform(rng, rows, 0.1, 0.8)) / log_uniform(rng, rows, 0.08, 0.5)
        peaks += chance(rng, rows, 0.6) * log_uniform(rng, rows, 0.2, 2) / (1 + away**2) ** 2
    return arch * peaks
