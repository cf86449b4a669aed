"""Forecasts of sums over series."""

from dataclasses import replace

import numpy as np
import pandas as pd

from chronoforge.data.panel import Panel
from chronoforge.data.tables.parsing.keys import Keys, names_of
from chronoforge.data.tables.reading import Cut
from chronoforge.data.tables.table import Table
from chronoforge.errors import InputError, notice
from chronoforge.forecast.options import Options
from chronoforge.forecast.output import Forecast
from chronoforge.forecast.paths import HISTORY, PATHS, sample_paths

MAX_PATH_VALUES = 1_000_000_000


class Sums:
    """Which series make up each sum at one cutoff. Their forecasts must start at one time."""

    def __init__(self, cut: Cut, keys: Keys, horizon: int) -> None:
        """`keys` holds the sum of each series that was read."""
        table, origins = cut
        targets = table.panel.with_role("target")
        recent = cut.targets(max(horizon, 4), 0)
        self.members = ~np.isnan(recent).all(axis=2).any(axis=1)
        self.idle = table.numbers[~self.members & (origins > 0)]
        if not self.members.any():
            raise InputError(f"No series of {table.origin} has a recent value, so there is nothing to add up.")
        numbers, first, places = np.unique(keys.codes[table.numbers[self.members]], True, True)
        self.places = np.full(len(origins), -1)
        self.places[self.members] = places
        leaders, timeline = np.flatnonzero(self.members)[first], table.timeline
        if len(odd := np.flatnonzero(self.members & (timeline.grid != timeline.grid[leaders][self.places]))):
            raise InputError(
                f"{table.name(odd[0])} and {table.name(leaders[self.places[odd[0]]])} differ in frequency or closed "
                "times, so their steps do not add up. Give --freq with --absent zero, or --resample."
            )
        history = int(min(origins.max(), HISTORY))
        values = self._summed_values(cut, len(numbers), history, horizon)
        timeline = replace(timeline, grid=timeline.grid[leaders], first=(timeline.first + origins - history)[leaders])
        lengths, columns = np.full(len(numbers), history + horizon), table.panel.columns[: len(targets)]
        panel = Panel(columns, values.ravel(), lengths, timeline.first, timeline.grid)
        ids = keys.values.iloc[numbers].reset_index(drop=True)
        self.cut = Cut(
            Table(table.origin, table.spec, ids, numbers, 0 * numbers, {}, timeline, panel), lengths - horizon
        )

    def of(self, parts: Forecast, errors: np.ndarray, options: Options) -> Forecast:
        """`parts` are the series' own forecasts by step, and `errors` their past ones, as `sample_paths` takes them."""
        shape = (len(self.cut.origins), parts.mean.shape[1], 1 if options.total else options.horizon)
        if np.prod(shape) * PATHS > MAX_PATH_VALUES:
            raise InputError(f"Sums may hold {MAX_PATH_VALUES // PATHS:,} steps. Split the table or shorten --horizon.")

        def added(values: np.ndarray) -> np.ndarray:
            return self.added(values.sum(axis=2, keepdims=True) if options.total else values)

        paths = np.zeros((*shape, PATHS), np.float32)
        centre = added(parts.mean)
        members = replace(parts, mean=np.where(self.members[:, None, None], parts.mean, np.nan))
        for series, values in sample_paths(members, errors, options, persistent=options.total):
            values -= parts.mean[series, ..., None]  # so that float32 holds the spread of any level
            for place, path in zip(self.places[series], values, strict=True):
                paths[place] += path.sum(axis=1, keepdims=True) if options.total else path
        levels = np.unique(options.quantiles)
        quantiles = centre[..., None] + np.moveaxis(np.quantile(paths, levels, axis=-1), 0, -1)
        # Rounding must not take a sum of what is never negative below zero.
        lowest = added(parts.quantiles[..., 0])[..., None]
        quantiles = np.where((lowest >= 0) & (not options.allow_negative), quantiles.clip(0), quantiles)
        effects = {name: added(values) for name, values in parts.effects.items()}
        return Forecast(*self.cut, levels, centre, quantiles, options.horizon, effects)

    def added(self, values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(self.cut.origins), *values.shape[1:]))
        np.add.at(sums, self.places[self.members], values[self.members])
        return sums

    def _summed_values(self, cut: Cut, count: int, history: int, horizon: int) -> np.ndarray:
        """A gap in one history takes its last value, so as not to blank the sum's. An actual needs all parts."""
        panel, members = cut.table.panel, np.flatnonzero(self.members)
        sums = np.zeros((count, len(panel.with_role("target")), history + horizon))
        begun = np.zeros(count, np.int64)
        np.maximum.at(begun, self.places[members], cut.origins[members])
        for series in np.array_split(members, len(members) // 2000 + 1):
            block = panel.cut(series, cut.origins[series], history, horizon, panel.with_role("target"))
            past = pd.DataFrame(block[..., :history].reshape(-1, history)).ffill(axis=1).fillna(0)
            block[..., :history] = past.to_numpy().reshape(len(series), -1, history)
            np.add.at(sums, self.places[series], block)
        return np.where(np.arange(history + horizon) < history - begun[:, None, None], np.nan, sums)


def mention_idle(ids: pd.DataFrame, series: np.ndarray) -> None:
    if len(series):
        notice(f"the sums leave out {names_of(ids, np.unique(series))}, for having no recent value.")
