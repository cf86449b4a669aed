"""The Forecaster: a loaded model, and tables in and out of it."""

from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd

from chronoforge.checkpoint.folder import Notes, read_model, read_notes
from chronoforge.checkpoint.locate import locate_model
from chronoforge.data.tables.opening.files import TableInput
from chronoforge.errors import InputError, listing, notice
from chronoforge.forecast.history import History, read_history
from chronoforge.forecast.notices import Notices
from chronoforge.forecast.options import Keywords, Options, split_options
from chronoforge.forecast.output import Forecast
from chronoforge.forecast.paths import PATHS, sample_paths
from chronoforge.forecast.predictor import Predictor, by_step
from chronoforge.forecast.sums import MAX_PATH_VALUES, Sums, mention_idle
from chronoforge.model.acceleration import has_varlen, verified
from chronoforge.model.block import Execution
from chronoforge.model.hardware import DTYPES, choose_device, choose_precision
from chronoforge.model.network import Network


class Forecaster:
    def __init__(self, network: Network, notes: Notes, folder: Path | None = None) -> None:
        self.network, self.notes, self.folder = network, notes, folder
        self.levels = np.array(network.architecture.quantiles)

    @classmethod
    def load(cls, model: str | Path, precision: str = "auto", device: str = "auto") -> Self:
        """Load a Chronos-2 folder, a run folder or a hub id."""
        where = choose_device(device)
        dtype = DTYPES[choose_precision(precision, where)]
        folder = locate_model(model)
        network = read_model(folder)
        execution = verified(Execution(dtype, varlen=has_varlen(where, dtype)), network.architecture, where, False)
        return cls(network.freeze(where, execution), read_notes(folder), folder.absolute())

    def like(self, model: str | Path) -> Self:
        """Another model, at this one's precision and on its device."""
        precision = next(name for name, dtype in DTYPES.items() if dtype == self.network.execution.dtype)
        return self.load(model, precision, str(self.network.reg.device))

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
        (cut, ids, keys), options = self._read(data, future, {"horizon": horizon, **given})
        notices, table, spec = Notices(ids), cut.table, cut.table.spec
        if keys:
            sums = Sums(cut, keys, horizon)
            mention_idle(ids, sums.idle)
            forecast = sums.of(*by_step(self.network, cut, options, notices), options)
        else:
            forecast = Predictor(self.network, table, options).forecast(cut.origins, notices)
        notices.tell()
        if np.isnan(forecast.mean).all():
            whole = " in a whole period" if spec.resample else ""
            raise InputError(
                f"Nothing in {table.origin} can be forecast: no series has a value of {listing(spec.target_names)}"
                f"{whole} in the history that the model reads. Check --target, and what --absent rows mean."
            )
        return forecast

    def sample_paths(
        self, data: TableInput, horizon: int, *, future: TableInput | None = None, **given: Unpack[Keywords]
    ) -> pd.DataFrame:
        """1,000 possible futures of all series together, indexed by id, time and `target_name`, with a column for each.

        Any sum of rows, over series or steps, has the spread that their joint errors give it.
        """
        if fixed := [name for name in ("total", "sum_by", "explain", "quantiles") if given.get(name)]:
            raise InputError(f"Sample paths hold every step of every series. Leave out {fixed[0]}.")
        (cut, ids, _), options = self._read(data, future, {"horizon": horizon, **given})
        if cut.origins.size * len(cut.table.spec.target_names) * horizon * PATHS > MAX_PATH_VALUES:
            raise InputError(f"Paths may hold {MAX_PATH_VALUES // PATHS:,} steps. Split the table, or use sum_by.")
        forecast, errors = by_step(self.network, cut, options, notices := Notices(ids))
        notices.tell()
        paths = np.full((*forecast.mean.shape, PATHS), np.nan)
        for series, values in sample_paths(forecast, errors, options):
            paths[series] = values
        index = pd.MultiIndex.from_frame(forecast.frame().loc[:, :"target_name"])
        return pd.DataFrame(paths[cut.origins > 0].reshape(-1, PATHS), index, copy=False).rename_axis(columns="path")

    def _read(self, data: TableInput, future: TableInput | None, given: dict[str, Any]) -> tuple[History, Options]:
        spec, options = split_options(given, self.notes)
        self.check(options)
        return read_history(data, spec, options, future), options

    def check(self, options: Options) -> None:
        self.network.architecture.rerouted(options.routing)
        if outside := [level for level in options.quantiles if not self.levels[0] <= level <= self.levels[-1]]:
            raise InputError(
                f"Quantile {outside[0]} is outside this model's range. "
                f"Ask for levels from {self.levels[0]} to {self.levels[-1]}."
            )
        if (options.total or options.calibrate or options.sum_by) and len(self.levels) < 2:
            raise InputError("This model gives a single quantile, so it has no totals and nothing to calibrate.")
        if (options.context or 0) > self.network.architecture.context:
            notice(f"this model reads at most {self.network.architecture.context} steps of history.")
