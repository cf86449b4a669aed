"""Token-wise layers. Weights stay in float32; each layer computes in the dtype of its input."""

from typing import Any

import torch
from torch import Tensor, nn

from chronoforge.model.products import linear, prepacked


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

    def freeze(self, dtype: torch.dtype) -> None:
        self.weight = nn.Parameter(prepacked(self.weight, dtype), requires_grad=False)

    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        if self.down is None or self.up is None:
            return linear(x, self.weight, self.bias, relu)
        y = linear(x, self.weight, self.bias) + linear(linear(x, self.down), self.adapter_scale * self.up)
        return y.relu() if relu else y


class _RMSNorm(torch.autograd.Function):
    """The gradient by hand: on a CPU, autograd's takes twice the passes over the activations."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
        inverse = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1]).add_(eps).rsqrt_()
        ctx.save_for_backward(x, inverse, weight)
        return (x * inverse).mul_(weight).to(dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, inverse, weight = ctx.saved_tensors
        gradient = gradient.to(x.dtype, copy=True).mul_(inverse)
        product = gradient * x
        along = (product @ weight).unsqueeze(-1).mul_(inverse.square()).div_(-x.shape[-1])
        return gradient.mul_(weight).addcmul_(x, along), product.sum(0), None, None


class RMSNorm(nn.Module):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.eps = eps

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """Normalise the float32 residual stream, and hand it on in the dtype that layers compute in."""
        if not x.is_cpu or torch.compiler.is_compiling():
            return torch.rms_norm(x, self.weight.shape, self.weight, self.eps).to(dtype)
        return _RMSNorm.apply(x, self.weight, self.eps, dtype)


class ResidualMLP(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.hidden_layer = Projection(inputs, hidden, bias=True)
        self.output_layer = Projection(hidden, outputs, bias=True)
        self.residual_layer = Projection(inputs, outputs, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.output_layer(self.hidden_layer(x, relu=True)).float() + self.residual_layer(x)


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.wi = Projection(width, hidden)
        self.wo = Projection(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.wo(self.wi(x, relu=True))


class _Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor) -> Tensor:
        ctx.save_for_backward(index)
        ctx.shape = x.shape
        return x.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.new_zeros(ctx.shape).index_copy_(0, ctx.saved_tensors[0], gradient), None


def take(x: Tensor, index: Tensor | None) -> Tensor:
    """`x[index]` for an index without repeats, whose gradient is a copy rather than a sum. None takes all."""
    return x if index is None else _Take.apply(x, index)
