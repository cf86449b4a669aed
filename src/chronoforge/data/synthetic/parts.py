"""Building blocks of synthetic series. Series are (row, time) in float32; a row's parameters are (row, 1)."""

import numpy as np
from numpy.random import Generator
from scipy.fft import irfft

# Season lengths of real calendars, with how common each is and the longest history at which it is usual.
_ANY = 0
_PERIODS, _PERIOD_WEIGHTS, _USUAL_UP_TO = np.array(
    [
        (4, 0.5, 300),
        (5, 0.15, np.inf),
        (6, 0.1, np.inf),
        (7, 2.5, np.inf),
        (12, 4, 500),
        (14, 0.05, np.inf),
        (24, 3, np.inf),
        (48, 0.9, np.inf),
        (52, 1.8, 700),
        (52.18, 0.2, 1500),
        (60, 0.15, np.inf),
        (96, 0.9, np.inf),
        (144, 0.5, np.inf),
        (168, 0.3, np.inf),
        (288, 0.8, np.inf),
        (365.25, 0.4, np.inf),
        (_ANY, 1.2, np.inf),
    ],
    np.float32,
).T
_STEPS_IN_A_DAY = (24, 48, 96, 144, 288)


def normal(rng: Generator, rows: int, length: int = 1) -> np.ndarray:
    return rng.standard_normal((rows, length), np.float32)


def uniform(rng: Generator, rows: int, low: float, high: float) -> np.ndarray:
    return low + (high - low) * rng.random((rows, 1), np.float32)


def log_uniform(rng: Generator, rows: int, low: float, high: float) -> np.ndarray:
    return np.exp(uniform(rng, rows, float(np.log(low)), float(np.log(high))))


def chance(rng: Generator, rows: int, probability: float | np.ndarray, length: int = 1) -> np.ndarray:
    return rng.random((rows, length), np.float32) < probability


def standardised(x: np.ndarray) -> np.ndarray:
    x = x - x.mean(axis=-1, keepdims=True)
    return x / (np.sqrt(np.einsum("...t,...t->...", x, x) / x.shape[-1])[..., None] + 1e-6)


def longness(length: int) -> float:
    """From 0 for the short histories of monthly and weekly data to 1 for the long ones of daily and hourly data."""
    return float(np.interp(length, [100, 300], [0, 1]))


def periods(rng: Generator, rows: int, length: int, evenness: float = 0) -> np.ndarray:
    """With an `evenness` of 1, rare seasons are as likely as common ones."""
    usual = _PERIOD_WEIGHTS * np.where(length > _USUAL_UP_TO, 0.15, 1)
    weights = usual ** (1 - evenness) * (length >= 1.5 * _PERIODS)
    chosen = _PERIODS[np.searchsorted(np.cumsum(weights), rng.random((rows, 1)) * weights.sum())]
    free = log_uniform(rng, rows, 3, max(4, length / 3))
    return np.where(chosen == _ANY, np.where(chance(rng, rows, 0.8), free.round(), free), chosen)


def periods_between(rng: Generator, rows: int, length: int, bounds: tuple[int, int]) -> np.ndarray:
    """Whole numbers. Where the bounds allow it, each fits twice into `length`."""
    shortest, longest = bounds
    return log_uniform(rng, rows, shortest, min(longest, max(shortest, length // 2))).round()


def day_lengths(rng: Generator, period: np.ndarray) -> np.ndarray:
    """The steps in a day of series that have these seasons. Rows of one season agree."""
    daily = np.isin(period, (7, 365.25))
    own = np.isin(period, _STEPS_IN_A_DAY) | (rng.random() < 0.15)
    return np.select([daily, own], [1, period], 24).astype(np.float32)


def recurrence(keep: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """x[t] = keep[t] * x[t - 1] + inputs[t], in log2(time) array passes. `keep` may be constant in time."""
    x, keep, shift = inputs.copy(), keep.astype(np.float32), 1
    while shift < x.shape[1] and keep.any():
        if keep.shape[1] == 1:
            x[:, shift:] += keep * x[:, :-shift]
            keep *= keep
        else:
            x[:, shift:] += keep[:, shift:] * x[:, :-shift]
            keep[:, shift:] *= keep[:, :-shift]
        keep *= np.abs(keep) > 1e-6  # subnormal numbers are slow
        shift *= 2
    return x


def wander(rng: Generator, memory: np.ndarray, length: int) -> np.ndarray:
    """A stationary AR(1) process of unit variance that forgets over `memory` steps."""
    keep = np.exp(-1 / memory)
    inputs = normal(rng, len(memory), length)
    inputs[:, 1:] *= np.sqrt(1 - keep**2)
    return recurrence(keep, inputs)


def noise(rng: Generator, rows: int, length: int) -> np.ndarray:
    """White noise, with heavy or lopsided tails in some rows."""
    x = normal(rng, rows, length)
    heavy, skew = chance(rng, rows, 0.35) * uniform(rng, rows, 0, 0.3), chance(rng, rows, 0.2) * normal(rng, rows) / 5
    return (x * (1 + x * (skew + heavy * x)) - skew) / (1 + 3 * heavy)


def events(rng: Generator, rate: np.ndarray, length: int) -> np.ndarray:
    """Normal shocks at `rate` per step, and 0 elsewhere."""
    happened = chance(rng, len(rate), rate, length)
    shocks = np.zeros(happened.shape, np.float32)
    shocks[happened] = rng.standard_normal(happened.sum())
    return shocks


def held(values: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """`values` sampled where `changes` is true, and held until the next change."""
    latest = np.maximum.accumulate(changes * np.arange(values.shape[1]), axis=1)
    return np.take_along_axis(values, latest, axis=1)


def delayed(x: np.ndarray, lag: np.ndarray, length: int) -> np.ndarray:
    """The last `length` steps of each row as they were `lag` steps earlier. Rows must be long enough."""
    return np.take_along_axis(x, np.arange(x.shape[1] - length, x.shape[1]) - lag, axis=1)


def smoothed(memory: np.ndarray, x: np.ndarray) -> np.ndarray:
    """As an instrument with some inertia reads `x`."""
    keep = np.exp(-1 / memory)
    inputs = (1 - keep) * x
    inputs[:, 0] = x[:, 0]
    return recurrence(keep, inputs)


def season(rng: Generator, period: np.ndarray, length: int, falloff: tuple[float, float] = (0, 2.4)) -> np.ndarray:
    """A repeating profile of about unit variance: smooth, jagged, peaked, flat-topped, or with one high day."""
    rows = len(period)
    phases = 128 if period.max() <= 64 else 512
    harmonics = np.arange(1, min(max(period.max() // 2, 1) + 1, phases // 2), dtype=np.float32)
    strength = harmonics ** -uniform(rng, rows, *falloff) * (np.maximum(period / 2, 1) >= harmonics)
    spectrum = np.zeros((rows, phases // 2 + 1), np.complex64)
    spectrum[:, 1 : len(harmonics) + 1] = normal(rng, rows, 2 * len(harmonics)).view(np.complex64) * strength
    profile = standardised(irfft(spectrum, norm="forward"))
    profile += chance(rng, rows, 0.25) * uniform(rng, rows, -0.15, 0.4) * (profile * profile - 1)
    profile = np.where(chance(rng, rows, 0.12), 1.2 * np.tanh(2.5 * profile + normal(rng, rows)), profile)
    since_feast = (np.arange(phases) - rng.integers(phases, size=(rows, 1))) % phases * period / phases
    feast = chance(rng, rows, 0.2 * (period < 100)) * uniform(rng, rows, -2, 6) * (since_feast < 1)
    profile = standardised(profile + feast.astype(np.float32))
    phase = (np.arange(length) * (phases / period.astype(np.float64)) + 1e-3).astype(np.int64) & (phases - 1)
    return profile.take(phase + phases * np.arange(rows)[:, None])


def days_off(rng: Generator, day: np.ndarray) -> np.ndarray:
    """About 1 on weekends and holidays and 0 on other days, for each of the (row, time) day numbers."""
    rows, days = len(day), int(day.max()) + 1
    weekday = np.arange(days) % 7
    weekly = uniform(rng, rows, 0.4, 1.3).clip(max=1) * (weekday == 5) + (weekday == 6)
    weekly = weekly + normal(rng, rows, 7)[:, weekday] * log_uniform(rng, rows, 0.02, 0.4)
    return np.take_along_axis(np.where(chance(rng, rows, 0.012, days), 1, weekly).astype(np.float32), day, axis=1)


def clock(rng: Generator, day_length: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Each step's day number, and its time of day from 0 to 1."""
    steps = np.arange(length) + np.floor(uniform(rng, len(day_length), 0, 7) * day_length)
    day, step = np.divmod(steps.astype(np.float32), day_length)
    return day.astype(np.int64), step / day_length


def observed(
    rng: Generator,
    x: np.ndarray,
    exponential: float = 0.45,
    counted: float = 0.08,
    spread: tuple[float, float] = (0.06, 0.9),
) -> np.ndarray:
    """A latent series as it is measured: as it is, or with a logarithm of some `spread`, or as counts of that."""
    rows, x, choice = len(x), standardised(x), rng.random(len(x))
    positive = np.exp((x * log_uniform(rng, rows, *spread)).clip(-8, 8))
    x = np.where(choice[:, None] < exponential + counted, positive, x)
    counts = choice < counted
    x[counts] = rng.poisson(x[counts] * log_uniform(rng, int(counts.sum()), 0.5, 200))
    return x
