"""Accuracy and P10 coverage, per step and for totals, with and without calibration, on a folder of data sets.

python scripts/bench_calibration.py MODEL FOLDER [--sets NAME ...] [--compare-totals]

Steps are scored on the deciles, and totals on P10, P50 and P90.
FOLDER holds the tables and a datasets.json that gives each one's file, roles, horizon, season and windows.
"""

import argparse
import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from chronoforge import Forecaster
from chronoforge.config.tables import TableSpec
from chronoforge.data.grouping import alone
from chronoforge.data.tables.table import Table, read_table
from chronoforge.data.windows import build_windows
from chronoforge.evaluation.metrics import Truth, score
from chronoforge.forecast import predictor
from chronoforge.forecast.engine import forecast_chunks, sales_floors
from chronoforge.forecast.inference import predict_windows
from chronoforge.forecast.options import Options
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
    table, horizon = read_table(folder / spec["file"], roles), spec["horizon"]
    windows = spec.get("windows", int(np.clip(150 // len(table.ids), 2, 20)))
    cutoffs = table.panel.lengths - horizon * np.arange(windows, 0, -1)[:, None]
    plain = Options(horizon=horizon, quantiles=tuple(DECILES), context=CONTEXT, season=spec["season"])

    # Every variant below starts from the same passes through the network, so each is made once.
    @cache
    def chunks(origins: tuple[int, ...]) -> list:
        return list(forecast_chunks(model.network, table.panel, alone(np.array(origins)), horizon, CONTEXT, True))

    def floored(network, panel, members, horizon, context, allow_negative):
        origins = np.zeros_like(panel.lengths)
        origins[members.series] = members.origins
        for chunk in chunks(tuple(origins)):
            floors = sales_floors(chunk.block[:, : chunk.floors.shape[1], : chunk.history], allow_negative)
            yield replace(chunk, floors=floors, quantiles=np.maximum(chunk.quantiles, floors[..., None, None]))

    predictor.forecast_chunks = floored

    def forecast(**changes: bool) -> np.ndarray:
        runner = predictor.Predictor(model.network, table, plain.but(**changes))
        return np.stack([runner.forecast(origins).quantiles for origins in cutoffs])

    per_step = {
        "unfloored": forecast(allow_negative=True),
        "step": forecast(),
        "step calibrated": forecast(calibrate=True),
    }
    totals = {"summed": per_step["step"].sum(axis=3, keepdims=True), "total": forecast(total=True)}
    totals["total calibrated"] = forecast(total=True, calibrate=True)
    if compare_totals:
        totals["aggregated"] = np.stack([aggregated_forecast(model, table, origins, horizon) for origins in cutoffs])
    figures = {}
    for total, variants in ((False, per_step), (True, totals)):
        truth = Truth.of(table.panel, cutoffs, horizon, predictor.seasons_of(table, plain), total)
        figures["total actuals" if total else "step actuals"] = (~np.isnan(truth.actuals)).sum()
        for name, quantiles in variants.items():
            found = (
                score(truth, quantiles, DECILES, DECILES[::4] if total else DECILES)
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
