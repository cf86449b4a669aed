"""Findings about a device and the fast paths on it. This needs only torch, einops and numpy, for a bare machine."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import torch

from chronoforge.batch import Batch, Windows, pack, row_tokens
from chronoforge.config.architecture import Architecture
from chronoforge.model.acceleration import FAST_PATHS, probe_batch
from chronoforge.model.block import Execution
from chronoforge.model.cost import forward_flops, peak_flops
from chronoforge.model.loss import pinball
from chronoforge.model.network import Network
from chronoforge.training.check.report import Finding, size_text
from chronoforge.training.learning.optimizer import MuonAdamW

PARITY, TF32_PARITY = 1e-4, 0.05
WARM_STEPS, TIMED_STEPS, HORIZON = 2, 10, 32


def build() -> Finding:
    cuda, rocm = torch.version.cuda, torch.version.hip
    kind = f"CUDA {cuda}" if cuda else f"ROCm {rocm}" if rocm else "the CPU only"
    return Finding("ok", "torch", f"{torch.__version__}, built for {kind}")


def device_name(device: torch.device) -> str:
    if device.type != "cuda":
        return f"CPU with {torch.get_num_threads()} thread(s)"
    gpu = torch.cuda.get_device_properties(device)
    return f"{gpu.name} with {size_text(gpu.total_memory)}"


@torch.no_grad()
def parity(architecture: Architecture, device: torch.device) -> Finding:
    """The forecasting kernels on this device, against the training ones on the CPU."""
    plain = Network.fresh(architecture.but(blocks=2, routing=()), seed=0, neutral=False)
    probe = probe_batch(architecture)
    gap = (deepcopy(plain).freeze(device, Execution())(probe.to(device)).cpu() - plain(probe)).abs().max().item()
    text = f"fp32 forecasts differ from the plain CPU path's by {gap:.2g}"
    if gap < PARITY:
        return Finding("ok", "parity", text)
    if gap < TF32_PARITY:
        return Finding("warn", "parity", f"{text}. Unset any variable that forces TF32.")
    return Finding("FAIL", "parity", f"{text}. Try another device, or another build of torch.")


def fast_paths(wanted: Execution, found: Execution) -> Iterator[Finding]:
    """`found` is what `verified` left of `wanted`."""
    for name, field in FAST_PATHS.items():
        if not getattr(wanted, field):
            yield Finding("ok", "fast path", f"{name} is not used with this device and config")
        elif getattr(found, field):
            yield Finding("ok", "fast path", f"{name} passed its comparison with the plain path")
        else:
            yield Finding("warn", "fast path", f"{name} failed its comparison, so the slower plain path runs")


def steady_steps(
    architecture: Architecture, execution: Execution, device: torch.device, tokens: int, muon: bool
) -> Finding:
    """Time the network and optimiser alone, and see that no step compiles again or waits for the device."""
    network = Network.fresh(architecture, seed=0, neutral=False).to(device)
    network.execution, dtype = execution, execution.dtype
    optimizer = MuonAdamW(
        list(network.parameters()), lr=1e-4, weight_decay=0.05, clip=1.0, muon_dtype=dtype if muon else None
    )
    levels = network.reg.new_tensor(architecture.quantiles)
    batches = [_mixed_batch(architecture, tokens, seed) for seed in range(WARM_STEPS + TIMED_STEPS)]
    batches = [batch.pin_memory() for batch in batches] if device.type == "cuda" else batches

    def step(batch: Batch) -> None:
        batch = batch.to(device)
        optimizer.zero_grad()
        pinball(network(batch), batch.labels, levels).mean().backward()
        optimizer.step()

    for batch in batches[:WARM_STEPS]:
        step(batch)
    peak, began, timed = peak_flops(device, dtype), time.perf_counter(), batches[WARM_STEPS:]
    try:
        with torch.compiler.set_stance("fail_on_recompile"), _refusing_waits(device):
            for batch in timed:
                step(batch)
    except RuntimeError as error:
        return Finding("warn", "network", f"a step recompiled or waited for the device: {str(error).splitlines()[0]}")
    seconds = time.perf_counter() - began
    rate = sum(len(batch.positions) for batch in timed) / seconds
    share = sum(3 * forward_flops(architecture, batch) for batch in timed) / seconds / peak
    speed = f"{rate:,.0f} tokens/s on one device, {share:.0%} of its measured {peak / 1e12:.3g} TFLOP/s"
    return Finding("ok", "network", f"alone with {'Muon' if muon else 'AdamW'}: {speed}")


def _mixed_batch(architecture: Architecture, tokens: int, seed: int) -> Batch:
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
def _refusing_waits(device: torch.device) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
