"""Counting the network's arithmetic, and measuring how much a device can do."""

import math
import time

import torch

from chronoforge.batch import Batch
from chronoforge.config.architecture import WEIGHTED, Architecture
from chronoforge.model.products import product


def forward_flops(architecture: Architecture, batch: Batch) -> int:
    """Matrix products of one forward pass, as the packed path runs it."""
    width, hidden, size = architecture.width, architecture.feed_forward, architecture.patch_size
    inner, quantiles = architecture.heads * architecture.head_dim, len(architecture.quantiles) * size
    tokens, future, outputs = len(batch.positions), len(batch.future), len(batch.outputs)
    products = tokens * (3 * size * (hidden + width) + hidden * width)
    products += outputs * (width * (hidden + quantiles) + hidden * quantiles)
    for block, mode in enumerate(architecture.modes):
        last = block == architecture.blocks - 1
        rows, peers = (batch.future_rows, batch.future_peers) if last else (batch.rows, batch.peers)
        queries, leaving = (future, outputs) if last else (tokens, tokens)
        projections, buckets = 2 * tokens + 3 * queries, rows.buckets
        if mode != "identity" and peers.sets.buckets:
            projections += leaving  # for lone tokens, W_v and W_o count as the one product that they need
            if mode in WEIGHTED:
                projections, buckets = projections + 2 * len(peers.tokens), buckets + peers.sets.buckets
        pairs = sum(map(math.prod, buckets))
        products += (projections * width + 2 * pairs) * inner + 2 * leaving * width * hidden
    return 2 * products


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """The best rate, per second, of a large matrix product here."""
    size = 4096 if device.type == "cuda" else 1024
    matrix, best = torch.arange(size * size, device=device).sin().view(size, size).to(dtype), 0.0
    for _ in range(10):
        start = time.perf_counter()
        product(matrix, matrix.T)[0, 0].item()
        best = max(best, 2 * size**3 / (time.perf_counter() - start))
    return best
