"""Rolling cutoffs over a table: models against seasonal naive and LightGBM."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import pandas as pd

from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.opening.files import TableInput, read_cells
from chronoforge.data.tables.parsing.rows import Rows, read_rows, wanted_columns
from chronoforge.data.tables.reading import Cut
from chronoforge.errors import InputError, notice, notices_once
from chronoforge.evaluation.caveats import left_out, measured_afterwards, trained_on_period
from chronoforge.evaluation.metrics import Outcomes, Truth, score
from chronoforge.evaluation.rivals import Baselines
from chronoforge.evaluation.rolling import Rolling
from chronoforge.evaluation.setups import setups_of
from chronoforge.forecast.calibration import EarlierScores
from chronoforge.forecast.forecaster import Forecaster
from chronoforge.forecast.notices import Notices
from chronoforge.forecast.options import Keywords, Options
from chronoforge.forecast.output import Forecast, shown_history
from chronoforge.forecast.predictor import Predictor
from chronoforge.progress import Bar


@dataclass(frozen=True)
class Backtest:
    origin: str  # the table's name
    spec: TableSpec
    options: Options
    truth: Truth
    forecasts: dict[str, list[Forecast]]  # by model, one for each cutoff
    metrics: pd.DataFrame
    caveats: list[str]
    left_out: list[str]

    def forecast_frame(self) -> pd.DataFrame:
        frames = []
        for model, forecasts in self.forecasts.items():
            for window, forecast in enumerate(forecasts):
                actuals = self.truth.actuals[window, forecast.table.numbers]
                frame = forecast.frame(model=model, window=window + 1, actual=actuals.ravel())
                frames.append(frame[frame["mean"].notna() & _in_use(forecast).repeat(actuals[0].size)])
        return pd.concat(frames, ignore_index=True)

    def overall(self) -> pd.DataFrame:
        rows = self.metrics[self.metrics["segment"] == "all"]
        wide = rows.pivot(index="model", columns="metric", values="value")
        return wide.loc[list(self.forecasts), rows["metric"].unique()].rename_axis(index=None, columns=None)


@notices_once()
def backtest(
    models: Mapping[str, Forecaster], data: TableInput, windows: int, *, horizon: int, **given: Unpack[Keywords]
) -> Backtest:
    """Forecast the table's last `windows` horizons, each from the data before it. Options are as for `predict`."""
    setups, (spec, options) = setups_of(
        {name: model.notes for name, model in models.items()}, {"horizon": horizon, **given}
    )
    asked = np.unique(options.quantiles)
    # MASE needs the median, and P10 is what stock levels are set on.
    levels = {"quantiles": tuple(np.unique([*asked, 0.1, 0.5]).tolist())}
    options, own_options = options.but(**levels), {name: setup.options.but(**levels) for name, setup in setups.items()}
    for name, model in models.items():
        model.check(own_options[name])
    # Models that read the table alike share one reading of it.
    keys = {name: setup.spec.model_dump_json() for name, setup in setups.items()}
    specs = {spec.model_dump_json(): spec} | {keys[name]: setup.spec for name, setup in setups.items()}
    readings = dict(zip(specs, _read(data, list(specs.values())), strict=True))
    rolling = Rolling(next(iter(readings.values())), options.horizon, windows)

    forecasts: dict[str, list[Forecast]] = defaultdict(list)
    earlier: dict[str, EarlierScores] = defaultdict(dict)
    notices = Notices(rolling.rows.ids)
    outcomes = Outcomes(len(rolling.rows.ids), options)
    baselines = Baselines(rolling, options)
    every_cut = zip(*map(rolling.cuts, readings.values()), strict=True)
    for window, cuts in enumerate(Bar(every_cut, total=windows, unit="window")):
        by_key: dict[str, Cut] = dict(zip(readings, cuts, strict=True))
        found = {}
        for name, model in models.items():
            table, origins = by_key[keys[name]]
            found[name] = Predictor(model.network, table, own_options[name], earlier[name]).forecast(origins, notices)
        found |= baselines.forecast(window, cuts[0])
        outcomes.add(cuts[0])
        # Only what a plot shows is kept, or memory would grow by a whole table with each window.
        history = shown_history(options.horizon, options.total)
        shown = cuts[0].table.around(cuts[0].origins, history, options.horizon)
        origins = np.full(len(cuts[0].origins), history)
        for name, forecast in found.items():
            forecasts[name].append(replace(forecast, table=shown, origins=origins))
    notices.tell()
    truth = outcomes.truth()
    if np.isnan(truth.actuals).all():
        raise InputError(
            f"{rolling.rows.origin} has no actual to score in those windows. Change --horizon or --windows."
        )

    first = next(iter(forecasts.values()))[0]
    overlaps = {
        name: trained_on_period(name, model.notes, first.table, first.origins) for name, model in models.items()
    }
    caveats = [*filter(None, overlaps.values()), *measured_afterwards(rolling.whole)]
    unscored = left_out(rolling.rows.ids, truth)
    for message in caveats + unscored:
        notice(message)
    scores = []
    for name, by_window in forecasts.items():
        scored = score(truth, truth.aligned(by_window), by_window[0].levels, asked)
        if any(overlaps.values()):
            scored.loc[len(scored)] = "all", "trained_on_period", float(bool(overlaps.get(name)))
        scores.append(scored.assign(model=name)[["model", *scored]])
    metrics = pd.concat(scores, ignore_index=True)
    return Backtest(rolling.rows.origin, rolling.rows.spec, options, truth, dict(forecasts), metrics, caveats, unscored)


def _read(data: TableInput, specs: list[TableSpec]) -> list[Rows]:
    cells = read_cells(data, wanted_columns(*specs))
    return [read_rows(cells, spec) for spec in specs]


def _in_use(forecast: Forecast) -> np.ndarray:
    """The series that have a value in the horizon, or in as many steps before it."""
    table, horizon = forecast.table, forecast.horizon
    return ~np.isnan(table.panel.cut(table.timeline.series, forecast.origins, horizon, horizon)).all(axis=(1, 2))
