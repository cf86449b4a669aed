"""The Forecaster: a loaded model, and tables in and out of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from tqdm import tqdm

from chronoforge.checkpoint.folder import Notes, read_model, read_notes
from chronoforge.checkpoint.locate import locate_model
from chronoforge.data.tables.files import TableInput
from chronoforge.data.tables.table import Table
from chronoforge.errors import InputError, notice
from chronoforge.forecast.engine import Members, forecast_chunks
from chronoforge.forecast.history import read_history
from chronoforge.forecast.notices import Notices
from chronoforge.forecast.options import Options, split_options
from chronoforge.forecast.output import Forecast
from chronoforge.forecast.quantiles import at_levels, mean_of
from chronoforge.model.hardware import DTYPES, choose_device, choose_precision, keep_freed_memory
from chronoforge.model.network import Network

Names = str | Sequence[str] | None
MAX_FORECAST_VALUES = 2_000_000_000


class Forecaster:
    def __init__(self, network: Network, notes: Notes) -> None:
        self.network, self.notes = network, notes
        self.levels = np.array(network.architecture.quantiles)

    @classmethod
    def load(cls, model: str | Path, precision: str = "auto", device: str = "auto") -> Self:
        """Load a Chronos-2 folder, a run folder or a hub id."""
        where = choose_device(device)
        dtype = DTYPES[choose_precision(precision, where)]
        folder = locate_model(model)
        keep_freed_memory()
        return cls(read_model(folder).freeze(where, dtype), read_notes(folder))

    def predict(
        self,
        data: TableInput,
        horizon: int,
        *,
        target: Names = None,
        known: Names = None,
        past: Names = None,
        future: TableInput | None = None,
        quantiles: Sequence[float] | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Forecast every series of a long table.

        Each option of `chronoforge forecast` is a keyword here, with `_` for `-`: `id`, `time`, `freq`, `absent`,
        `context` and so on. The result has the id and time columns, `target_name`, `mean`, and one column for each
        quantile.
        """
        roles = {"target": target, "known": known, "past": past}
        return self.forecast(data, future, horizon=horizon, quantiles=quantiles, **roles, **options).frame()

    def forecast(self, data: TableInput, future: TableInput | None = None, **given: Any) -> Forecast:
        spec, options = split_options(given, self.notes.columns)
        self.check(options)
        table, origins = read_history(data, spec, options, future)
        notices = Notices(table)
        forecast = self.forecast_at(table, np.arange(len(origins)), origins, options, notices)
        notices.tell()
        return forecast

    def check(self, options: Options) -> None:
        if outside := [level for level in options.quantiles if not self.levels[0] <= level <= self.levels[-1]]:
            raise InputError(
                f"Quantile {outside[0]} is outside this model's range. "
                f"Ask for levels from {self.levels[0]} to {self.levels[-1]}."
            )
        if (options.context or 0) > self.network.architecture.context:
            notice(f"this model reads at most {self.network.architecture.context} steps of history.")

    def forecast_at(
        self, table: Table, series: np.ndarray, origins: np.ndarray, options: Options, notices: Notices | None = None
    ) -> Forecast:
        """Forecast the given series, in rising order, from their origins."""
        wanted, limit = np.unique(options.quantiles), self.network.architecture.context
        shape = (len(series), len(table.spec.target_names), options.horizon)
        if np.prod(shape) * (len(wanted) + 1) > MAX_FORECAST_VALUES:
            raise InputError(
                f"A forecast may hold {MAX_FORECAST_VALUES:,} numbers. Split the table or shorten --horizon."
            )
        mean, quantiles = np.empty(shape), np.empty((*shape, len(wanted)))
        context, members = min(options.context or limit, limit), Members.alone(series, origins)
        with tqdm(total=len(series), unit="series", delay=5, mininterval=1, leave=False) as progress:
            for chunk in forecast_chunks(
                self.network, table.panel, members, options.horizon, context, options.allow_negative
            ):
                places = np.searchsorted(series, chunk.series)
                mean[places] = mean_of(chunk.quantiles, self.levels)
                quantiles[places] = at_levels(chunk.quantiles, self.levels, wanted)
                if notices:
                    notices.review(chunk)
                progress.update(len(places))
        return Forecast(table, series, origins, wanted, mean, quantiles)
