"""Time chronoforge beside chronos-forecasting, in turns, on the same weights, data and threads.

python scripts/benchmark speed [PATTERN ...] [--laps 2] [--orange-juice FILE] [--set key=value ...]

A pattern such as 'train/mix/*' or '*/bf16' picks rows. Without one, all rows run.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import forecasting
import numpy as np
import training
from turns import Side, take_turns

from chronoforge.checkpoint.folder import Notes, write_model
from chronoforge.config.architecture import Architecture
from chronoforge.config.loading import parse_overrides, size_dimensions
from chronoforge.model.network import Network

PRECISIONS = ("fp32", "bf16")
MEMORY_ONLY = "train/mix-large-passes"  # not the peer's fastest setting, so it stays out of the means


def rows(folder: Path, arguments: argparse.Namespace) -> Iterator[tuple[str, Callable[[], dict[str, Side]]]]:
    workloads, changes = dict(training.WORKLOADS), parse_overrides(arguments.set)
    models = {size: write_weights(folder / size, size) for size in ("small", "tiny")}
    if arguments.orange_juice:
        workloads["fine-tuning"] = training.fine_tuning(arguments.orange_juice)
    for name, workload in workloads.items():
        for precision in {"fine-tuning": (*PRECISIONS, "default"), "mix-large-passes": ["bf16"]}.get(name, PRECISIONS):
            yield (
                f"train/{name}/{precision}",
                partial(training.sides, workload, models["small"], precision, folder, changes),
            )
    for name, job in forecasting.WORKLOADS.items():
        for interface in ("python", "cli"):
            for precision in (*PRECISIONS, *["default"] * (name == "1000")):
                sides = partial(forecasting.sides, job, models[job.size], precision, interface, folder)
                yield f"forecast/{name}/{interface}/{precision}", sides
    yield "mini/1000", partial(forecasting.mini_beside_chronos_2, forecasting.WORKLOADS["1000"])


def write_weights(folder: Path, size: str) -> Path:
    """Zeros would let a processor run faster than real weights do, so there are none."""
    network = Network.fresh(Architecture(**size_dimensions(size)), seed=0)
    for layer in network.projections().values():
        if not layer.weight.any():
            layer.weight.data.normal_(std=0.01)
    write_model(folder, network.architecture, network.state_dict(), Notes())
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--laps", type=int, default=2)
    parser.add_argument("--orange-juice", type=Path, help="that data set, for the fine-tuning rows")
    parser.add_argument("--set", nargs="+", default=[], metavar="key=value", help="changes to our training config")
    parser.add_argument("--sides", nargs="+", default=["peer", "ours"], choices=["peer", "ours"])
    arguments, ratios = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(os.environ.setdefault("BENCHMARK_LOG", f"{folder}/log"))
        print("| Row | Peer, s | Ours, s | Ratio (range) | Peer, GB | Ours, GB |\n|---|---|---|---|---|---|")
        for name, make_sides in rows(Path(folder), arguments):
            if not any(fnmatch(name, pattern) for pattern in arguments.patterns):
                continue
            sides, laps = make_sides(), 1 if name.startswith(MEMORY_ONLY) else arguments.laps
            try:
                results = take_turns({side: sides[side] for side in arguments.sides}, laps)
            except EOFError:
                raise SystemExit(f"A side of {name} died:\n{log.read_text()[-3000:]}") from None
            (peer, peer_peak), (ours, our_peak) = (results.get(side, ([np.nan], np.nan)) for side in ("peer", "ours"))
            ratios[name], by_lap = np.median(peer) / np.median(ours), np.divide(peer, ours)
            spread = f" ({by_lap.min():.1f}-{by_lap.max():.1f})" * (laps > 1)
            peaks = " | " if "/cli/" in name else f"{peer_peak:.1f} | {our_peak:.1f}"
            times = f"{np.median(peer):.3g} | {np.median(ours):.3g}"
            print(f"| {name} | {times} | {ratios[name]:.2f}{spread} | {peaks} |", flush=True)
    for pattern in (f"{job}/*/{precision}" for job in ("train", "forecast") for precision in PRECISIONS):
        if chosen := [
            ratio for name, ratio in ratios.items() if fnmatch(name, pattern) and MEMORY_ONLY not in name and ratio > 0
        ]:
            print(f"Geometric mean of {pattern}: {geometric_mean(chosen):.2f}")
