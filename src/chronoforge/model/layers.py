"""Token-wise layers. Weights stay in float32; each layer computes in the dtype of its input."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SMALL_MATRIX = 2**18


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.is_cpu and x.dtype == torch.bfloat16 and weight.numel() < SMALL_MATRIX:
        # oneDNN compiles a kernel for each new shape, which outlasts a small product: keep to a few row counts.
        extra = -len(x) % max(32, 2 ** (len(x).bit_length() - 1) // 16)
        if extra:
            return F.linear(torch.cat([x, x.new_zeros(extra, x.shape[1])]), weight, bias).split([len(x), extra])[0]
    return F.linear(x, weight, bias)


class Projection(nn.Module):
    """A linear layer that can carry a low-rank adapter."""

    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.down: nn.Parameter | None = None
        self.up: nn.Parameter | None = None
        self.adapter_scale = 0.0

    def add_adapter(self, rank: int, alpha: float, generator: torch.Generator) -> None:
        outputs, inputs = self.weight.shape
        self.down = nn.Parameter(torch.randn(rank, inputs, generator=generator) * inputs**-0.5)
        self.up = nn.Parameter(torch.zeros(outputs, rank))
        self.adapter_scale = alpha / rank

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.to(x.dtype)
        y = _linear(x, self.weight.to(x.dtype), bias)
        if self.down is None or self.up is None:
            return y
        return torch.addmm(y, F.linear(x, self.down.to(x.dtype)), self.up.to(x.dtype).T, alpha=self.adapter_scale)


class _RMSNorm(torch.autograd.Function):
    """The gradient by hand: on a CPU, autograd's takes twice the passes over the activations."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
        inverse = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1]).add_(eps).rsqrt_()
        unit = x * inverse
        ctx.save_for_backward(unit, inverse, weight)
        return (unit * weight).to(dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        unit, inverse, weight = ctx.saved_tensors
        gradient = gradient.to(unit.dtype)
        product = gradient * unit
        along = (product @ weight).div_(-unit.shape[-1]).unsqueeze(-1)
        return (gradient * weight).addcmul_(unit, along).mul_(inverse), product.sum(0), None, None


class RMSNorm(nn.Module):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.eps = eps

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """Normalise the float32 residual stream, and hand it on in the dtype that layers compute in."""
        return _RMSNorm.apply(x, self.weight, self.eps, dtype)


class ResidualMLP(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.hidden_layer = Projection(inputs, hidden, bias=True)
        self.output_layer = Projection(hidden, outputs, bias=True)
        self.residual_layer = Projection(inputs, outputs, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.output_layer(F.relu(self.hidden_layer(x))).float() + self.residual_layer(x)


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.wi = Projection(width, hidden)
        self.wo = Projection(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.wo(F.relu(self.wi(x)))


class _Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor) -> Tensor:
        ctx.save_for_backward(index)
        ctx.shape = x.shape
        return x.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.new_zeros(ctx.shape).index_copy_(0, ctx.saved_tensors[0], gradient), None


def take(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]` for an index without repeats, whose gradient is a copy rather than a sum."""
    return _Take.apply(x, index)
