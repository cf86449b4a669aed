"""The Forecaster: a loaded model, and tables in and out of it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self, Unpack, overload

import numpy as np
import pandas as pd
from narwhals.typing import IntoFrameT
from numpy.typing import ArrayLike

from chronoforge.checkpoint.folder import Notes, read_model, read_notes
from chronoforge.checkpoint.locate import locate_model
from chronoforge.data.panel import Panel
from chronoforge.data.tables.opening.files import TableInput, is_ray_dataset
from chronoforge.data.tables.table import Table
from chronoforge.errors import InputError, listing, notice
from chronoforge.forecast import frames
from chronoforge.forecast.history import History, read_history
from chronoforge.forecast.notices import Notices
from chronoforge.forecast.options import Keywords, Options, split_options
from chronoforge.forecast.output import Forecast
from chronoforge.forecast.paths import PATHS, sample_paths
from chronoforge.forecast.predictor import Predictor, by_step
from chronoforge.forecast.replicas import Portable, frozen, local_crew, on_ray
from chronoforge.forecast.sums import MAX_PATH_VALUES, Sums, mention_idle
from chronoforge.model.hardware import DTYPES, choose_device, choose_devices, choose_precision, keeping_freed_memory
from chronoforge.model.network import Network


class Forecaster:
    def __init__(self, network: Network, notes: Notes, folder: Path | None = None, device: str = "auto") -> None:
        self.network, self.notes, self.folder, self.device = network, notes, folder, device
        self.levels = np.array(network.architecture.quantiles)

    @classmethod
    def load(cls, model: str | Path, precision: str = "auto", device: str = "auto") -> Self:
        """Load `mini`, a Chronos-2 folder, a run folder or a hub id. With `device="all"`, every GPU shares the work."""
        where, *others = choose_devices(str(device))
        dtype = DTYPES[choose_precision(precision, where)]
        folder = locate_model(model)
        network = frozen(read_model(folder), where, dtype)
        network.crew = local_crew(network, others) if others else None
        return cls(network, read_notes(folder), folder.absolute(), str(device))

    def __getstate__(self) -> dict[str, Any]:
        where = "cpu" if self.network.reg.is_cpu else "auto"  # a worker's GPU may have another number
        return vars(self) | {"network": Portable.of(self.network), "device": where}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, network=state["network"].on(choose_device(state["device"])))

    def like(self, model: str | Path) -> Self:
        """Another model, at this one's precision and on its device."""
        precision = next(name for name, dtype in DTYPES.items() if dtype == self.network.execution.dtype)
        return self.load(model, precision, self.device)

    @overload
    def predict(
        self,
        data: str | Path | pd.Series,
        horizon: int,
        *,
        future: TableInput | None = None,
        **options: Unpack[Keywords],
    ) -> pd.DataFrame: ...

    @overload
    def predict(
        self, data: IntoFrameT, horizon: int, *, future: TableInput | None = None, **options: Unpack[Keywords]
    ) -> IntoFrameT: ...

    def predict(self, data: Any, horizon: int, *, future: TableInput | None = None, **options: Unpack[Keywords]) -> Any:
        """Forecast every series of a table. A pandas, polars, Arrow or Ray one gives the same kind back.

        Each option of `chronoforge forecast` is a keyword here, with `_` for `-`: `id`, `time`, `known`, `absent`,
        `context` and so on. The result has the id and time columns, `target_name`, `mean`, and one column for each
        quantile.
        """
        if frames.is_empty(data):
            empty = frames.empty_forecast(data, *split_options({"horizon": horizon, **options}, self.notes))
            return frames.like(data, [empty])
        if is_ray_dataset(data):
            with on_ray(self.network, use_gpus=self.device != "cpu") as network:
                forecast = Forecaster(network, self.notes).forecast(data, future, horizon=horizon, **options)
        else:
            forecast = self.forecast(data, future, horizon=horizon, **options)
        return frames.like(data, forecast.frames())

    def predict_array(self, series: Iterable[ArrayLike], horizon: int, **given: Unpack[Keywords]) -> np.ndarray:
        """Forecast plain histories that end at one time, with NaN for a missing value: (series, step, quantile).

        The quantiles come in rising order. Options that are about a table's columns or times do not apply.
        """
        if stray := sorted(given.keys() - (Options.model_fields.keys() - {"sum_by", "explain"})):
            raise InputError(f"predict_array has no option {stray[0]}. Give a table to predict instead.")
        spec, options = split_options({"horizon": horizon, **given}, Notes())
        self.check(options)
        arrays = [_history(values, place) for place, values in enumerate(series)]
        if not arrays:
            return np.empty((0, 1 if options.total else horizon, len(set(options.quantiles))))
        table = Table.of_steps("the arrays", spec, Panel.of_arrays(arrays))
        forecast = Predictor(self.network, table, options).forecast(table.panel.lengths, notices := Notices(table.ids))
        notices.tell()
        return forecast.quantiles[:, 0]

    @keeping_freed_memory()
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


def _history(values: ArrayLike, place: int) -> np.ndarray:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Series {place} is not an array of numbers: {error}.") from None
    if array.ndim != 1 or not array.size:
        raise InputError(f"Series {place} has the shape {array.shape}. Give a list of one-dimensional histories.")
    return np.where(np.isinf(array), np.nan, array)
