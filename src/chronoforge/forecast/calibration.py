"""Conformal calibration: each level moves to where that share of recent actuals really fell."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import scipy  # loads its parts when they are first used
import xxhash

from chronoforge.data.scatter import scatter
from chronoforge.data.tables.table import Table
from chronoforge.errors import notice
from chronoforge.forecast.engine import Chunk
from chronoforge.forecast.quantiles import score_of

WANTED_FORECASTS, MIN_WINDOWS, MAX_WINDOWS = 400, 3, 60
PRIOR_FORECASTS = 30  # the model's own levels weigh as much as this many earlier forecasts
WANTED_ERRORS, MAX_ERROR_WINDOWS = 48, 12  # steps of each series that show how it moves with the others
MIN_HISTORY, MAX_TIERS = 8, 64
EarlierScores = dict[bytes, tuple[np.ndarray, np.ndarray]]  # by what they were worked out from


def time_tiers(cutoffs: np.ndarray, most: int) -> np.ndarray:
    """Round each cutoff down to one of a few, so that one fit on earlier data can serve several."""
    times, position, counts = np.unique(cutoffs, return_inverse=True, return_counts=True)
    from_here, rounded = np.cumsum(counts[::-1])[::-1], np.full_like(times, times[0])
    for _ in range(min(most, len(times)) - 1):
        # Add the tier that brings the most cutoffs furthest forward.
        ends = np.searchsorted(rounded, rounded, side="right")
        best = np.argmax((times - rounded).astype(float) * (from_here - np.append(from_here, 0)[ends]))
        rounded[best : ends[best]] = times[best]
    return rounded[position]


class Calibration:
    """Errors of earlier forecasts, pooled over the table's series for each target."""

    def __init__(
        self,
        table: Table,
        levels: np.ndarray,
        horizon: int,
        shape: tuple[int, int],
        run: Callable[[np.ndarray], Iterator[Chunk]],
        scored: EarlierScores | None,
    ) -> None:
        """`run` forecasts from the given origins, with (target, step) `shape` for each series.

        A backtest's cutoffs share most of their earlier windows, and pass them on in `scored`.
        """
        self.table, self.levels, self.horizon, self.shape, self.run = table, levels, horizon, shape, run
        self.scored = {} if scored is None else scored

    def corrected_scores(self, origins: np.ndarray) -> np.ndarray:
        """The normal score to read each level at: (series, target, level). `origins` covers every series."""
        windows = int(np.clip(math.ceil(WANTED_FORECASTS / len(origins)), MIN_WINDOWS, MAX_WINDOWS))
        earlier = [self._scores(origins - back * self.horizon) for back in range(1, windows + 1)]
        ends, scores = (np.concatenate(parts) for parts in zip(*earlier, strict=True))
        if not len(ends):
            notice("the history is too short for an earlier forecast to calibrate on, so nothing is corrected.")

        nominal = scipy.special.ndtri(self.levels)
        corrected = np.tile(nominal, (len(origins), scores.shape[1], 1))
        tiers = time_tiers(self.table.timeline.ticks(np.arange(len(origins)), origins), MAX_TIERS)
        for tier in np.unique(tiers):
            for target in range(scores.shape[1]):
                pool = scores[ends <= tier, target]  # a series that ends later must not show its future
                if forecasts := (~np.isnan(pool)).any(axis=1).sum():
                    measured = np.quantile(pool[~np.isnan(pool)], self.levels, method="weibull")
                    corrected[tiers == tier, target] += (measured - nominal) * forecasts / (forecasts + PRIOR_FORECASTS)
        return corrected

    def past_errors(self, origins: np.ndarray) -> np.ndarray:
        """Normal scores of the latest actuals, NaN where there is none: (series, target, time)."""
        windows = int(np.clip(math.ceil(WANTED_ERRORS / self.horizon), MIN_WINDOWS, MAX_ERROR_WINDOWS))
        errors = np.full((len(origins), self.shape[0], windows, self.shape[1]), np.nan, np.float32)
        for back in range(windows):
            earlier = origins - (back + 1) * self.horizon
            errors[earlier >= MIN_HISTORY, :, back] = self._scores(earlier)[1]
        return errors.reshape(len(origins), self.shape[0], -1)

    def _scores(self, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """When each forecast's horizon was over, and its actuals' scores: (window, target, step)."""
        if (key := self._digest(origins)) not in self.scored:
            series = np.flatnonzero(origins >= MIN_HISTORY)
            scores = np.empty((len(series), *self.shape), np.float32)
            for chunk in self.run(np.where(origins >= MIN_HISTORY, origins, 0)):
                steps = np.arange(chunk.quantiles.shape[2])
                place = np.searchsorted(series, chunk.series)
                tiebreak = scatter((place + origins[chunk.series])[:, None, None], steps)
                spread = chunk.quantiles[..., -1] > chunk.quantiles[..., 0]
                found = score_of(chunk.quantiles, self.levels, chunk.actuals, tiebreak.clip(1e-6))
                scores[place] = np.where(spread, found, np.nan)
            self.scored[key] = self.table.timeline.ticks(series, origins[series] + self.horizon), scores
        return self.scored[key]

    def _digest(self, origins: np.ndarray) -> bytes:
        """Of all that those forecasts read and are scored on."""
        series, digest = np.flatnonzero(origins > 0), xxhash.xxh3_128()
        digest.update(np.stack([origins[series], self.table.timeline.ticks(series, origins[series])]).tobytes())
        for index in series:
            digest.update(self.table.panel.series(index)[:, : origins[index] + self.horizon].tobytes())
        return digest.digest()
