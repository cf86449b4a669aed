"""Building blocks of synthetic series. Series are (row, time) in float32; a row's parameters are (row, 1)."""

import numpy as np
from numpy.random import Generator
from scipy.fft import irfft

# Season lengths of real calendars, by how common they are, and the longest history at which each is usual.
_PERIODS = np.array([4, 5, 7, 12, 24, 48, 52, 52.18, 96, 144, 168, 288, 365.25, 0], np.float32)  # 0: any length
_PERIOD_WEIGHTS = np.array([0.5, 0.1, 2, 5, 3, 0.8, 0.3, 0.3, 0.5, 0.1, 0.2, 0.3, 0.3, 0.6])
_USUAL_UP_TO = np.array([300, 1e9, 1e9, 500, 1e9, 1e9, 1500, 1500, *[1e9] * 6])

_PHASES, _HARMONICS = 512, np.arange(1, 25, dtype=np.float32)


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


def periods(rng: Generator, rows: int, length: int) -> np.ndarray:
    weights = _PERIOD_WEIGHTS * (length >= 1.5 * _PERIODS) * np.where(length > _USUAL_UP_TO, 0.15, 1)
    chosen = _PERIODS[np.searchsorted(np.cumsum(weights), rng.random((rows, 1)) * weights.sum())]
    return np.where(chosen > 0, chosen, log_uniform(rng, rows, 3, max(4, length / 2)))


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


def season(rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    """A repeating profile of unit variance, from smooth to jagged to peaked."""
    rows = len(period)
    strength = _HARMONICS ** -uniform(rng, rows, 0.2, 2.2) * (np.maximum(period / 2, 1) >= _HARMONICS)
    spectrum = np.zeros((rows, _PHASES // 2 + 1), np.complex64)
    spectrum[:, 1 : len(_HARMONICS) + 1] = normal(rng, rows, 2 * len(_HARMONICS)).view(np.complex64) * strength
    profile = standardised(irfft(spectrum, norm="forward"))
    phase = (np.arange(length) * (_PHASES / period.astype(np.float64)) + 1e-3).astype(np.int64) & (_PHASES - 1)
    x = profile.take(phase + _PHASES * np.arange(rows)[:, None])
    peaked = chance(rng, rows, 0.25) * uniform(rng, rows, -0.15, 0.4)
    return x + peaked * (x * x - 1)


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
