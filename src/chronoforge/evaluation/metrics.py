"""Scores of a backtest, overall and by segment. SQL and MASE follow fev's definitions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from chronoforge.data.tables.reading import Cut
from chronoforge.data.tables.table import Table
from chronoforge.evaluation.baselines import seasonal_error
from chronoforge.forecast.options import Options
from chronoforge.forecast.output import Forecast
from chronoforge.forecast.predictor import seasons_of
from chronoforge.forecast.quantiles import level_edges, mean_of, quantile_loss

INTERMITTENT_ZEROS = 0.25


class Labels(NamedTuple):
    """Segments by a column."""

    codes: np.ndarray  # (cutoff, series, step or 1) into `names`; -1 for none
    names: list[str]


@dataclass(frozen=True)
class Truth:
    """What happened, and what each history looked like. Arrays are (cutoff, series, target, ...)."""

    actuals: np.ndarray  # (..., step); NaN where there is no value, or no history to forecast from
    scales: np.ndarray  # the history's seasonal error
    whole: np.ndarray  # True where the history is whole numbers
    segments: dict[str, np.ndarray]
    labels: Sequence[Labels] = ()

    @property
    def measure(self) -> str:
        """A history with no seasonal change has no scale, and WQL needs none."""
        return "WQL" if np.isnan(self.actuals + self.scales[..., None]).all() else "SQL"

    def aligned(self, forecasts: Sequence[Forecast], part: str = "quantiles") -> np.ndarray:
        """The quantiles or the mean of one forecast for each cutoff, in the shape of the actuals."""
        return np.stack([for_all_series(getattr(each, part), each.table, self.actuals.shape[1]) for each in forecasts])

    def loss_shares(self, forecasts: Sequence[Forecast], asked: np.ndarray) -> np.ndarray:
        """What each actual adds to the `measure`, up to a factor that all models share."""
        loss, weights = self._loss_and_weights(forecasts, asked)
        sizes = weights.sum(axis=(1, 3), keepdims=True)
        return loss / np.where(sizes > 0, sizes, np.inf)

    def step_losses(self, forecasts: Sequence[Forecast], asked: np.ndarray) -> np.ndarray:
        loss, weights = (part.sum(axis=(0, 1, 2)) for part in self._loss_and_weights(forecasts, asked))
        return loss / np.where(weights > 0, weights, np.nan)

    def _loss_and_weights(self, forecasts: Sequence[Forecast], asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        quantiles, scaled = self.aligned(forecasts)[..., np.isin(forecasts[0].levels, asked)], self.measure == "SQL"
        loss = self.scaled_loss(quantiles, asked) if scaled else quantile_loss(quantiles, self.actuals, asked)
        return np.nan_to_num(loss), np.where(np.isnan(loss), 0, 1 if scaled else np.abs(self.actuals))

    def members(self) -> Iterator[tuple[str, np.ndarray | slice, np.ndarray]]:
        """Each segment's name, the series that have a part in it, and a mask of those series' actuals."""
        for name, mask in self.segments.items():
            yield name, slice(None), mask[..., None]
        for codes, names in self.labels:
            for code, name in enumerate(names):
                mask = codes == code
                series = np.flatnonzero(mask.any(axis=(0, 2)))
                yield name, series, mask[:, series, None]

    def scaled_loss(self, quantiles: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return quantile_loss(quantiles, self.actuals, levels) / self.scales[..., None]


class Outcomes:
    """Gathers the Truth, cutoff by cutoff, for `count` series of which each cutoff may know only some."""

    def __init__(self, count: int, options: Options, cuts: Sequence[Cut] = ()) -> None:
        self.count, self.options = count, options
        self.actuals: list[np.ndarray] = []
        self.facts: list[np.ndarray] = []
        for cut in cuts:
            self.add(cut)

    def add(self, cut: Cut) -> None:
        (table, origins), panel = cut, cut.table.panel
        actuals = cut.targets(0, self.options.horizon)
        facts, seasons = np.full((*actuals.shape[:2], 5), np.nan), seasons_of(table, self.options)
        for series, target in np.ndindex(actuals.shape[:2]):
            history = panel.series(series)[target, : max(origins[series], 0)]
            if len(seen := history[~np.isnan(history)]):
                summary = len(seen), np.abs(seen).mean(), (seen == 0).mean(), (seen == seen.round()).all()
                facts[series, target] = seasonal_error(history, seasons[series]), *summary
        self.actuals.append(for_all_series(actuals, table, self.count))
        self.facts.append(for_all_series(facts, table, self.count))

    def truth(self) -> Truth:
        actuals = np.stack(self.actuals)
        (scales, lengths, sizes, zeros, whole) = np.moveaxis(np.stack(self.facts), -1, 0)
        actuals[np.isnan(lengths)] = np.nan
        segments = {"all": ~np.isnan(lengths)}
        segments |= _bands("history", lengths, [30, 100, 500], "steps") | _thirds("scale", sizes)
        segments |= {"demand: steady": zeros < INTERMITTENT_ZEROS, "demand: intermittent": zeros >= INTERMITTENT_ZEROS}
        if self.options.total:
            actuals, scales = actuals.sum(axis=-1, keepdims=True), scales * self.options.horizon
        return Truth(actuals, scales, whole == 1, {name: mask for name, mask in segments.items() if mask.any()})


def for_all_series(values: np.ndarray, table: Table, count: int) -> np.ndarray:
    """(series of the table, ...) -> (series that was read, ...), NaN for the others."""
    spread = np.full((count, *values.shape[1:]), np.nan)
    spread[table.numbers] = values
    return spread


def score(
    truth: Truth, quantiles: np.ndarray, levels: np.ndarray, asked: np.ndarray, mean: np.ndarray | None = None
) -> pd.DataFrame:
    """`segment`, `metric` and `value`. The losses cover the `asked` levels; `levels` also holds the median."""
    actuals, chosen = truth.actuals, quantiles[..., np.isin(levels, asked)]
    errors = np.abs(quantiles[..., levels.tolist().index(0.5)] - actuals)
    loss, scored, sizes = quantile_loss(chosen, actuals, asked), ~np.isnan(errors), np.abs(actuals)
    averaged = {"SQL": loss / truth.scales[..., None], "MASE": errors / truth.scales[..., None]}
    excess = (mean_of(quantiles, levels) if mean is None else mean) - actuals
    below = {f"below_{level}": _below(truth, quantiles, levels, index) for index, level in enumerate(levels.tolist())}
    rows = []
    for segment, series, members in truth.members():
        counted = scored[:, series] & members
        if not counted.any():
            continue
        figures = {name: _mean_by_window(values[:, series], np.ones(1), counted) for name, values in averaged.items()}
        figures["WQL"] = _mean_by_window(loss[:, series], sizes[:, series], counted)
        figures["bias"] = _mean_by_window(excess[:, series], sizes[:, series], counted, axes=(0, 1, 3))
        figures |= {name: values[:, series][counted].mean() for name, values in below.items()}
        figures["forecasts"] = counted.any(axis=-1).sum()
        rows += [(segment, name, float(value)) for name, value in figures.items()]
    return pd.DataFrame(rows, columns=["segment", "metric", "value"])


def _mean_by_window(
    values: np.ndarray, weights: np.ndarray, counted: np.ndarray, axes: tuple[int, ...] = (1, 3)
) -> float:
    """A ratio of sums over the `axes`, by default within each cutoff and target, then the mean of those."""
    counted = counted & ~np.isnan(values)
    totals, sizes = (np.where(counted, part, 0).sum(axis=axes) for part in (values, weights))
    return float(np.mean(totals[sizes > 0] / sizes[sizes > 0])) if sizes.any() else np.nan


def _below(truth: Truth, quantiles: np.ndarray, levels: np.ndarray, index: int) -> np.ndarray:
    """1 where the actual is below this quantile and 0 where above. A tie counts by where the level lies in it.

    The levels whose quantiles equal the actual form a range, and the actual stands for all of that range:
    a P10 of 0 for an item that is 0 on half of its days is right, and scores 10%. Counts are compared rounded.
    """
    quantiles = np.where(truth.whole[..., None, None], np.round(quantiles), quantiles)
    under, reached = (
        (compare(quantiles, truth.actuals[..., None])).sum(axis=-1) for compare in (np.less, np.less_equal)
    )
    edges = level_edges(levels)
    share = (levels[index] - edges[under]) / np.maximum(edges[reached] - edges[under], 1e-12)
    return np.where(reached > under, share.clip(0, 1), under <= index)


def _bands(name: str, values: np.ndarray, limits: list[float], unit: str) -> dict[str, np.ndarray]:
    def shown(limit: float) -> str:
        return f"{limit:,.0f}" if limit >= 100 else f"{limit:.3g}"

    labels = [f"under {shown(limits[0])}", *(f"{shown(a)} to {shown(b)}" for a, b in pairwise(limits))]
    bands = np.where(np.isnan(values), -1, np.searchsorted(limits, values, side="right"))
    labels.append(f"{shown(limits[-1])} or more")
    return {f"{name}: {label} {unit}".strip(): bands == band for band, label in enumerate(labels)}


def _thirds(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    known = values[~np.isnan(values)]
    return _bands(name, values, np.unique(np.quantile(known, [1 / 3, 2 / 3])).tolist(), "") if len(known) else {}
