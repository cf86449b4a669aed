"""The quickstart's closing score: the M3 monthly series, which no built-in config trains on."""

from pathlib import Path

import numpy as np

from chronoforge.checkpoint.folder import CARD
from chronoforge.checkpoint.locate import locate_model
from chronoforge.data.corpus.competitions import m3_monthly_panel
from chronoforge.data.grouping import alone
from chronoforge.evaluation.baselines import seasonal_error, seasonal_naive
from chronoforge.files import write_text
from chronoforge.forecast.engine import forecast_chunks
from chronoforge.forecast.forecaster import Forecaster
from chronoforge.forecast.quantiles import DECILES, at_levels, quantile_loss
from chronoforge.plots import Fan, fan_figure, save_figure

HORIZON, SEASON, PLOTTED = 18, 12, 6


class M3Monthly:
    def __init__(self) -> None:
        self.panel = m3_monthly_panel()
        self.series = [self.panel.series(index)[0] for index in range(len(self.panel.lengths))]
        self.actuals = np.stack([values[-HORIZON:] for values in self.series])
        self.scales = np.array([[seasonal_error(values[:-HORIZON], SEASON)] for values in self.series])

    def deciles(self, forecaster: Forecaster) -> np.ndarray:
        """(series, step, decile)."""
        deciles, members = np.empty((*self.actuals.shape, len(DECILES))), alone(self.panel.lengths - HORIZON)
        for chunk in forecast_chunks(forecaster.network, self.panel, members, HORIZON, None, allow_negative=True):
            deciles[chunk.series] = at_levels(chunk.quantiles[:, 0], forecaster.levels, DECILES)
        return deciles

    def sql(self, deciles: np.ndarray) -> float:
        return float(np.mean(quantile_loss(deciles, self.actuals, DECILES) / self.scales))

    def mase(self, deciles: np.ndarray) -> float:
        return float(np.mean(np.abs(deciles[..., 4] - self.actuals) / self.scales))


def report_m3_monthly(run: Path) -> None:
    m3 = M3Monthly()
    ours, series = m3.deciles(Forecaster.load(run, precision="fp32")), m3.series
    naive = np.stack([seasonal_naive(values[:-HORIZON], SEASON, HORIZON, DECILES) for values in series])
    lines = [f"M3 monthly (Makridakis and Hibon, 2000): {len(series):,} series, {HORIZON} steps. Lower is better."]
    lines.append(f"{'':<16}{'SQL':>8}{'MASE':>8}")
    for name, deciles in (("this model", ours), ("seasonal naive", naive)):
        lines.append(f"{name:<16}{m3.sql(deciles):8.3f}{m3.mase(deciles):8.3f}")
    print("", *lines, sep="\n")
    card = locate_model(run) / CARD
    write_text(card, "\n".join([card.read_text(encoding="utf-8"), "```", *lines, "```\n"]))

    fans = [
        Fan(f"M3 monthly, series {i + 1}", np.arange(len(series[i])), series[i], ours[i, :, ::4], DECILES[::4])
        for i in np.linspace(0, len(series) - 1, PLOTTED).astype(int)
    ]
    save_figure(fan_figure(fans), run / "forecast.png")
    print(f"Forecast plot: {run / 'forecast.png'}")
