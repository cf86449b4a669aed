"""Fine-tune on a table's earlier part, and score its final windows beside chronos-forecasting given the same time.

python scripts/bench_finetune.py FOLDER NAME [key=value ...]

FOLDER holds the table and a datasets.json that gives its file, roles, horizon, season and number of windows.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import fev
import pandas as pd
from chronos import Chronos2Pipeline
from transformers import TrainerCallback

from chronoforge import train
from chronoforge.config.loading import parse_overrides

MODEL, CONTEXT = "amazon/chronos-2", 2048


class Deadline(TrainerCallback):
    def __init__(self, seconds: float) -> None:
        self.end, self.steps = time.monotonic() + seconds, 0

    def on_step_end(self, args, state, control, **kwargs) -> None:
        self.steps, control.should_training_stop = state.global_step, time.monotonic() >= self.end


def score(pipeline: Chronos2Pipeline, task: fev.Task) -> float:
    predictions, _ = pipeline.predict_fev(task, batch_size=32, context_length=CONTEXT, cross_learning=False)
    return task.evaluation_summary(predictions, "model")["SQL"]


def fit_reference(table: pd.DataFrame, spec: dict, seconds: float, folder: str) -> tuple[Chronos2Pipeline, int]:
    """Its defaults, but 32 rows a step: a step of 256 long rows takes minutes on a CPU."""
    covariates = spec["known_covariates"] + spec["past_covariates"]
    inputs = [
        {
            "target": rows[spec["targets"]].to_numpy("float32").T,
            "past_covariates": {name: rows[name].to_numpy() for name in covariates},
            "future_covariates": dict.fromkeys(spec["known_covariates"]),
        }
        for _, rows in table.groupby("id")
    ]
    deadline = Deadline(seconds)
    options = {"context_length": CONTEXT, "batch_size": 32, "output_dir": folder, "disable_tqdm": True}
    fitted = Chronos2Pipeline.from_pretrained(MODEL).fit(inputs, spec["horizon"], callbacks=[deadline], **options)
    fitted.model.eval()
    return fitted, deadline.steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("name")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    spec = json.loads((arguments.folder / "datasets.json").read_text())[arguments.name]
    path, windows = (arguments.folder / spec["file"]).resolve(), spec.get("windows", 1)
    task = fev.Task(
        dataset_path=str(path),
        horizon=spec["horizon"],
        num_windows=windows,
        seasonality=spec["season"],
        target=spec["targets"] if len(spec["targets"]) > 1 else spec["targets"][0],
        known_dynamic_columns=spec["known_covariates"],
        past_dynamic_columns=spec["past_covariates"],
        quantile_levels=[level / 10 for level in range(1, 10)],
        eval_metric="SQL",
    )
    table = pd.read_parquet(path).sort_values(["id", "timestamp"])
    earlier = table[table.groupby("id").cumcount(ascending=False) >= windows * spec["horizon"]]
    with tempfile.TemporaryDirectory() as folder:
        earlier.to_parquet(f"{folder}/earlier.parquet")
        source = {"path": f"{folder}/earlier.parquet", "targets": spec["targets"]}
        source |= {"known": spec["known_covariates"], "past": spec["past_covariates"]}
        settings = {"data.sources": [source], "data.horizon": spec["horizon"], "data.cache": folder}
        began = time.monotonic()
        run = train("finetune", settings | {"run.dir": f"{folder}/run"} | parse_overrides(arguments.overrides))
        seconds = time.monotonic() - began
        before, after = (score(Chronos2Pipeline.from_pretrained(model), task) for model in (MODEL, run / "model"))
        print(f"{arguments.name}: SQL {before:.4f} before, {after:.4f} after {seconds / 60:.1f} minutes", flush=True)
        fitted, steps = fit_reference(earlier, spec, seconds, f"{folder}/reference")
        print(f"{arguments.name}: SQL {score(fitted, task):.4f} after {steps} steps of Chronos2Pipeline.fit")


if __name__ == "__main__":
    main()
