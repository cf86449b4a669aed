"""Intervals for sums of errors over cutoffs and series."""

import numpy as np

RESAMPLES = 1000


def resampled_sums(errors: np.ndarray) -> np.ndarray:
    """(model, cutoff, series) -> (model, 1 + resample): the plain sum, then sums over resamples that all models share.

    Errors go together within a cutoff and within a series, so both are drawn with replacement.
    """
    rng = np.random.default_rng(0)
    sums = [errors.sum(axis=(1, 2))]
    for _ in range(RESAMPLES):
        cutoffs, series = (np.bincount(rng.integers(size, size=size), minlength=size) for size in errors.shape[1:])
        sums.append(errors @ series.astype(float) @ cutoffs)
    return np.column_stack(sums)


def interval(figures: np.ndarray) -> np.ndarray:
    """(..., 1 + resample) -> (..., 3): the plain figure, and the bounds of the middle 95% of its resamples."""
    return np.stack([figures[..., 0], *np.nanquantile(figures[..., 1:], [0.025, 0.975], axis=-1)], axis=-1)
