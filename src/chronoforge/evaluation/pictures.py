"""The figures of a backtest's page."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from chronoforge.evaluation.result import Backtest
from chronoforge.forecast.explaining import neutral_values
from chronoforge.forecast.output import Forecast
from chronoforge.plots import BLUE, draw_fan, set_title

COLOURS = (BLUE, "#dc2626", "#059669", "#9333ea", "#0891b2", "#be185d", "#65a30d", "#78716c")
EVENT = "#f59e0b"
SIZE = (5.2, 3.3)


def reliability(overall: pd.DataFrame) -> Figure:
    below = overall.filter(like="below_").rename(columns=lambda name: float(name[6:]))
    axes = _lines(below.T, "Reliability", "quantile level", "share of actuals below it")
    axes.plot([0, 1], [0, 1], color="gray", linestyle=":")
    return _with_legend(axes)


def by_step(losses: pd.DataFrame, measure: str) -> Figure:
    axes = _lines(losses, "Error by step", "steps ahead", measure)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _with_legend(axes)


def example(result: Backtest, window: int, series: int, target: int) -> Figure:
    """The first model's interval, every model's median, and the steps at which a known event takes place."""
    (first, lead), *others = ((name, forecasts[window]) for name, forecasts in result.forecasts.items())
    fan, axes = lead.fan(series, target), _axes()
    steps = len(fan.quantiles)
    shown = steps + max(steps, 16)
    fan = fan._replace(times=fan.times[-shown:], values=fan.values[-shown:])
    draw_fan(axes, fan, first[-40:])
    medians = [other.quantiles[series, target, :, other.levels.tolist().index(0.5)] for _, other in others]
    for place, ((name, _), median) in enumerate(zip(others, medians, strict=True), 1):
        colour = COLOURS[place % len(COLOURS)]
        axes.plot(fan.times[-steps:], median, color=colour, linewidth=1.1, marker=".", ms=3, label=name[-40:])
    # A spike long ago would flatten the forecast to a line.
    past = fan.values[:-steps][~np.isnan(fan.values[:-steps])]
    seen: list = [
        fan.values[-steps:],
        fan.quantiles.ravel(),
        *medians,
        np.quantile(past, [0.1, 0.9]) if len(past) else [],
    ]
    low, high = np.nanmin(np.concatenate(seen)), np.nanmax(np.concatenate(seen))
    if high > low:
        axes.set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))
    if not result.options.total:
        _mark_events(axes, lead, series, fan.times)
    return _with_legend(axes)


def _mark_events(axes: Axes, forecast: Forecast, series: int, times: np.ndarray) -> None:
    """One row of marks along the top for each known column that is usually at one value."""
    table, row = forecast.table, 0
    for index in table.panel.with_role("known"):
        values = table.panel.series(series)[index, -len(times) :]
        events = (values != neutral_values(table, forecast.origins, index, forecast.horizon)[series]) & ~np.isnan(
            values
        )
        if events.any() and (events.mean() <= 0.5 or len(np.unique(values[events])) == 1):
            marks: dict = {
                "marker": "vsDo"[row % 4],
                "color": EVENT,
                "label": table.panel.columns[index].name[:40],
                "ms": 4,
            }
            heights = np.full(events.sum(), 0.97 - 0.05 * row)
            axes.plot(times[events], heights, linestyle="", transform=axes.get_xaxis_transform(), **marks)
            row += 1


def _axes() -> Axes:
    return Figure(figsize=SIZE, layout="constrained").add_subplot()


def _lines(frame: pd.DataFrame, title: str, x: str, y: str) -> Axes:
    axes = _axes()
    for place, (name, values) in enumerate(frame.items()):
        axes.plot(frame.index, values, color=COLOURS[place % len(COLOURS)], marker="o", ms=3, label=str(name)[-40:])
    axes.set(xlabel=x, ylabel=y)
    set_title(axes, title)
    return axes


def _with_legend(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure
    for text in figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8).get_texts():
        text.set_parse_math(False)
    return figure


def best_and_worst(result: Backtest, count: int) -> list[list[tuple[int, int, int]]]:
    """Of the first model's forecasts: window, series of that window's table, and target."""
    forecasts = next(iter(result.forecasts.values()))
    losses = result.truth.scaled_loss(result.truth.aligned(forecasts), forecasts[0].levels)
    counts = (~np.isnan(losses)).sum(axis=-1)
    places = np.argwhere(counts)[np.argsort(np.nansum(losses, axis=-1)[counts > 0] / counts[counts > 0])]
    return [
        [
            (window, int(np.searchsorted(forecasts[window].table.numbers, series)), target)
            for window, series, target in end
        ]
        for end in (places[:count].tolist(), places[::-1][:count].tolist())
    ]
