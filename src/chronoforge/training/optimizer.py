"""Muon for the blocks' matrices and AdamW for the rest, with clipping and the learning-rate schedule."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim.adamw import adamw

from chronoforge.config.schema import TrainConfig

BETAS, MOMENTUM = (0.9, 0.98), 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., "Muon", 2024


def rate_factor(step: int, train: TrainConfig) -> float:
    """Warm-up, stable, linear decay. `step` counts from 0."""
    warmup = min(train.warmup_steps, train.steps // 10) + 1
    return min(1.0, (step + 1) / warmup, (train.steps - step) / max(train.decay_share * train.steps, 1))


def orthogonalised(matrices: Tensor) -> Tensor:
    """Move the singular values of each of (matrix, rows, columns) near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    a, b, c = NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


class Optimizer(torch.optim.Optimizer):
    """One parameter group, so that ZeRO calls `step` once, with this rank's slice of all gradients.

    Clipping and the check for non-finite gradients then work alike under every strategy. The state is kept
    by position rather than by parameter, because ZeRO swaps the parameters for flat slices.
    """

    def __init__(
        self, parameters: Sequence[Tensor], matrices: Sequence[int], train: TrainConfig, dtype: torch.dtype
    ) -> None:
        """`matrices` are the positions of the parameters that Muon updates; it computes in `dtype`."""
        super().__init__(parameters, {"lr": 0.0})
        self.matrices, self.train, self.dtype = set(matrices), train, dtype
        self.moments: dict[str, Tensor] = {}
        self.rate = 0.0
        self.gradient_norm = math.nan  # of the latest step, which was skipped unless this is finite

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        parameters = self.param_groups[0]["params"]
        gradients = [parameter.grad for parameter in parameters]
        square = torch.stack([gradient.flatten() @ gradient.flatten() for gradient in gradients]).sum()
        if self.train.strategy != "ddp":
            dist.all_reduce(square)
        self.gradient_norm = math.sqrt(square.item())
        if math.isfinite(self.gradient_norm):
            if self.train.clip and self.gradient_norm > self.train.clip:
                torch._foreach_mul_(gradients, self.train.clip / self.gradient_norm)
            self._adamw({index: p for index, p in enumerate(parameters) if index not in self.matrices})
            self._muon({index: p for index, p in enumerate(parameters) if index in self.matrices})
        return loss

    def _moment(self, name: str, like: Tensor) -> Tensor:
        stored = self.moments.get(name)
        self.moments[name] = torch.zeros_like(like) if stored is None else stored.to(like.device)
        return self.moments[name]

    def _adamw(self, parameters: dict[int, Any]) -> None:
        adamw(
            list(parameters.values()),
            [parameter.grad for parameter in parameters.values()],
            [self._moment(f"mean.{index}", parameter) for index, parameter in parameters.items()],
            [self._moment(f"square.{index}", parameter) for index, parameter in parameters.items()],
            [],
            [self._moment(f"steps.{index}", parameter.new_empty(())) for index, parameter in parameters.items()],
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=self.rate,
            weight_decay=self.train.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def _muon(self, parameters: dict[int, Any]) -> None:
        by_shape = defaultdict(list)
        for index, parameter in parameters.items():
            by_shape[parameter.shape].append((parameter, self._moment(f"momentum.{index}", parameter)))
        for shape, members in by_shape.items():
            directions = members[0][0].new_empty(len(members), *shape, dtype=self.dtype)
            for direction, (parameter, momentum) in zip(directions, members, strict=True):
                momentum.lerp_(parameter.grad, 1 - MOMENTUM)
                direction.copy_(parameter.grad.lerp(momentum, MOMENTUM))  # Nesterov
            # This size gives the update AdamW's usual RMS, so that one rate serves both.
            size = self.rate * 0.2 * math.sqrt(max(shape))
            for update, (parameter, _) in zip(orthogonalised(directions), members, strict=True):
                parameter.mul_(1 - self.rate * self.train.weight_decay).add_(update, alpha=-size)
