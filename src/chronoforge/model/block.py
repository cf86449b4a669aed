"""One block: time attention, group attention and a feed-forward layer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from chronoforge.batch import Batch
from chronoforge.config.architecture import Architecture, Mode
from chronoforge.model.attention import GroupAttention, PeerInputs, Rotation, TimeAttention
from chronoforge.model.kernels import attend
from chronoforge.model.layers import FeedForward, RMSNorm, take


@dataclass(frozen=True)
class Execution:
    """How a forward pass runs. Nothing here changes more than its rounding."""

    dtype: torch.dtype = torch.float32
    recompute: bool = False  # activations, in the backward pass
    varlen: bool = False
    compiler: str | None = None  # a backend of torch.compile, used when training
    join_lone: bool = True  # one product for group attention, where no token has a peer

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

        if run.join_lone and not run.compiler and self.group.joins(len(q), peers.sets, mode):
            x = self._after_time(x, mixed, future)
            update = self.group.of_lone_tokens(self.group_norm(x, run.dtype), mode)
            return self._feed_forward(take(x, outputs) + take(update, outputs), run.dtype)

        x, values, projected = run.stage(Block._before_group)(self, x, mixed, future, peers.tokens, mode)
        pooled = None if projected is None else self.group.mix(projected, peers.sets, mode)
        return run.stage(Block._after_group)(self, x, values, pooled, peers.tokens, outputs)

    def _before_time(self, x: Tensor, rotation: Rotation, future: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        return self.time.project(self.time_norm(x, rotation.cos.dtype), rotation, future)

    def _after_time(self, x: Tensor, mixed: Tensor, future: Tensor | None) -> Tensor:
        return take(x, future) + self.time.o(mixed)

    def _before_group(
        self, x: Tensor, mixed: Tensor, future: Tensor | None, peers: Tensor, mode: Mode
    ) -> tuple[Tensor, Tensor, PeerInputs | None]:
        x = self._after_time(x, mixed, future)
        return x, *self.group.project(self.group_norm(x, mixed.dtype), peers, mode)

    def _after_group(
        self, x: Tensor, values: Tensor, pooled: Tensor | None, peers: Tensor, outputs: Tensor | None
    ) -> Tensor:
        """A token with no peers keeps its own value."""
        values = values if pooled is None else values.index_copy(0, peers, pooled)
        return self._feed_forward(take(x, outputs) + self.group.o(take(values, outputs)), values.dtype)

    def _feed_forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x + self.mlp(self.mlp_norm(x, dtype))
