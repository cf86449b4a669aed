"""An ablation as text, tables and a plot."""

import shlex
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chronoforge.evaluation.ablation import Ablation, rule
from chronoforge.forecast.options import Options
from chronoforge.forecast.writing import write_frame
from chronoforge.plots import BLUE, INK, grid, save_figure, set_title


def write_results(result: Ablation, folder: Path) -> None:
    write_frame(result.runs, folder / "ablation.csv")
    write_frame(result.contributions, folder / "contributions.csv")
    save_figure(_figure(result), folder / "ablation.png")


def summary(result: Ablation) -> str:
    def shown(gain: float, low: float, high: float) -> str:
        return f"{gain:+.2f} ({low:+.2f} to {high:+.2f})"

    runs, best = result.runs, result.runs.loc[result.runs["mae"].idxmin()]
    lines = [
        "Gains are points of the univariate MAE saved, with 95% intervals.",
        "",
        f"{'Routing':<14}{'MAE':>11}  gain",
    ]
    for row in runs[(runs["blocks"] == "all") | (runs.index == best.name)].itertuples():
        lines.append(f"{rule(row.mode, row.blocks):<14}{row.mae:11.5g}  {shown(row.gain, row.low, row.high)}")
    lines += ["", *(f"{part:<27}{shown(*gain)}" for part, *gain in result.contributions.itertuples(index=False))]
    lines += ["", f"Best forecast options: {shlex.join(_arguments(result, best)) or 'the defaults'}"]
    if best["over_learned"] > 0:
        lead = shown(*best[["over_learned", "over_learned_low", "over_learned_high"]])
        lines.append(f"They gain {lead} over learned routing, on the same windows that chose them.")
    return "\n".join(lines)


def _arguments(result: Ablation, best: pd.Series) -> list[str]:
    if best["mode"] == "identity":
        return ["--routing", "identity"]
    options, words = result.options, [f"--group-by={name}" for name in result.spec.group_by]
    words += ["--together"] * (options.together and not words) + ["--aligned"] * options.aligned
    for name in ("similar", "examples", "season", "group_rows", "context"):
        if getattr(options, name) != Options.model_fields[name].default:
            words += [f"--{name.replace('_', '-')}", str(getattr(options, name))]
    return words + ["--routing", rule(best["mode"], best["blocks"])] * (best["mode"] != "learned")


def _figure(result: Ablation) -> Figure:
    runs = result.runs
    whole, sweeps = runs[runs["blocks"] == "all"], runs[runs["blocks"] != "all"]
    figure, axes = grid(4 if len(sweeps) else 2)
    _points(axes[0], "Gain over univariate", whole["mode"], whole[["gain", "low", "high"]])
    _points(axes[1], "What each part adds", result.contributions["part"], result.contributions.iloc[:, 1:])
    if len(sweeps):
        single, prefixes = (sweeps[sweeps["blocks"].str.match(span)] for span in (r"\d+$", "0"))
        for panel, name, rows in ((axes[2], "one block", single), (axes[3], "the first blocks", prefixes)):
            _points(panel, f"Gain over learned with {name} uniform", rows["blocks"], rows.filter(like="over_learned"))
    return figure


def _points(axes: Axes, title: str, labels: pd.Series, figures: pd.DataFrame) -> None:
    gain, low, high = figures.to_numpy().T
    axes.axhline(0, color=INK, linewidth=0.6)
    axes.vlines(labels, low, high, color=BLUE, alpha=0.4, linewidth=5)
    axes.plot(labels, gain, "o", color=BLUE)
    axes.set_ylabel("points of MAE")
    axes.margins(x=0.08)
    set_title(axes, title)
