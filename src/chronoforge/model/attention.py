"""Attention along a row and across a group, each run on buckets of equal size."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from chronoforge.batch import Batch, Peers
from chronoforge.config.architecture import WEIGHTED, Architecture, Mode
from chronoforge.model.layers import Projection, take
from chronoforge.model.routing import set_means, shuffled_attention

SMALL_ATTENTION = 2**24  # multiplications in Q K^T
SHORT_ROW = 96  # tokens


class Rotation(NamedTuple):
    """Rotate-half RoPE for each token: (token, 1, 2, head_dim / 2)."""

    cos: Tensor
    sin: Tensor  # negated in its first half

    @classmethod
    def at(cls, positions: Tensor, architecture: Architecture, dtype: torch.dtype) -> Self:
        exponents = torch.arange(0, architecture.head_dim, 2, device=positions.device) / architecture.head_dim
        angles = positions[:, None, None] * architecture.rope_theta**-exponents
        cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
        return cls(torch.stack([cos, cos], dim=2), torch.stack([-sin, sin], dim=2))

    def __call__(self, x: Tensor) -> Tensor:
        halves = x.view(len(x), -1, *self.cos.shape[2:])
        return torch.addcmul(halves * self.cos, halves.flip(2), self.sin).flatten(1)


class Attention(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        inner = architecture.heads * architecture.head_dim
        self.inner, self.heads, self.scale = inner, architecture.heads, architecture.head_dim**-0.5
        self.q = Projection(architecture.width, inner)
        self.k = Projection(architecture.width, inner)
        self.v = Projection(architecture.width, inner)
        self.o = Projection(inner, architecture.width)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, buckets: Sequence[tuple[int, int, int]]) -> Tensor:
        """Attend within contiguous sets of tokens. A bucket is (sets, queries in each, keys in each)."""
        dtype, slow_bf16 = v.dtype, v.is_cpu and v.dtype == torch.bfloat16
        small = [slow_bf16 and self._is_small(*bucket) for bucket in buckets]
        if all(small):
            q, k, v = q.float(), k.float(), v.float()
        q, k, v = (x.unflatten(1, (self.heads, -1)) for x in (q, k, v))
        queries = q.split([sets * size for sets, size, _ in buckets])
        keys, values = (x.split([sets * size for sets, _, size in buckets]) for x in (k, v))
        mixed = []
        for (sets, _, _), in_fp32, *parts in zip(buckets, small, queries, keys, values, strict=True):
            parts = [x.unflatten(0, (sets, -1)).transpose(1, 2) for x in parts]  # (set, head, token, dim)
            result = self._attend_bucket(*(x.float() if in_fp32 else x for x in parts))
            mixed.append(result.to(v.dtype).transpose(1, 2).flatten(0, 1))
        return rearrange(mixed[0] if len(mixed) == 1 else torch.cat(mixed), "token head dim -> token (head dim)").to(
            dtype
        )

    def _is_small(self, sets: int, queries: int, keys: int) -> bool:
        """In bfloat16 a CPU compiles each new shape first, which outlasts a small bucket's whole work in float32."""
        if torch.is_grad_enabled():
            return sets * queries * keys * self.inner < SMALL_ATTENTION
        return keys < SHORT_ROW  # a forecast's rounding must not depend on how many rows run beside it

    def _attend_bucket(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if v.is_cpu and v.dtype == torch.bfloat16 and torch.is_grad_enabled():
            # torch's fused CPU kernel has a bfloat16 backward pass several times slower than this.
            return (q @ k.mT).mul_(self.scale).softmax(-1) @ v
        return F.scaled_dot_product_attention(q, k, v, scale=self.scale)


class TimeAttention(Attention):
    def forward(self, x: Tensor, batch: Batch, rotate: Rotation, future_only: bool) -> Tensor:
        """(token, width) -> the same, or only the tokens at forecast positions."""
        k, v = rotate(self.k(x)), self.v(x)
        if future_only:
            x, rotate = take(x, batch.future), Rotation(rotate.cos[batch.future], rotate.sin[batch.future])
        buckets = [(rows, future if future_only else tokens, tokens) for rows, tokens, future in batch.rows]
        return self.o(self.attend(rotate(self.q(x)), k, v, buckets))


class GroupAttention(Attention):
    def __init__(self, architecture: Architecture, block: int) -> None:
        super().__init__(architecture)
        self.block = block
        self.alone: Tensor | None = None
        if architecture.modes[block] not in WEIGHTED:
            del self.q, self.k

    def fuse(self, dtype: torch.dtype) -> None:
        """For frozen weights: a token alone at its position needs one product, by W_o W_v."""
        self.alone = (self.o.weight @ self.v.weight).to(dtype)

    def forward(self, x: Tensor, peers: Peers, mode: Mode) -> Tensor:
        if self.alone is not None and (mode == "identity" or not peers.buckets):
            return F.linear(x, self.alone)
        if mode == "identity":
            return self.o(self.v(x))
        v = self.v(x)
        if mode == "uniform":
            mixed = set_means(take(v, peers.tokens), peers)
        else:
            # Q and K run even on no tokens, so that every rank uses every weight in the same order.
            shared = take(x, peers.tokens)
            q, k = self.q(shared), self.k(shared)
            if not peers.buckets:
                mixed = q + k
            elif mode == "shuffled":
                mixed = shuffled_attention(q, k, take(v, peers.tokens), peers, self.heads, self.block)
            else:
                mixed = self.attend(q, k, take(v, peers.tokens), [(sets, size, size) for sets, size in peers.buckets])
        return self.o(v.index_copy(0, peers.tokens, mixed))
