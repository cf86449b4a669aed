"""Accuracy and P10 coverage, per step and for totals, with and without calibration, on a folder of data sets.

python scripts/bench_calibration.py MODEL FOLDER [--sets NAME ...] [--compare-totals]

Steps are scored on the deciles, and totals on P10, P50 and P90.
FOLDER holds the tables and a datasets.json that gives each one's file, roles, horizon, season and windows.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from chronoforge import Forecaster
from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.reading import read_table
from chronoforge.data.tables.table import Table
from chronoforge.data.windows import build_windows
from chronoforge.evaluation.metrics import Outcomes, score
from chronoforge.evaluation.rolling import Rolling
from chronoforge.forecast.calibration import EarlierScores
from chronoforge.forecast.inference import predict_windows
from chronoforge.forecast.options import Options
from chronoforge.forecast.output import Forecast
from chronoforge.forecast.predictor import Predictor
from chronoforge.forecast.quantiles import DECILES, at_levels

CONTEXT = 2048


def aggregated_forecast(model: Forecaster, table: Table, origins: np.ndarray, horizon: int) -> np.ndarray:
    """The rival way to totals: add up the history in blocks of one horizon, and forecast the next block."""
    panel, blocks = table.panel, int(min(origins.max() // horizon, 512))
    steps = panel.cut(np.arange(len(origins)), origins, blocks * horizon, horizon)
    sums = np.ma.masked_invalid(steps.reshape(*steps.shape[:2], -1, horizon)).mean(axis=-1).filled(np.nan) * horizon
    windows, used = build_windows(sums, panel.columns, blocks)
    quantiles = np.full((len(origins), len(table.spec.target_names), 1, len(DECILES)), np.nan)
    found = np.sort(predict_windows(model.network, windows))
    quantiles[used[:, : quantiles.shape[1]]] = at_levels(found, model.levels, DECILES)
    return quantiles


def measure(model: Forecaster, folder: Path, spec: dict, compare_totals: bool) -> dict[str, float]:
    roles = TableSpec(targets=spec["targets"], known=spec["known_covariates"], past=spec["past_covariates"])
    horizon, count = spec["horizon"], len(read_table(folder / spec["file"], roles).ids)
    windows = spec.get("windows", int(np.clip(150 // count, 2, 20)))
    cuts = list(Rolling.of(folder / spec["file"], roles, horizon, windows).cuts())
    plain = Options(horizon=horizon, quantiles=tuple(DECILES), context=CONTEXT, season=spec["season"])
    truths = {total: Outcomes(count, plain.but(total=total), cuts).truth() for total in (False, True)}

    def forecasts(**changes: bool) -> list[Forecast]:
        earlier: EarlierScores = {}
        return [Predictor(model.network, table, plain.but(**changes), earlier).forecast(at) for table, at in cuts]

    steps = forecasts()
    per_step = {
        "unfloored": forecasts(allow_negative=True),
        "step": steps,
        "step calibrated": forecasts(calibrate=True),
    }
    totals = {"summed": [replace(each, quantiles=each.quantiles.sum(axis=2, keepdims=True)) for each in steps]}
    totals |= {"total": forecasts(total=True), "total calibrated": forecasts(total=True, calibrate=True)}
    if compare_totals:
        totals["aggregated"] = [
            replace(each, quantiles=aggregated_forecast(model, each.table, each.origins, horizon)) for each in steps
        ]
    figures = {}
    for total, variants in ((False, per_step), (True, totals)):
        truth = truths[total]
        figures["total actuals" if total else "step actuals"] = (~np.isnan(truth.actuals)).sum()
        for name, by_window in variants.items():
            found = (
                score(truth, truth.aligned(by_window), DECILES, DECILES[::4] if total else DECILES)
                .query("segment == 'all'")
                .set_index("metric")["value"]
            )
            figures |= {
                f"{name} SQL": found["SQL"],
                f"{name} MASE": found["MASE"],
                f"{name} P10": 100 * found["below_0.1"],
            }
    figures["intermittent"] = truth.segments.get("demand: intermittent", np.zeros(1)).mean() > 0.5
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--compare-totals", action="store_true")
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    model = Forecaster.load(arguments.model, arguments.precision)
    specs = json.loads((arguments.folder / "datasets.json").read_text())
    found = {
        name: measure(model, arguments.folder, specs[name], arguments.compare_totals)
        for name in arguments.sets or specs
    }
    results = pd.DataFrame.from_dict(found, orient="index")
    steady, losses = results[~results["intermittent"]], results.filter(like=" SQL")
    coverage = results.filter(like=" P10").drop(columns="unfloored P10")
    for name in coverage:
        counts = steady["step actuals" if name.startswith("step") else "total actuals"]
        coverage.loc["not intermittent, pooled", name] = np.average(steady[name], weights=counts)
        coverage.loc["not intermittent, mean of sets", name] = steady[name].mean()
    losses = pd.concat([losses, np.exp(np.log(losses).mean()).to_frame("geometric mean").T])
    print(losses.assign(MASE=results["unfloored MASE"]).round(4).to_string(), coverage.round(1).to_string(), sep="\n\n")


if __name__ == "__main__":
    main()
