"""Scores of a backtest, overall and by segment. SQL and MASE follow fev's definitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from chronoforge.data.tables.reading import Cut
from chronoforge.data.tables.table import Table
from chronoforge.evaluation.baselines import seasonal_error
from chronoforge.forecast.options import Options
from chronoforge.forecast.output import Forecast
from chronoforge.forecast.predictor import seasons_of
from chronoforge.forecast.quantiles import level_edges, quantile_loss

INTERMITTENT_ZEROS = 0.25


@dataclass(frozen=True)
class Truth:
    """What happened, and what each history looked like. Arrays are (cutoff, series, target, ...)."""

    actuals: np.ndarray  # (..., step); NaN where there is no value, or no history to forecast from
    scales: np.ndarray  # the history's seasonal error
    whole: np.ndarray  # True where the history is whole numbers
    segments: dict[str, np.ndarray]

    def aligned(self, forecasts: Sequence[Forecast]) -> np.ndarray:
        """The quantiles of one forecast for each cutoff, in the shape of the actuals."""
        return np.stack([_for_all_series(each.quantiles, each.table, self.actuals.shape[1]) for each in forecasts])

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
        actuals = panel.cut(table.timeline.series, origins, 0, self.options.horizon, panel.with_role("target"))
        facts, seasons = np.full((*actuals.shape[:2], 5), np.nan), seasons_of(table, self.options)
        for series, target in np.ndindex(actuals.shape[:2]):
            history = panel.series(series)[target, : max(origins[series], 0)]
            if len(seen := history[~np.isnan(history)]):
                summary = len(seen), np.abs(seen).mean(), (seen == 0).mean(), (seen == seen.round()).all()
                facts[series, target] = seasonal_error(history, seasons[series]), *summary
        self.actuals.append(_for_all_series(actuals, table, self.count))
        self.facts.append(_for_all_series(facts, table, self.count))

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


def _for_all_series(values: np.ndarray, table: Table, count: int) -> np.ndarray:
    """(series of the table, ...) -> (series that was read, ...), NaN for the others."""
    spread = np.full((count, *values.shape[1:]), np.nan)
    spread[table.numbers] = values
    return spread


def score(truth: Truth, quantiles: np.ndarray, levels: np.ndarray, asked: np.ndarray) -> pd.DataFrame:
    """`segment`, `metric` and `value`. The losses cover the `asked` levels; `levels` also holds the median."""
    actuals, chosen = truth.actuals, quantiles[..., np.isin(levels, asked)]
    errors = np.abs(quantiles[..., levels.tolist().index(0.5)] - actuals)
    loss, scored = quantile_loss(chosen, actuals, asked), ~np.isnan(errors)
    averaged = {"SQL": loss / truth.scales[..., None], "MASE": errors / truth.scales[..., None]}
    below = {f"below_{level}": _below(truth, quantiles, levels, index) for index, level in enumerate(levels.tolist())}
    rows = []
    for segment, members in truth.segments.items():
        counted = scored & members[..., None]
        if not counted.any():
            continue
        figures = {name: _mean_by_window(values, np.ones(1), counted) for name, values in averaged.items()}
        figures["WQL"] = _mean_by_window(loss, np.abs(actuals), counted)
        figures |= {name: values[counted].mean() for name, values in below.items()}
        figures["forecasts"] = counted.any(axis=-1).sum()
        rows += [(segment, name, float(value)) for name, value in figures.items()]
    return pd.DataFrame(rows, columns=["segment", "metric", "value"])


def _mean_by_window(values: np.ndarray, weights: np.ndarray, counted: np.ndarray) -> float:
    """A ratio of sums within each cutoff and target, then the mean of those."""
    counted = counted & ~np.isnan(values)
    totals, sizes = (np.where(counted, part, 0).sum(axis=(1, 3)) for part in (values, weights))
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
