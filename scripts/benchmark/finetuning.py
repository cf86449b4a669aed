"""Fine-tuning on development sets: a backtest of each set's last windows, with one fine-tuned model for each setting.

python scripts/benchmark finetuning FOLDER MODEL [--beside MODEL] [--sets NAME ...] [--settings 'key=value ...' ...]

Figures are SQL over P10, P50 and P90. FOLDER is as for `recipe`. An empty setting is the defaults.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from chronoforge import Forecaster, backtest
from chronoforge.config.loading import parse_overrides

# Each set's series and windows, few enough for Chronos-2 on a CPU.
SETS = {
    "cheese": (88, 1),
    "grocery_categories_daily": (40, 2),
    "aus_retail": (60, 2),
    "chicago_l": (10, 4),
    "vic_elec": (1, 12),
    "citylearn_homes": (3, 4),
}
CONTEXT = 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model")
    parser.add_argument("--beside", help="a model that is only scored")
    parser.add_argument("--no-lightgbm", action="store_true", help="it takes as long as the fine-tuning")
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--settings", nargs="+", default=[""])
    given = parser.parse_args()
    if given.no_lightgbm:
        sys.modules["lightgbm"] = None
    tasks, scores, longest = json.loads((given.folder / "datasets.json").read_text()), {}, 0.0
    models = {name: Forecaster.load(name) for name in (given.model, given.beside) if name}
    for name in given.sets:
        task, (series, windows) = tasks[name], SETS[name]
        table = pd.read_parquet(given.folder / task["file"])
        table = table[table["id"].isin(np.random.default_rng(0).permutation(np.unique(table["id"]))[:series])]
        options = {"target": task["targets"], "known": task["known_covariates"], "past": task["past_covariates"]}
        options |= {"horizon": task["horizon"], "season": task["season"]}
        options |= {"context": CONTEXT, "covariate_gains": False}
        scores[name] = {}
        for place, setting in enumerate(given.settings):
            entered, began = {given.model: models[given.model]} if place else models, time.perf_counter()
            result = backtest(entered, table, windows, finetune=parse_overrides(setting.split()), **options)
            longest = max(longest, time.perf_counter() - began)
            scores[name] |= result.overall()["SQL"].rename({"fine-tuned": f"fine-tuned {setting}"}).to_dict()
    scores = pd.DataFrame(scores)
    print(scores.assign(mean=np.exp(np.log(scores).mean(axis=1))).to_string(float_format="%.3f"))
    print(f"The mean is geometric. The longest backtest took {longest:.0f} s.")
