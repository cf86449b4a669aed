"""One block: time attention, group attention and a feed-forward layer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from chronoforge.batch import Batch
from chronoforge.config.architecture import Architecture, Mode
from chronoforge.model.attention import GroupAttention, Rotation, TimeAttention
from chronoforge.model.kernels import attend
from chronoforge.model.layers import FeedForward, RMSNorm, take


@dataclass(frozen=True)
class Execution:
    """How a forward pass runs. Nothing here changes more than its rounding."""

    dtype: torch.dtype = torch.float32
    recompute: bool = False  # activations, in the backward pass
    varlen: bool = False
    compiler: str | None = None  # a backend of torch.compile, used when training

    def stage(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Token-wise work sees tensors alone, never a batch's buckets, so one graph serves every batch."""
        return _compiled(function, self.compiler) if self.compiler and torch.is_grad_enabled() else function


@cache
def _compiled(function: Callable[..., Any], backend: str) -> Callable[..., Any]:
    from torch.fx.experimental import _config

    _config.use_duck_shape = False  # or two counts that are equal by chance are taken to be equal always
    torch._dynamo.config.recompile_limit = 64  # block position, routing, and counts of 0 or 1 each make a variant
    return torch.compile(function, backend=backend, dynamic=True, fullgraph=True)


class Block(nn.Module):
    def __init__(self, architecture: Architecture, index: int) -> None:
        super().__init__()
        self.last = index == architecture.blocks - 1
        self.time_norm = RMSNorm(architecture.width, architecture.norm_eps)
        self.time = TimeAttention(architecture)
        self.group_norm = RMSNorm(architecture.width, architecture.norm_eps)
        self.group = GroupAttention(architecture, index)
        self.mlp_norm = RMSNorm(architecture.width, architecture.norm_eps)
        self.mlp = FeedForward(architecture.width, architecture.feed_forward)

    def forward(self, x: Tensor, batch: Batch, rotation: Rotation, mode: Mode, run: Execution) -> Tensor:
        """(token, width) in float32. The last block narrows to forecast positions, and then to scored rows."""
        rows, peers = (batch.future_rows, batch.future_peers) if self.last else (batch.rows, batch.peers)
        future, outputs = (batch.future, batch.outputs) if self.last else (None, None)
        q, k, v = run.stage(Block._before_time)(self, x, rotation, future)
        mixed = attend(q, k, v, rows, self.time.heads, run.varlen)

        join = (mode == "identity" or not peers.sets.buckets) and not run.compiler and self.group.joins(len(q))
        x, v, shared = run.stage(Block._before_group)(self, x, mixed, future, peers.tokens, mode, join)
        pooled = self.group.mix(shared, peers.sets, mode) if shared else None
        return run.stage(Block._finish)(self, x, v, pooled, peers.tokens, outputs, join)

    def _before_time(self, x: Tensor, rotation: Rotation, future: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        return self.time.project(self.time_norm(x, rotation.cos.dtype), rotation, future)

    def _before_group(
        self, x: Tensor, mixed: Tensor, future: Tensor | None, peers: Tensor, mode: Mode, join: bool
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        x = (x if future is None else take(x, future)) + self.time.o(mixed)
        return x, *self.group.project(self.group_norm(x, mixed.dtype), peers, mode, join)

    def _finish(
        self, x: Tensor, v: Tensor, pooled: Tensor | None, peers: Tensor, outputs: Tensor | None, join: bool
    ) -> Tensor:
        if pooled is not None:
            v = v.index_copy(0, peers, pooled)
        if outputs is not None:
            x, v = take(x, outputs), take(v, outputs)
        x = x + (v if join else self.group.o(v))
        return x + self.mlp(self.mlp_norm(x, v.dtype))
