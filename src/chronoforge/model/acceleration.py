"""Switching on kernels that depend on the machine, each only after it has matched the plain path there."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from chronoforge.batch import Batch, Windows, pack
from chronoforge.config.architecture import Architecture
from chronoforge.errors import notice
from chronoforge.model.block import Execution
from chronoforge.model.network import Network

FAST_PATHS = {"variable-length attention": "varlen", "torch.compile": "compiler"}  # and their fields of Execution
TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1}  # of the norm of the outputs, and of each gradient


def verified(wanted: Execution, architecture: Architecture, device: torch.device, training: bool) -> Execution:
    """`wanted`, less any fast kernel that fails or disagrees on a ragged batch."""
    trusted = replace(wanted, varlen=False, compiler=None)
    if trusted == wanted:
        return trusted
    # The first and the last block cover every graph. A neutral head ignores them, which would hide a fault.
    modes = architecture.routing[:1] + architecture.routing[-1:]
    network = Network.fresh(architecture.but(blocks=2, routing=modes), seed=0, neutral=False).to(device)
    batch = probe_batch(architecture).to(device)
    expected = _results(network, batch, trusted, training)
    for name, field in FAST_PATHS.items():
        trial = replace(trusted, **{field: getattr(wanted, field)})
        if trial == trusted:
            continue
        try:
            found = _results(network, batch, trial, training)
            gap = torch.stack([(a - b).norm() / b.norm() for a, b in zip(found, expected, strict=True)]).max().item()
            fault = "" if gap < TOLERANCE[wanted.dtype] else f"it is off by {gap:.2g}"
        except Exception as error:  # compilers and kernels raise errors of every kind
            fault = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        if fault:
            notice(f"{name} does not work here ({fault}), so the slower plain path runs.")
        else:
            trusted = trial
    return trusted


def has_varlen(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cuda" and dtype == torch.bfloat16


def probe_batch(architecture: Architecture) -> Batch:
    """Lone rows and groups, from one patch of history to more than a kernel's tile."""
    history, size = 150 * architecture.patch_size, architecture.patch_size
    values = np.random.default_rng(0).normal(size=(8, history + 2 * size))
    values[np.arange(values.shape[1]) < history - np.geomspace(size, history, 8)[:, None]] = np.nan
    groups, known = np.array([0, 1, 1, 2, 2, 2, 3, 2]), np.arange(8) == 4
    return pack([Windows(values, history, groups, known, ~known)], architecture)


def _results(network: Network, batch: Batch, execution: Execution, training: bool) -> list[Tensor]:
    network.execution = execution
    with torch.set_grad_enabled(training):
        quantiles = network(batch)
        gradients = torch.autograd.grad(quantiles.square().sum(), list(network.parameters())) if training else ()
    return [quantiles.detach(), *gradients]
