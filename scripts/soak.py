"""Kill a run with SIGKILL at random moments, every other time inside a save, and check that nothing changes.

python scripts/soak.py [--kills 20] [key=value ...]
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

SETTINGS = "run.score_on=null wandb.mode=disabled train.precision=fp32 train.batch_tokens=512 train.checkpoint_every=3"


def newest_step(run: Path) -> int:
    return max((int(path.name[5:]) for path in run.glob("checkpoints/step-*")), default=0)


def kill_once(command: list[str], run: Path, in_save: bool, rng: random.Random) -> str:
    before = newest_step(run)
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None and newest_step(run) == before:
        time.sleep(0.001)
    time.sleep(rng.uniform(0, 0.2))
    while in_save and process.poll() is None and not any(run.glob("checkpoints/.partial-*")):
        time.sleep(0.001)
    time.sleep(rng.uniform(0, 0.01))
    if process.poll() is not None:
        sys.exit(f"The run ended by itself with status {process.returncode}.")
    process.kill()
    process.wait()
    saving = any(run.glob("checkpoints/.partial-*"))
    return f"after the checkpoint of step {newest_step(run)}" + ", inside a save" * saving


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    steps, rng = 15 * arguments.kills + 15, random.Random(arguments.seed)
    train = [sys.executable, "-m", "chronoforge", "train", "quickstart", *SETTINGS.split(), f"train.steps={steps}"]
    train += ["train.validation_tokens=512", *arguments.overrides]
    with tempfile.TemporaryDirectory() as folder:
        unbroken, broken = Path(folder, "unbroken"), Path(folder, "broken")
        for kill in range(arguments.kills):
            print(f"kill {kill + 1}:", kill_once([*train, f"run.dir={broken}"], broken, kill % 2 == 0, rng), flush=True)
        for run in (unbroken, broken):
            subprocess.run([*train, f"run.dir={run}"], check=True, capture_output=True)
        weights = [(run / "model/model.safetensors").read_bytes() for run in (unbroken, broken)]
        logs = [pd.read_csv(run / "metrics.csv").filter(regex="^(step|train|val)") for run in (unbroken, broken)]
    if weights[0] != weights[1] or not logs[0].equals(logs[1]) or logs[1]["step"].tolist() != [*range(steps + 1)]:
        sys.exit("The killed run differs from the unbroken one.")
    print(f"{arguments.kills} of {arguments.kills} kills survived: identical weights, and each step logged once.")


if __name__ == "__main__":
    main()
