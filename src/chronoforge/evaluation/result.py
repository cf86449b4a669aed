"""What a backtest found."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.reading import Cut
from chronoforge.evaluation.metrics import Truth
from chronoforge.evaluation.verdict import Verdict
from chronoforge.forecast.options import Options
from chronoforge.forecast.output import Forecast


@dataclass(frozen=True)
class Backtest:
    origin: str  # the table's name
    spec: TableSpec
    options: Options
    truth: Truth
    forecasts: dict[str, list[Forecast]]  # by model, one for each cutoff
    metrics: pd.DataFrame
    verdict: Verdict | None  # None if there is nothing to compare
    covariates: pd.DataFrame  # model, covariate, saved, low, high
    caveats: list[str]
    left_out: list[str]

    def forecast_frame(self) -> pd.DataFrame:
        return pd.concat(self.forecast_frames(), ignore_index=True)

    def forecast_frames(self) -> Iterator[pd.DataFrame]:
        for model, forecasts in self.forecasts.items():
            for window, forecast in enumerate(forecasts):
                in_use = _in_use(forecast)
                for part in forecast.pieces():
                    actuals = self.truth.actuals[window, forecast.table.numbers[part]]
                    frame = forecast.frame_of(part, model=model, window=window + 1, actual=actuals.ravel())
                    yield frame[frame["mean"].notna() & in_use[part].repeat(actuals[0].size)]

    def overall(self) -> pd.DataFrame:
        rows = self.metrics[self.metrics["segment"] == "all"]
        wide = rows.pivot(index="model", columns="metric", values="value")
        return wide.loc[list(self.forecasts), rows["metric"].unique()].rename_axis(index=None, columns=None)

    def by_step(self) -> pd.DataFrame:
        """Each model's SQL at each step ahead, or its WQL where there is no SQL."""
        losses = {
            name: self.truth.step_losses(each, np.unique(self.options.quantiles))
            for name, each in self.forecasts.items()
        }
        return pd.DataFrame(losses).rename(index=lambda step: step + 1).rename_axis("step")

    def cutoffs(self) -> list[str]:
        """When each window's forecasts start."""
        spans = []
        for forecast in next(iter(self.forecasts.values())):
            timeline = forecast.table.timeline
            starts = timeline.ticks(timeline.series, forecast.origins)
            spans.append(" to ".join(dict.fromkeys(map(timeline.clock.show, (starts.min(), starts.max())))))
        return spans

    def seasons(self) -> list[int]:
        found = next(iter(self.forecasts.values()))[-1].table.timeline.seasons()
        return [self.options.season] if self.options.season else np.unique(found).tolist()


def _in_use(forecast: Forecast) -> np.ndarray:
    """The series that have a value in the horizon, or in as many steps before it."""
    values = Cut(forecast.table, forecast.origins).targets(forecast.horizon, forecast.horizon)
    return ~np.isnan(values).all(axis=(1, 2))
