"""The one window builder: blocks of columns become the rows that the model sees."""

from collections.abc import Sequence

import numpy as np

from chronoforge.batch import Scaling, Windows
from chronoforge.config.architecture import Kind
from chronoforge.data.panel import Column

# The part that a window plays in its group: it is forecast, or only seen, or seen together with its outcome.
SCORED, COMPANION, EXAMPLE = range(3)


def build_windows(
    block: np.ndarray,
    columns: Sequence[Column],
    history: int,
    groups: np.ndarray | None = None,
    kind: Kind = "univariate",
    parts: np.ndarray | None = None,
) -> tuple[Windows, np.ndarray]:
    """Turn (series, column, history + horizon) into rows, and say which (series, column) became one.

    A target needs an observation, and a covariate must have varied. Nothing here reads a target's future.
    """
    is_target = np.array([column.role == "target" for column in columns])
    low, high = np.fmin.reduce(block[..., :history], axis=2), np.fmax.reduce(block[..., :history], axis=2)
    kept = np.where(is_target, high >= low, high > low)
    kept &= kept[:, is_target].any(axis=1, keepdims=True)
    block = with_encoded_categories(block, columns, history)
    series, column = np.nonzero(kept)
    is_known = np.array([column.role == "known" for column in columns])
    rows_groups = series if groups is None else groups[series]
    part = SCORED if parts is None else parts[series]
    known, scored = is_known[column] | (part == EXAMPLE), is_target[column] & (part == SCORED)
    return Windows(block[kept], history, rows_groups, known, scored, kind), kept


def with_encoded_categories(block: np.ndarray, columns: Sequence[Column], history: int) -> np.ndarray:
    if categorical := [index for index, column in enumerate(columns) if column.categorical]:
        signal = target_signal(block[:, [column.role == "target" for column in columns], :history])
        block = block.copy()
        for index in categorical:
            block[:, index] = _encode(block[:, index], signal)
    return block


def target_signal(targets: np.ndarray) -> np.ndarray:
    """The mean of the standardised targets, NaN where none is observed: (series, target, step) -> (series, step)."""
    rows = targets.reshape(-1, targets.shape[2])
    standard = Scaling.of(rows).standardise(rows).reshape(targets.shape)
    observed = (~np.isnan(standard)).sum(axis=1)
    return np.nansum(standard, axis=1) / np.where(observed, observed, np.nan)


def _encode(codes: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Replace each category by its series' mean signal in the history, shrunk by one observation at the mean."""
    present = ~np.isnan(codes)
    numbers = np.where(present, codes, 0).astype(np.int64)
    pairs = np.arange(len(codes))[:, None] * (numbers.max() + 1) + numbers
    if pairs.max() > 4 * pairs.size:  # many categories: a table of all pairs would outgrow the window
        pairs = np.unique(pairs, return_inverse=True)[1].reshape(codes.shape)
    history = signal.shape[1]
    counted = present[:, :history] & ~np.isnan(signal)
    seen, size = pairs[:, :history][counted], pairs.max() + 1
    means = np.bincount(seen, signal[counted], size) / (np.bincount(seen, minlength=size) + 1)
    return np.where(present, means[pairs], np.nan)
