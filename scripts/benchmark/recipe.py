"""The development score that recipes are chosen on. None of it is evaluation data.

python scripts/benchmark recipe FOLDER MODEL... [--against MODEL] [--company]

FOLDER holds the development sets, and a datasets.json with each one's file, roles, horizon and season.
Skill is 100 x (1 - geometric mean of SQL / seasonal-naive SQL). A set that any of the models trained on is left out.
A probe's figure is the model's quantile loss over that of the true distribution, so 1 is perfect.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from probes import probe_ratios
from real import real_ratios

from chronoforge import Forecaster
from chronoforge.evaluation.bootstrap import interval


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--against", metavar="MODEL", help="also give the gain in skill over this one of them")
    parser.add_argument("--company", action="store_true", help="also give what cross-learning and 3 decoys cost")
    arguments = parser.parse_args()
    models = [Forecaster.load(model) for model in arguments.models]
    ratios = real_ratios(models, arguments.folder)
    skill = 100 * (1 - _overall(ratios))
    result = pd.DataFrame({name: ratio[:, 0] for name, ratio in ratios.items()} | {"skill": skill[:, 0]})
    if arguments.against:
        result[["gain", "low", "high"]] = interval(skill - skill[arguments.models.index(arguments.against)])
    for company in ("together", "decoys") * arguments.company:
        changed = _overall(real_ratios(models, arguments.folder, **{company: True}))
        result[f"% more loss: {company}"] = 100 * (changed / _overall(ratios) - 1)[:, 0]
    result = result.join(pd.DataFrame(map(probe_ratios, models)))
    print(result.set_axis(arguments.models).T.to_string(float_format="%.3f"))


def _overall(ratios: dict[str, np.ndarray]) -> np.ndarray:
    return np.exp(np.mean(np.log(list(ratios.values())), axis=0))
