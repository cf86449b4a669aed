"""Which differences between losses are more than chance."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from chronoforge.evaluation.bootstrap import interval, resampled_sums
from chronoforge.evaluation.metrics import Truth
from chronoforge.forecast.output import Forecast

FEWEST_FORECASTS = 5  # for resampling to show any spread


class Verdict(NamedTuple):
    """The margin is the share of the runner-up's loss that the best saves, in percent, with 95% bounds."""

    best: str
    runner_up: str
    measure: str
    margin: float
    low: float  # NaN if there are too few forecasts to tell
    high: float

    @property
    def is_tie(self) -> bool:
        return not self.low > 0

    def __str__(self) -> str:
        bounds = (
            f"95% interval {self.low:.1f} to {self.high:.1f}%" if self.low == self.low else "too few forecasts to tell"
        )
        lead = f"{self.margin:.1f}% less {self.measure} than {self.runner_up} ({bounds})"
        return f"It is a tie: {self.best} has {lead}." if self.is_tie else f"{self.best} wins, with {lead}."


def verdict_of(truth: Truth, forecasts: Mapping[str, Sequence[Forecast]], asked: np.ndarray) -> Verdict | None:
    if len(forecasts) < 2:
        return None
    sums = _resampled(truth, list(forecasts.values()), asked)
    best, second = np.argsort(sums[:, 0], kind="stable")[:2]
    names = list(forecasts)
    return Verdict(names[best], names[second], truth.measure, *_saved(sums[best], sums[second]).tolist())


def covariate_gains(
    truth: Truth, forecasts: Sequence[Forecast], without: Mapping[str, Sequence[Forecast]], asked: np.ndarray
) -> pd.DataFrame:
    """For each covariate: the share of the loss without it that it saves, in percent, with 95% bounds."""
    gains = pd.DataFrame({"covariate": list(without)})
    if without:
        sums = _resampled(truth, [forecasts, *without.values()], asked)
        gains[["saved", "low", "high"]] = _saved(sums[0], sums[1:])
    return gains.reindex(columns=["covariate", "saved", "low", "high"])


def _resampled(truth: Truth, contenders: Sequence[Sequence[Forecast]], asked: np.ndarray) -> np.ndarray:
    """(contender, 1 + resample) of the overall loss. A series is drawn with all of its targets."""
    shares = np.stack([truth.loss_shares(forecasts, asked).sum(axis=(2, 3)) for forecasts in contenders])
    scored = ~np.isnan(truth.actuals).all(axis=(2, 3))
    sums = resampled_sums(shares[:, :, scored.any(axis=0)])
    if scored.sum() < FEWEST_FORECASTS:
        sums[:, 1:] = np.nan
    return sums


def _saved(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    saved = 100 * np.divide(theirs - ours, theirs, out=0 * (theirs - ours), where=theirs > 0)
    return interval(saved) if not np.isnan(saved).any() else np.where([True, False, False], saved[..., :1], np.nan)
