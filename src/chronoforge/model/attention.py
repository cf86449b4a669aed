"""Attention along a row and across a group, each split into its token-wise work and the mixing between tokens."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from chronoforge.batch import Sets
from chronoforge.config.architecture import WEIGHTED, Architecture, Mode
from chronoforge.model.kernels import attend
from chronoforge.model.layers import Projection, take
from chronoforge.model.products import linear, prepacked, product
from chronoforge.model.routing import set_means, shuffled_attention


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

    def turn(self, x: Tensor) -> Tensor:
        halves = x.unflatten(1, (-1, 2, self.cos.shape[3]))
        return (halves.flip(2) * self.sin).addcmul_(halves, self.cos).flatten(1)


class Attention(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        inner = architecture.heads * architecture.head_dim
        self.heads = architecture.heads
        self.q = Projection(architecture.width, inner)
        self.k = Projection(architecture.width, inner)
        self.v = Projection(architecture.width, inner)
        self.o = Projection(inner, architecture.width)


class TimeAttention(Attention):
    def project(self, x: Tensor, rotation: Rotation, queries: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Q, K and V. `queries` picks the tokens that need a Q; None is all."""
        k, v = rotation.turn(self.k(x)), self.v(x)
        if queries is not None:
            x, rotation = take(x, queries), Rotation(rotation.cos[queries], rotation.sin[queries])
        return rotation.turn(self.q(x)), k, v


class GroupAttention(Attention):
    def __init__(self, architecture: Architecture, block: int) -> None:
        super().__init__(architecture)
        self.block, self.width = block, architecture.width
        self.joined: Tensor | None = None
        if architecture.modes[block] not in WEIGHTED:
            del self.q, self.k

    def freeze(self, dtype: torch.dtype) -> None:
        self.joined = prepacked(product(self.o.weight, self.v.weight), dtype)

    def joins(self, tokens: int) -> bool:
        """Whether one product by W_o W_v, which in training must first be made, beats two for lone tokens."""
        return self.joined is not None or tokens > 3 * self.width

    def project(self, x: Tensor, peers: Tensor, mode: Mode, join: bool) -> tuple[Tensor, list[Tensor]]:
        """Every token's value, and what `mix` needs of the `peers`. With `join`, the value has passed W_o too."""
        shared = []
        if mode in WEIGHTED and not (join and self.joined is not None):
            # Q and K run even on no tokens, so that every rank uses every weight in the same order.
            chosen = take(x, peers)
            shared = [self.q(chosen), self.k(chosen)]
        if not join:
            v = self.v(x)
            return v, [] if mode == "identity" else [*shared, take(v, peers)]
        if self.joined is not None:
            return linear(x, self.joined), []
        # Through the layers' own calls, which add any adapter and let ZeRO gather the weights.
        joined = self.o(self.v(torch.eye(self.width, dtype=x.dtype, device=x.device))).T
        return linear(x, joined + sum(part.sum() for part in shared)), []

    def mix(self, shared: list[Tensor], sets: Sets, mode: Mode) -> Tensor:
        if not sets.buckets:
            return torch.stack(shared).sum(0)
        if mode == "uniform":
            return set_means(shared[0], sets)
        q, k, v = shared
        if mode == "shuffled":
            return shuffled_attention(q, k, v, sets, self.heads, self.block)
        return attend(q, k, v, sets, self.heads)
