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


def report_m3_monthly(run: Path) -> None:
    forecaster, panel = Forecaster.load(run, precision="fp32"), m3_monthly_panel()
    network, everyone = forecaster.network, np.arange(len(panel.lengths))
    ours = np.empty((len(everyone), HORIZON, len(DECILES)))
    for chunk in forecast_chunks(network, panel, alone(panel.lengths - HORIZON), HORIZON, None, allow_negative=True):
        ours[chunk.series] = at_levels(chunk.quantiles[:, 0], forecaster.levels, DECILES)

    series = [panel.series(index)[0] for index in range(len(everyone))]
    actuals = np.stack([values[-HORIZON:] for values in series])
    scales = np.array([[seasonal_error(values[:-HORIZON], SEASON)] for values in series])
    naive = np.stack([seasonal_naive(values[:-HORIZON], SEASON, HORIZON, DECILES) for values in series])
    lines = [f"M3 monthly (Makridakis and Hibon, 2000): {len(series):,} series, {HORIZON} steps. Lower is better."]
    lines.append(f"{'':<16}{'SQL':>8}{'MASE':>8}")
    for name, quantiles in (("this model", ours), ("seasonal naive", naive)):
        scaled_loss = np.mean(quantile_loss(quantiles, actuals, DECILES) / scales)
        lines.append(f"{name:<16}{scaled_loss:8.3f}{np.mean(np.abs(quantiles[..., 4] - actuals) / scales):8.3f}")
    print("", *lines, sep="\n")
    card = locate_model(run) / CARD
    write_text(card, "\n".join([card.read_text(encoding="utf-8"), "```", *lines, "```\n"]))

    fans = [
        Fan(f"M3 monthly, series {i + 1}", np.arange(len(series[i])), series[i], ours[i, :, ::4], DECILES[::4])
        for i in np.linspace(0, len(series) - 1, PLOTTED).astype(int)
    ]
    save_figure(fan_figure(fans), run / "forecast.png")
    print(f"Forecast plot: {run / 'forecast.png'}")
