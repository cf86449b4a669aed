"""Whether the automatic rate suits every width, and a curve of loss against compute.

python scripts/benchmark scaling FOLDER [RUN ...] [--widths 64 128]

Short runs are trained in FOLDER, where they resume. Finished RUNs add their points to the curve. The loss is the mean
logarithm of each window's pinball loss, on the same unseen generated windows.
"""

import argparse
import io
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.optimize import curve_fit

from chronoforge import load_config, train
from chronoforge.batch import Windows, pack
from chronoforge.checkpoint.folder import read_model
from chronoforge.config.loading import scratch_architecture
from chronoforge.data.opening import open_sampler
from chronoforge.model.loss import pinball

FACTORS, STEPS = (0.4, 1, 2.5), 200
SHORT = {"data.sources": [{"synthetic": "mixed"}], "data.first_stage": None, "run.score_on": None}
SHORT |= {"train.batch_tokens": 1024, "train.validation_tokens": 1, "train.devices": 1, "wandb.mode": "disabled"}


def short_run(folder: Path, width: int, factor: float) -> Path:
    shape = {"model.width": width, "model.feed_forward": 2 * width, "model.heads": width // 32}
    schedule = {"train.steps": STEPS, "train.lr": factor * 3e-3 * (128 / width) ** 0.5}
    with redirect_stdout(io.StringIO()):
        return train("quickstart", SHORT | shape | schedule | {"run.dir": str(folder / f"{width}-{factor}-{STEPS}")})


@torch.no_grad()
def point(run: Path, windows: list[Windows]) -> tuple[float, float]:
    """Compute, as 6 x parameters x tokens, and loss."""
    network, logs = read_model(run / "model"), []
    for part in windows:
        batch = pack([part], network.architecture)
        losses = pinball(network(batch), batch.labels, torch.tensor(network.architecture.quantiles))
        sums, counts = (each.reshape(part.scored.sum(), -1).sum(dim=1) for each in (losses, ~batch.labels.isnan()))
        logs.append((sums / counts + 1e-3)[counts > 0].log())
    tokens = pd.read_csv(run / "metrics.csv")["train/tokens"].sum()
    return 6.0 * network.architecture.matrix_entries * tokens, torch.cat(logs).mean().item()


def curve(log_compute: np.ndarray, floor: float, excess: float, exponent: float) -> np.ndarray:
    return floor + excess * np.exp(-exponent * (log_compute - np.log(1e12)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="*", type=Path)
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 128, 256])
    given = parser.parse_args()
    sampler = open_sampler(load_config("quickstart", SHORT | {"run.seed": 99}), [None], 24)
    windows = [part for step in range(20) for draw in sampler.plan(step) if (part := sampler.build(draw)).scored.any()]
    swept = {
        (width, factor): point(short_run(given.folder, width, factor), windows)
        for width in given.widths
        for factor in FACTORS
    }
    losses = pd.Series({key: loss for key, (_, loss) in swept.items()}).unstack()
    print(losses.rename_axis(index="width", columns="times the rate").to_string(float_format="%.3f"))

    points = [*(swept[width, 1] for width in given.widths), *(point(run, windows) for run in given.runs)]
    compute, loss = np.array(points).T
    print(*(f"{each:.1e} FLOPs: {found:.3f}" for each, found in zip(compute, loss, strict=True)), sep="\n")
    if len(compute) > 3:
        fit = curve_fit(curve, np.log(compute), loss, [loss.min() - 0.1, 0.3, 0.2], maxfev=10_000)[0]
        print("loss = {:.3f} + {:.3f} (FLOPs / 1e12)^-{:.3f}".format(*fit))
        for name in ("pretrain-synthetic", "pretrain-small"):
            config = load_config(name)
            planned = 6.0 * scratch_architecture(config).matrix_entries * config.train.steps * config.train.batch_tokens
            print(f"{name}, extrapolated: {planned:.1e} FLOPs: {curve(np.log(planned), *fit):.3f}")
