"""A backtest's folder: its tables, and one self-contained page."""

import base64
import io
from collections.abc import Mapping
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from chronoforge.errors import notices_once
from chronoforge.evaluation import pictures
from chronoforge.evaluation.result import Backtest
from chronoforge.files import write_text
from chronoforge.forecast.writing import write_frame, write_frames
from chronoforge.plots import render

SHOWN = 4
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2937; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem } h1, p, th { overflow-wrap: anywhere } div { overflow-x: auto }
img { width: 32rem; max-width: 100%; margin-top: 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #e5e7eb; text-align: right; min-width: 3.5rem }
th:first-child { text-align: left; min-width: 8rem } tbody th { font-weight: normal }
.best { background: #dcfce7; font-weight: 600 }
.verdict { background: #eff6ff; border-left: 4px solid #2563eb; padding: .6rem 1rem; font-size: 1.15rem }
.caveat { background: #fef3c7; border-left: 4px solid #d97706; padding: .6rem 1rem }
@media (max-width: 30rem) {
  table { font-size: 12px } th, td { padding: .3rem .2rem; min-width: 2.6rem } th:first-child { min-width: 4.5rem }
}
"""


@notices_once()
def write_results(result: Backtest, folder: Path) -> None:
    page = _page(result)
    write_frames(result.forecast_frames(), folder / "forecasts.parquet")
    write_frame(result.metrics, folder / "metrics.csv")
    write_frame(result.covariates, folder / "covariates.csv")
    write_text(folder / "report.html", page)


def summary(result: Backtest) -> str:
    lines = [str(result.verdict or ""), result.overall().to_string(float_format="%.4g")]
    if len(result.covariates):
        lines += [f"% of {result.truth.measure} that each covariate saves {result.covariates['model'][0]}:"]
        lines += [result.covariates.drop(columns="model").to_string(index=False, float_format="%.1f")]
    return "\n".join(filter(None, lines + result.caveats))


def _page(result: Backtest) -> str:
    overall, measure = result.overall(), result.truth.measure
    by_segment = result.metrics.pivot(index="segment", columns=["metric", "model"], values="value")
    by_segment = by_segment.loc[result.metrics["segment"].unique()]
    by_segment = by_segment.rename(index=lambda name: f"{name} ({by_segment['forecasts'].loc[name].max():,.0f})")
    below = overall.filter(like="below_").T.rename(index=lambda name: f"below {name[6:]}")
    sections = [
        f"<h1>Backtest of {escape(Path(result.origin).name)}</h1>",
        f'<p class="verdict">{escape(str(result.verdict))}</p>' if result.verdict else "",
        *(f'<p class="caveat">{escape(caveat)}</p>' for caveat in result.caveats + result.left_out),
        f"<p>{escape(_setting(result))}</p>",
        "<h2>Overall</h2><p>Lower is better. SQL and MASE are the errors of the quantiles and of the median, in units "
        "of each history's usual seasonal change. WQL is the quantiles' error as a share of the actuals. Bias is how "
        "far the means add up to more than the actuals.</p>",
        _table(overall[["SQL", "WQL", "MASE", "bias"]].T, {"bias": "+.1%"}),
        _picture(pictures.by_step(result.by_step(), measure), "Error by step") if not result.options.total else "",
        *_covariates(result),
        f"<h2>Who wins where</h2><p>{measure} by segment, with the number of forecasts in brackets.</p>",
        _table(by_segment[measure]),
        "<h2>Bias by segment</h2>",
        _table(by_segment["bias"], usual="+.1%"),
        "<h2>Is a P10 a P10?</h2><p>A reliable model lies on the diagonal.</p>",
        _picture(pictures.reliability(overall), "Share of actuals below each quantile"),
        _table(below, usual=".1%", mark=False),
    ]
    for title, picks in zip(("Best", "Worst"), pictures.best_and_worst(result, SHOWN), strict=True):
        sections.append(f"<h2>{title} forecasts of {escape(overall.index[0])}</h2>" * bool(picks))
        figures = [pictures.example(result, *pick) for pick in picks]
        names = [figure.axes[0].get_title("left") for figure in figures]
        sections += [f"<p>By SQL: {escape('; '.join(names))}.</p>" * bool(picks), *map(_picture, figures, names)]
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
    return f'<!doctype html>\n<html lang="en"><title>Backtest</title>{head}\n' + "\n".join(sections) + "\n</html>\n"


def _setting(result: Backtest) -> str:
    options, spec = result.options, result.spec
    what = f"totals over {options.horizon} steps" if options.total else f"{options.horizon} steps ahead"
    series = f"sums by {', '.join(options.sum_by)}" if options.sum_by else "series"
    covariates = {"Known": spec.known + [f"holidays of {spec.holidays}"] * bool(spec.holidays), "Past": spec.past}
    sentences = [
        f"{', '.join(spec.target_names)} of {result.truth.actuals.shape[1]:,} {series}, {what}",
        f"The forecasts start at {'; '.join(result.cutoffs())}",
        f"The season is {' or '.join(map(str, result.seasons()))} step(s)",
        *(f"{role} covariates: {', '.join(names)}" for role, names in covariates.items() if names),
        f"The models' quantiles are {'' if options.calibrate else 'not '}calibrated.",
    ]
    return ". ".join(sentences)


def _covariates(result: Backtest) -> list[str]:
    if not len(result.covariates):
        return []
    gains = result.covariates.set_index("covariate")
    return [
        f"<h2>Which covariates help?</h2><p>The share of {result.truth.measure} that each saves "
        f"{escape(gains['model'].iloc[0])}, with a 95% interval. One whose interval reaches zero can go, but drop one "
        "at a time: two that tell the same each seem useless.</p>",
        _table(gains[["saved", "low", "high"]] / 100, usual="+.1%", mark=False),
    ]


def _table(figures: pd.DataFrame, formats: Mapping[str, str] = {}, usual: str = ".3f", mark: bool = True) -> str:
    def cell(value: float, name: str, best: float) -> str:
        text = "-" if np.isnan(value) else format(value, formats.get(name, usual))
        return f'<td class="best">{text}</td>' if mark and abs(value) == best else f"<td>{text}</td>"

    header = "".join(f"<th>{escape(name)}</th>" for name in ["", *figures.columns])
    rows = [
        f"<tr><th>{escape(name)}</th>{''.join(cell(value, name, row.abs().min()) for value in row)}</tr>"
        for name, row in figures.iterrows()
    ]
    return f"<div><table><thead><tr>{header}</tr></thead><tbody>{''.join(rows)}</tbody></table></div>"


def _picture(figure: Figure, description: str) -> str:
    content = io.BytesIO()
    render(figure, content, "png", dpi=130)
    return (
        f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}">'
    )
