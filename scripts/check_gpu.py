"""Check the GPU path against the plain CPU one, and time it. Needs torch, einops, numpy, PyYAML and the checkout.

python scripts/check_gpu.py [--device cuda] [--size small] [--tokens 32768]

Where chronoforge and chronos-forecasting are installed, it goes on to `scripts/benchmark`, until 9 minutes are up.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import yaml

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "src"))

from chronoforge.batch import Batch, Windows, pack, row_tokens  # noqa: E402
from chronoforge.config.architecture import Architecture  # noqa: E402
from chronoforge.model.acceleration import has_varlen, probe_batch, verified  # noqa: E402
from chronoforge.model.block import Execution  # noqa: E402
from chronoforge.model.cost import forward_flops, peak_flops  # noqa: E402
from chronoforge.model.loss import pinball  # noqa: E402
from chronoforge.model.network import Network  # noqa: E402
from chronoforge.training.learning.optimizer import MuonAdamW  # noqa: E402

SECONDS, STEPS, HORIZON = 540, 12, 32
PEER_ROWS = ["train/mix/*", "train/univariate/*", "train/groups-of-8/*", "forecast/1000/python/*"]


def mixed_batch(architecture: Architecture, tokens: int, seed: int) -> Batch:
    """Sixteen draws with histories of 32 to 2048 steps, in groups of 1 to 12."""
    rng, parts = np.random.default_rng(seed), []
    for history, size in zip(
        np.geomspace(32, 2048, 16) * rng.uniform(0.8, 1), rng.choice([1, 1, 2, 4, 8, 12], 16), strict=True
    ):
        rows = np.arange(max(1, tokens // 16 // row_tokens(int(history), HORIZON, architecture.patch_size)))
        values = rng.normal(size=(len(rows), int(history) + HORIZON))
        parts.append(Windows(values, int(history), rows // size, rows < 0, rows >= 0))
    return pack(parts, architecture)


@contextmanager
def refusing_waits(device: torch.device) -> Iterator[None]:
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_sync_debug_mode("error")
    yield
    if on_gpu:
        torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()


def time_training(network: Network, batches: list[Batch], muon: bool) -> str:
    device, dtype, parameters = network.reg.device, network.execution.dtype, list(network.parameters())
    optimizer = MuonAdamW(parameters, lr=1e-4, weight_decay=0.05, clip=1.0, muon_dtype=dtype if muon else None)
    levels = network.reg.new_tensor(network.architecture.quantiles)

    def step(batch: Batch) -> None:
        batch = batch.to(device)
        optimizer.zero_grad()
        pinball(network(batch), batch.labels, levels).mean().backward()
        optimizer.step()

    for batch in batches[:2]:
        step(batch)
    peak, began, timed = peak_flops(device, dtype), time.perf_counter(), batches[2:]
    for batch in timed:
        with torch.compiler.set_stance("fail_on_recompile"), refusing_waits(device):
            step(batch)
    seconds = time.perf_counter() - began
    flops = sum(3 * forward_flops(network.architecture, batch) for batch in timed)
    tokens = sum(len(batch.positions) for batch in timed)
    return f"{tokens / seconds:,.0f} tokens/s, {flops / seconds / peak:.0%} of the measured {peak / 1e12:.3g} TFLOP/s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--size", default="small")
    parser.add_argument("--tokens", type=int, default=32_768)
    arguments, deadline = parser.parse_args(), time.monotonic() + SECONDS
    device, on_gpu = arguments.device, arguments.device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        raise SystemExit("There is no GPU here. --device cpu runs the checks that need none.")
    architecture = Architecture(**yaml.safe_load((ROOT / f"configs/model/{arguments.size}.yaml").read_text()))
    plain, probe = Network.fresh(architecture, seed=0, neutral=False), probe_batch(architecture)
    with torch.no_grad():
        gap = (deepcopy(plain).freeze(device, Execution())(probe.to(device)).cpu() - plain(probe)).abs().max().item()
    print(f"fp32 forecasts differ from the CPU's by {gap:.2g}", flush=True)
    faults = ["fp32 parity"] * (not gap < 1e-4)

    batches = [mixed_batch(architecture, arguments.tokens, seed) for seed in range(STEPS)]
    batches = [batch.pin_memory() for batch in batches] if on_gpu else batches
    varlen = has_varlen(device, torch.bfloat16)
    paths = {"plain": Execution(torch.bfloat16), "varlen": Execution(torch.bfloat16, varlen=varlen)}
    paths["compiled"] = Execution(torch.bfloat16, varlen=varlen, compiler="inductor" if on_gpu else "aot_eager")
    for name, wanted in paths.items():
        network = deepcopy(plain).to(device)
        network.execution = verified(wanted, architecture, device, training=True)
        faults += [name] * (network.execution != wanted)
        for optimizer in ("AdamW", "Muon"):
            print(f"{name}, {optimizer}: {time_training(network, batches, optimizer == 'Muon')}", flush=True)

    if on_gpu and all(map(find_spec, ("chronos", "pydantic", "datasets"))):
        command, environment = [sys.executable, ROOT / "scripts/benchmark", *PEER_ROWS], {"PYTHONPATH": sys.path[0]}
        with subprocess.Popen(command, env=environment | os.environ, start_new_session=True) as benchmark:
            with suppress(subprocess.TimeoutExpired):
                faults += ["the benchmark"] * bool(benchmark.wait(deadline - time.monotonic()))
            if benchmark.poll() is None:
                os.killpg(benchmark.pid, signal.SIGKILL)
    else:
        print("Not timed beside chronos-forecasting, which takes a GPU and both packages' dependencies.")
    if faults:
        raise SystemExit(f"Failed: {', '.join(faults)}")


if __name__ == "__main__":
    main()
