"""Attention along a row and across a group, each split into its token-wise work and the mixing between tokens."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from chronoforge.batch import Sets
from chronoforge.config.architecture import WEIGHTED, Architecture, Mode
from chronoforge.model.kernels import attend
from chronoforge.model.layers import Projection, take
from chronoforge.model.products import linear, prepacked, product
from chronoforge.model.routing import set_means, shuffled_attention


class Rotation(NamedTuple):
    """Rotate-half RoPE for each token: (token, head or 1, 2, head_dim / 2)."""

    cos: Tensor
    sin: Tensor  # negated in its first half

    @classmethod
    def at(cls, positions: Tensor, architecture: Architecture, dtype: torch.dtype) -> Self:
        exponents = torch.arange(0, architecture.head_dim, 2, device=positions.device) / architecture.head_dim
        angles = positions[:, None, None] * architecture.rope_theta**-exponents
        cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
        heads = architecture.heads if positions.is_cpu else 1  # a CPU is slow to broadcast over short runs
        return cls(*(torch.stack(pair, dim=2).repeat(1, heads, 1, 1) for pair in ((cos, cos), (-sin, sin))))

    def turn(self, x: Tensor) -> Tensor:
        return _Turn.apply(x, self.cos, self.sin)


class _Turn(torch.autograd.Function):
    """A rotation's gradient is the rotation back, which takes fewer passes than autograd's."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        halves, swapped = _halves(x, cos)
        return swapped.mul_(sin).addcmul_(halves, cos).flatten(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        cos, sin = ctx.saved_tensors
        halves, swapped = _halves(gradient, cos)
        return (halves * cos).addcmul_(swapped, sin, value=-1).flatten(1), None, None


def _halves(x: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """Each head's two halves, and a copy in which they have changed places."""
    halves = x.unflatten(1, (-1, *like.shape[2:]))
    return halves, torch.cat([halves[:, :, 1:], halves[:, :, :1]], dim=2)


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


class PeerInputs(NamedTuple):
    """Of the tokens that have peers. Uniform routing needs no Q or K."""

    q: Tensor | None
    k: Tensor | None
    v: Tensor


class GroupAttention(Attention):
    def __init__(self, architecture: Architecture, block: int) -> None:
        super().__init__(architecture)
        self.block, self.width = block, architecture.width
        self.joined: Tensor | None = None
        if architecture.modes[block] not in WEIGHTED:
            del self.q, self.k

    def freeze(self, dtype: torch.dtype) -> None:
        self.joined = prepacked(product(self.o.weight, self.v.weight), dtype)

    def joins(self, tokens: int, sets: Sets, mode: Mode) -> bool:
        """Whether all tokens are alone, and one product by W_o W_v, which in training must first be made, beats two."""
        return (mode == "identity" or not sets.buckets) and (self.joined is not None or tokens > 3 * self.width)

    def of_lone_tokens(self, x: Tensor, mode: Mode) -> Tensor:
        """The whole layer, for tokens that attend only to themselves."""
        if self.joined is not None:
            return linear(x, self.joined)
        # Q and K run on no tokens, so that every rank uses every weight in the same order.
        nothing = self.q(x[:0]).sum() + self.k(x[:0]).sum() if mode in WEIGHTED else 0
        # Through the layers' own calls, which add any adapter and let ZeRO gather the weights.
        joined = self.o(self.v(torch.eye(self.width, dtype=x.dtype, device=x.device))).T
        return linear(x, joined + nothing)

    def project(self, x: Tensor, peers: Tensor, mode: Mode) -> tuple[Tensor, PeerInputs | None]:
        """Every token's value, and what `mix` needs of the `peers`, unless nothing is mixed."""
        q = k = None
        if mode in WEIGHTED:
            chosen = take(x, peers)
            q, k = self.q(chosen), self.k(chosen)
        values = self.v(x)
        return values, None if mode == "identity" else PeerInputs(q, k, take(values, peers))

    def mix(self, inputs: PeerInputs, sets: Sets, mode: Mode) -> Tensor:
        q, k, v = inputs
        if q is None or k is None:
            return set_means(v, sets) if sets.buckets else v
        if not sets.buckets:
            return q + k + v  # of no tokens, but every weight gets a gradient
        if mode == "shuffled":
            return shuffled_attention(q, k, v, sets, self.heads, self.block)
        return attend(q, k, v, sets, self.heads)
