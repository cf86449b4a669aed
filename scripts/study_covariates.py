"""Whether a model uses its groups: SQL with and without the known covariates, and the share of actuals below P10.

python scripts/study_covariates.py MODEL FOLDER [--sets NAME ...]

FOLDER holds the tables and a datasets.json that gives each one's file, roles, horizon, season and windows.
"""

import argparse
import json
import logging
from pathlib import Path

import pandas as pd

from chronoforge import Forecaster
from chronoforge.checkpoint.folder import Notes
from chronoforge.evaluation.metrics import Outcomes, score
from chronoforge.evaluation.rolling import Rolling
from chronoforge.forecast.options import split_options
from chronoforge.forecast.predictor import Predictor
from chronoforge.forecast.quantiles import DECILES


def scores(model: Forecaster, folder: Path, task: dict, known: list[str]) -> pd.Series:
    given = {"target": task["targets"], "known": known, "past": task["past_covariates"], "context": 2048}
    given |= {"horizon": task["horizon"], "season": task["season"], "quantiles": DECILES.tolist()}
    spec, options = split_options(given, Notes())
    rolling = Rolling.of(folder / task["file"], spec, options.horizon, task["windows"])
    cuts = list(rolling.cuts())
    truth = Outcomes(len(rolling.rows.ids), options, cuts).truth()
    quantiles = truth.aligned([Predictor(model.network, table, options).forecast(origins) for table, origins in cuts])
    return score(truth, quantiles, DECILES, DECILES).query("segment == 'all'").set_index("metric")["value"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+")
    arguments = parser.parse_args()
    logging.getLogger("chronoforge").setLevel(logging.ERROR)
    model, rows = Forecaster.load(arguments.model), {}
    tasks = json.loads((arguments.folder / "datasets.json").read_text())
    for name in arguments.sets or tasks:
        known = tasks[name]["known_covariates"]
        found = scores(model, arguments.folder, tasks[name], known)
        rows[name] = {"SQL": found["SQL"], "% below P10": 100 * found["below_0.1"]}
        if known:
            without = scores(model, arguments.folder, tasks[name], [])["SQL"]
            rows[name] |= {"SQL without": without, "% saved": 100 * (1 - found["SQL"] / without)}
    print(pd.DataFrame.from_dict(rows, orient="index").to_string(float_format="%.3f", na_rep=""))


if __name__ == "__main__":
    main()
