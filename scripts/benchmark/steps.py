"""Our training speed alone: by ranks, threads, optimiser and routing. Also how long commands take to start.

python scripts/benchmark steps [--rounds 2] [--only 28M]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import pandas as pd

COMMAND = [sys.executable, "-m", "chronoforge"]
COMMON = ["data.sources=[{synthetic: mixed}]", "train.validation_tokens=1", "run.score_on=null", "wandb.mode=disabled"]
SMALL = ["pretrain-small", "data.first_stage=null", "data.context=2048", "data.horizon=64", "train.steps=4"]
SMALL += ["train.batch_tokens=16384"]
TINY = ["quickstart", "train.steps=80"]
# (cores, ranks, config)
RUNS = {
    "28M, 1 rank on 1 core": (1, 1, SMALL),
    "28M, 2 ranks on 2 cores": (2, 2, SMALL),
    "28M, 2 ranks on 2 cores, AdamW": (2, 2, [*SMALL, "train.optimizer=adamw"]),
    "28M, 1 rank on 2 cores": (2, 1, SMALL),
    "tiny, 1 rank on 1 core": (1, 1, TINY),
    "tiny, 2 ranks on 2 cores": (2, 2, TINY),
    "tiny, 2 ranks, block 0 uniform": (2, 2, [*TINY, "model.routing=uniform:0"]),
    "tiny, 2 ranks, all uniform": (2, 2, [*TINY, "model.routing=uniform"]),
}


def speed(cores: int, ranks: int, config: list[str]) -> pd.Series:
    """Over the steps after the first quarter."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [*COMMAND, "train", *config, *COMMON, f"train.devices={ranks}", f"run.dir={folder}"],
            env=os.environ | {"OMP_NUM_THREADS": str(cores)},
            preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]),
            check=True,
            capture_output=True,
        )
        steps = pd.read_csv(f"{folder}/metrics.csv").query("step > 0")
    return steps[len(steps) // 4 :][["speed/tokens_per_second", "speed/mfu"]].mean()


def start_up() -> None:
    with tempfile.NamedTemporaryFile(suffix=".csv") as table:
        days = pd.date_range("2024-01-01", periods=512)
        pd.DataFrame({"timestamp": days, "target": days.day_of_week}).to_csv(table.name, index=False)
        commands = {
            "--help": [*COMMAND, "--help"],
            "import torch": [sys.executable, "-c", "import torch"],
            "one series": [*COMMAND, "forecast", "mini", table.name, "--horizon", "28"],
        }
        seconds: dict[str, list[float]] = {name: [] for name in commands}
        for name, words in [*commands.items()] * 5:
            began = time.perf_counter()
            subprocess.run(words, check=True, capture_output=True)
            seconds[name].append(time.perf_counter() - began)
    print(pd.DataFrame(seconds).median().to_string(float_format="%.2f s"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", default="", help="the runs whose names contain this")
    arguments = parser.parse_args()
    runs = [(name, run) for name, run in RUNS.items() if arguments.only in name] * arguments.rounds
    start_up()
    if not runs:
        return
    results = pd.DataFrame([speed(*run).rename(name) for name, run in runs])
    print(results.groupby(level=0, sort=False).agg(["min", "max"]).to_string(float_format="%.2f"))
