"""Running two sides in processes of their own that take turns, so that both meet the same machine."""

import multiprocessing
import os
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Lap = Callable[[float], None]
Side = Callable[[Lap], None]  # calls lap(units of work) after each repeat, and is ended from outside

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    ["chronos.chronos2.trainer", "chronoforge.training.run.fit", "chronoforge.forecast.forecaster"]
)


def peer_attention(precision: str) -> str:
    """Its faster choice: torch's fused CPU kernel is slow in bfloat16."""
    return "eager" if (DEVICE, precision) == ("cpu", "bf16") else "sdpa"


def take_turns(sides: Mapping[str, Side], laps: int) -> dict[str, tuple[np.ndarray, float]]:
    """Each side's seconds for a unit of work in every lap after a first that warms up, and its peak memory in GB."""
    links, processes, results = {}, [], {name: [] for name in sides}
    try:
        for name, side in sides.items():
            links[name], theirs = _PROCESSES.Pipe()
            processes.append(_PROCESSES.Process(target=_run, args=(side, theirs)))
            processes[-1].start()
            theirs.close()
        for _ in range(1 + laps):
            for name, link in links.items():
                link.send(None)
                results[name].append(link.recv())
    finally:
        for process in processes:
            process.kill()
            process.join()
    return {name: (np.array(laps)[1:, 0], laps[-1][1]) for name, laps in results.items()}


def _run(side: Side, link: Connection) -> None:
    with Path(os.environ["BENCHMARK_LOG"]).open("a") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    link.recv()
    imports, began = _memory("VmRSS"), time.perf_counter()

    def lap(units: float) -> None:
        nonlocal began
        peak = _memory("VmHWM") - imports
        if torch.cuda.is_available():
            torch.cuda.synchronize()
            peak = torch.cuda.max_memory_allocated() / 1e9
        link.send(((time.perf_counter() - began) / units, peak))
        link.recv()
        began = time.perf_counter()

    side(lap)


def _memory(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e9
