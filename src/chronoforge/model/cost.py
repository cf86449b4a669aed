"""Counting the network's arithmetic, and measuring how much a device can do."""

import time

import torch

from chronoforge.batch import Batch
from chronoforge.config.architecture import WEIGHTED, Architecture


def forward_flops(architecture: Architecture, batch: Batch) -> int:
    """Matrix products of one forward pass, as the packed path runs it."""
    width, hidden, size = architecture.width, architecture.feed_forward, architecture.patch_size
    inner, quantiles = architecture.heads * architecture.head_dim, len(architecture.quantiles) * size
    tokens, future, outputs = len(batch.positions), len(batch.future), len(batch.outputs)
    products = tokens * (3 * size * (hidden + width) + hidden * width)
    products += outputs * (width * (hidden + quantiles) + hidden * quantiles)
    for block, mode in enumerate(architecture.modes):
        last = block == architecture.blocks - 1
        queries, peers = (future, batch.future_peers) if last else (tokens, batch.peers)
        pairs = sum(row.rows * row.tokens * (row.future if last else row.tokens) for row in batch.rows)
        projections = 2 * tokens + 4 * queries
        if mode in WEIGHTED:
            pairs += sum(sets * members**2 for sets, members in peers.buckets)
            projections += 2 * len(peers.tokens)
        feed_forward = 2 * (outputs if last else tokens) * width * hidden
        products += projections * width * inner + 2 * pairs * inner + feed_forward
    return 2 * products


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """The best rate, per second, of a large matrix product here."""
    size = 4096 if device.type == "cuda" else 1024
    matrix, best = torch.ones(size, size, device=device, dtype=dtype), 0.0
    for _ in range(5):
        start = time.perf_counter()
        (matrix @ matrix.T)[0, 0].item()
        best = max(best, 2 * size**3 / (time.perf_counter() - start))
    return best
