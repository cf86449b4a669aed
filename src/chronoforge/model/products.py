"""The product of tokens and a weight matrix, by the fastest route that a CPU has."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

SMALL_MATRIX = 2**18
_CPU = torch.cpu.get_capabilities()
# torch sends float32 products to MKL, which runs at half of oneDNN's speed on AMD.
_SLOW_MKL = "AMD" in str(_CPU.get("cpu_name"))
_ONEDNN = {
    dtype
    for dtype, fast in ((torch.float32, _CPU.get("avx2")), (torch.bfloat16, _CPU.get("avx512_bf16")))
    if fast and torch.backends.mkldnn.is_available()
}


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """`x @ weight.T + bias` in the dtype of `x`, then a ReLU if asked."""
    bias = None if bias is None else bias.to(x.dtype)
    if weight.is_mkldnn:
        return _onednn(x, weight, bias, relu) if len(x) else x.new_empty(0, len(weight))
    if x.is_cpu and x.dtype in _ONEDNN and not torch.compiler.is_compiling() and len(x):
        return _Linear.apply(x, weight.to(x.dtype), bias, relu)
    y = F.linear(x, weight.to(x.dtype), bias)
    return F.relu(y) if relu else y


def prepacked(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """A frozen matrix in the dtype and layout that `linear` would otherwise convert it to on every call."""
    weight = weight.detach().to(dtype)
    return torch.ops.mkldnn._reorder_linear_weight(weight, 1024) if weight.is_cpu and dtype in _ONEDNN else weight


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        # oneDNN compiles a kernel for each new shape, which outlasts a small product: keep to a few row counts.
        spare = -len(x) % max(32, 2 ** (len(x).bit_length() - 1) // 16) if weight.numel() < SMALL_MATRIX else 0
        padded = _padded(x, len(x) + spare)
        y = _onednn(padded, weight, bias, relu)
        ctx.save_for_backward(padded, weight, y if relu else None)
        return y[: len(x)].detach() if spare else y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, activations = ctx.saved_tensors
        tokens, gradient = len(gradient), _padded(gradient, len(x))
        if activations is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, activations, 0)
        for_x, for_weight, for_bias, _ = ctx.needs_input_grad
        return (
            product(gradient, weight)[:tokens] if for_x else None,
            product(gradient.T, x) if for_weight else None,
            gradient.sum(0) if for_bias else None,
            None,
        )


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, without a gradient."""
    if left.is_cpu and left.dtype == torch.float32 and left.dtype in _ONEDNN and _SLOW_MKL:
        return _onednn(left, right.T)
    return left @ right


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "relu" if relu else "none", [], "")


def _padded(x: Tensor, rows: int) -> Tensor:
    return x if len(x) == rows else torch.cat([x, x.new_zeros(rows - len(x), x.shape[1])])
