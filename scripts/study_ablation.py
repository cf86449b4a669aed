"""The routing ablation of a model on three sets, each with multivariate groups, unaligned and aligned examples.

python scripts/study_ablation.py MODEL FOLDER... [--out DIR]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from chronoforge import Forecaster, ablate
from chronoforge.evaluation.ablation_report import write_results

ETT = ["HUFL", "HULL", "MUFL", "MULL", "LUFL", "LULL", "OT"]
SETS = {
    "los_loop_speed": {"target": ["speed"], "horizon": 48, "context": 384, "windows": 6},
    "chicago_l": {"target": ["riders"], "horizon": 28, "context": 224, "windows": 8},
    "ett_hourly": {"target": ETT, "horizon": 48, "context": 336, "windows": 8},
}
SERIES, EXAMPLES = 20, 3


def load(name: str, folders: list[Path]) -> pd.DataFrame:
    table = pd.read_parquet(next(path for folder in folders if (path := folder / f"{name}.parquet").exists()))
    ids = np.random.default_rng(0).permutation(np.sort(table["id"].unique()))
    return table[table["id"].isin(ids[:SERIES])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    arguments = parser.parse_args()
    model = Forecaster.load(arguments.model)
    for name, options in SETS.items():
        table, targets = load(name, arguments.folders), options["target"]
        # With examples, each variable stands alone, so that its group holds nothing else.
        single = table.melt(["id", "timestamp"], targets, value_name="target")
        alone = options | {"id": ["id", "variable"], "target": None, "examples": EXAMPLES}
        setups = {
            "multivariate": (table, options | {"together": len(targets) == 1}),
            "unaligned": (single, alone),
            "aligned": (single, alone | {"aligned": True}),
        }
        for setup, (data, given) in setups.items():
            result = ablate(model, data, **given)
            write_results(result, arguments.out / f"{name}-{setup}")
            runs = result.runs.set_index(["mode", "blocks"]).filter(like="over_learned")
            best = runs["over_learned"].idxmax()
            rows = [
                *result.contributions.iloc[:, 1:].to_numpy(),
                *runs.loc[[("uniform", "0"), ("uniform", "all")]].values,
            ]
            cells = ["{:+.1f} ({:.1f}, {:.1f})".format(*row) for row in rows]
            print("", name, setup, *cells, ":".join(best), "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
