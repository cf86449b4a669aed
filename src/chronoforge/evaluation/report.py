"""A backtest's folder: metrics.csv, forecasts.parquet and one self-contained page."""

import base64
import io
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from chronoforge.errors import notices_once
from chronoforge.evaluation.backtest import Backtest
from chronoforge.files import write_text
from chronoforge.forecast.output import write_frame
from chronoforge.plots import fan_figure, render, set_title

SHOWN = 4
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2937; max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem } p, th { overflow-wrap: anywhere } img { max-width: 100% } div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #e5e7eb; text-align: right; min-width: 4rem }
th:first-child { text-align: left } tbody th { font-weight: normal }
.best { background: #dcfce7; font-weight: 600 }
.caveat { background: #fef3c7; border-left: 4px solid #d97706; padding: .6rem 1rem }
"""


@notices_once()
def write_results(result: Backtest, folder: Path) -> None:
    forecasts, page = result.forecast_frame(), _page(result)
    write_frame(result.metrics, folder / "metrics.csv")
    write_frame(forecasts, folder / "forecasts.parquet")
    write_text(folder / "report.html", page)


def _page(result: Backtest) -> str:
    options, spec, overall = result.options, result.spec, result.overall()
    model, windows = overall.index[0], len(result.truth.actuals)
    what = f"totals over {options.horizon} steps" if options.total else f"{options.horizon} steps ahead"
    covariates = {"Known": spec.known, "Past": spec.past}
    summary = (
        f"{', '.join(spec.target_names)} of {result.truth.actuals.shape[1]:,} series, {what}, from {windows} cutoff(s)."
    )
    summary += "".join(f" {role} covariates: {', '.join(names)}." for role, names in covariates.items() if names)
    summary += f" The models' quantiles are {'' if options.calibrate else 'not '}calibrated."

    # A history with no seasonal change has no scale, and WQL needs none.
    measure = "SQL" if overall["SQL"].notna().any() else "WQL"
    by_segment = result.metrics.pivot(index="segment", columns=["metric", "model"], values="value")
    by_segment = by_segment.loc[result.metrics["segment"].unique()]
    segments = by_segment[measure].rename(index=lambda name: f"{name} ({by_segment['forecasts', model][name]:,.0f})")
    losses = overall[["SQL", "WQL", "MASE"]].T
    sections = [
        f"<h1>Backtest of {escape(Path(result.origin).name)}</h1><p>{escape(summary)}</p>",
        *(f'<p class="caveat">{escape(caveat)}</p>' for caveat in result.caveats + result.left_out),
        "<h2>Overall</h2><p>Lower is better. SQL and MASE are the errors of the quantiles and of the median, in units "
        "of each history's usual seasonal change. WQL is the quantiles' error as a share of the actuals.</p>",
        _table(losses),
        f"<h2>Who wins where</h2><p>{measure} by segment, with the number of forecasts in brackets.</p>",
        _table(segments),
        "<h2>Is a P10 a P10?</h2><p>A reliable model lies on the diagonal.</p>",
        _picture(_reliability(overall), "Share of actuals below each quantile"),
        _table(100 * overall.filter(like="below_").T.rename(index=lambda name: f"% below {name[6:]}"), mark=False),
        *_examples(result, model),
    ]
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
    return f'<!doctype html>\n<html lang="en"><title>Backtest</title>{head}\n' + "\n".join(sections) + "\n</html>\n"


def _table(figures: pd.DataFrame, mark: bool = True) -> str:
    def cell(value: float, best: float) -> str:
        text = "-" if np.isnan(value) else f"{value:.3f}" if mark else f"{value:.1f}"
        return f'<td class="best">{text}</td>' if mark and value == best else f"<td>{text}</td>"

    header = "".join(f"<th>{escape(name)}</th>" for name in ["", *figures.columns])
    rows = [
        f"<tr><th>{escape(name)}</th>{''.join(cell(value, row.min()) for value in row)}</tr>"
        for name, row in figures.iterrows()
    ]
    return f"<div><table><thead><tr>{header}</tr></thead><tbody>{''.join(rows)}</tbody></table></div>"


def _picture(figure: Figure, description: str) -> str:
    content = io.BytesIO()
    render(figure, content, "png", dpi=100)
    return (
        f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}">'
    )


def _reliability(overall: pd.DataFrame) -> Figure:
    below, figure = overall.filter(like="below_"), Figure(figsize=(5.5, 4.5), layout="constrained")
    axes, levels = figure.add_subplot(), [float(name[6:]) for name in below]
    axes.plot([0, 1], [0, 1], color="gray", linestyle=":")
    lines = [axes.plot(levels, shares, marker="o")[0] for shares in below.to_numpy()]
    for text in axes.legend(lines, [name[-45:] for name in below.index], frameon=False).get_texts():
        text.set_parse_math(False)
    axes.set(xlabel="quantile level", ylabel="share of actuals below it")
    set_title(axes, "Reliability")
    return figure


def _examples(result: Backtest, model: str) -> list[str]:
    forecasts = result.forecasts[model]
    losses = result.truth.scaled_loss(result.truth.aligned(forecasts), forecasts[0].levels)
    counts = (~np.isnan(losses)).sum(axis=-1)
    means = np.nansum(losses, axis=-1)[counts > 0] / counts[counts > 0]
    ranked, sections = np.argsort(means), []
    for title, picks in (("Best", ranked[:SHOWN]), ("Worst", ranked[::-1][:SHOWN])) if len(ranked) else ():
        fans = [
            forecasts[window].fan(int(np.searchsorted(forecasts[window].table.numbers, series)), target)
            for window, series, target in np.argwhere(counts)[picks]
        ]
        named = "; ".join(f"{fan.title} ({loss:.2f})" for fan, loss in zip(fans, means[picks], strict=True))
        sections.append(f"<h2>{title} forecasts of {escape(model)}</h2><p>By SQL: {escape(named)}.</p>")
        sections.append(_picture(fan_figure(fans), f"{title} forecasts"))
    return sections
