"""The Forecaster: a loaded model, and tables in and out of it."""

from pathlib import Path
from typing import Self, Unpack

import numpy as np
import pandas as pd

from chronoforge.checkpoint.folder import Notes, read_model, read_notes
from chronoforge.checkpoint.locate import locate_model
from chronoforge.data.tables.opening.files import TableInput
from chronoforge.errors import InputError, listing, notice
from chronoforge.forecast.history import read_history
from chronoforge.forecast.notices import Notices
from chronoforge.forecast.options import Keywords, Options, split_options
from chronoforge.forecast.output import Forecast
from chronoforge.forecast.predictor import Predictor
from chronoforge.model.acceleration import has_varlen, verified
from chronoforge.model.block import Execution
from chronoforge.model.hardware import DTYPES, choose_device, choose_precision
from chronoforge.model.network import Network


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
        network = read_model(folder)
        execution = verified(Execution(dtype, varlen=has_varlen(where, dtype)), network.architecture, where, False)
        return cls(network.freeze(where, execution), read_notes(folder))

    def predict(
        self, data: TableInput, horizon: int, *, future: TableInput | None = None, **options: Unpack[Keywords]
    ) -> pd.DataFrame:
        """Forecast every series of a long table.

        Each option of `chronoforge forecast` is a keyword here, with `_` for `-`: `id`, `time`, `known`, `absent`,
        `context` and so on. The result has the id and time columns, `target_name`, `mean`, and one column for each
        quantile.
        """
        return self.forecast(data, future, horizon=horizon, **options).frame()

    def forecast(
        self, data: TableInput, future: TableInput | None = None, *, horizon: int, **given: Unpack[Keywords]
    ) -> Forecast:
        spec, options = split_options({"horizon": horizon, **given}, self.notes)
        self.check(options)
        (table, origins), ids = read_history(data, spec, options.horizon, future)
        notices = Notices(ids)
        forecast = Predictor(self.network, table, options).forecast(origins, notices)
        notices.tell()
        if np.isnan(forecast.mean).all():
            whole = " in a whole period" if spec.resample else ""
            raise InputError(
                f"Nothing in {table.origin} can be forecast: no series has a value of {listing(spec.target_names)}"
                f"{whole} in the history that the model reads. Check --target, and what --absent rows mean."
            )
        return forecast

    def check(self, options: Options) -> None:
        self.network.architecture.rerouted(options.routing)
        if outside := [level for level in options.quantiles if not self.levels[0] <= level <= self.levels[-1]]:
            raise InputError(
                f"Quantile {outside[0]} is outside this model's range. "
                f"Ask for levels from {self.levels[0]} to {self.levels[-1]}."
            )
        if (options.total or options.calibrate) and len(self.levels) < 2:
            raise InputError("This model gives a single quantile, so it has no totals and nothing to calibrate.")
        if (options.context or 0) > self.network.architecture.context:
            notice(f"this model reads at most {self.network.architecture.context} steps of history.")
