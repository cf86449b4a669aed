"""Muon for the matrices and AdamW for the rest, with clipping."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim.adamw import adamw

BETAS, MOMENTUM = (0.9, 0.98), 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., "Muon", 2024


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
        self,
        parameters: Sequence[Tensor],
        matrices: Sequence[int],
        dtype: torch.dtype,
        weight_decay: float,
        clip: float | None,
        sharded: bool = False,
    ) -> None:
        """`matrices` are the positions of the parameters that Muon updates; it computes in `dtype`."""
        super().__init__(parameters, {"lr": 0.0})
        self.matrices, self.dtype = set(matrices), dtype
        self.weight_decay, self.clip, self.sharded = weight_decay, clip or math.inf, sharded
        self.moments: dict[str, Tensor] = {}
        self.rate = 0.0
        self.gradient_norm = torch.tensor(math.nan)  # of the latest step, which was skipped unless this is finite

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        parameters = self.param_groups[0]["params"]
        square = torch.stack([parameter.grad.flatten() @ parameter.grad.flatten() for parameter in parameters]).sum()
        if self.sharded:
            dist.all_reduce(square)
        # Clipping and skipping are arithmetic on the device, so that the host never waits for it.
        self.gradient_norm = square.sqrt()
        excess, skip = (self.gradient_norm / self.clip).clamp(min=1), (~square.isfinite()).float()
        self._adamw({index: p for index, p in enumerate(parameters) if index not in self.matrices}, excess, skip)
        self._muon({index: p for index, p in enumerate(parameters) if index in self.matrices}, excess, skip)
        return loss

    def _moment(self, name: str, like: Tensor) -> Tensor:
        stored = self.moments.get(name)
        self.moments[name] = torch.zeros_like(like) if stored is None else stored.to(like.device)
        return self.moments[name]

    def _adamw(self, parameters: dict[int, Any], excess: Tensor, skip: Tensor) -> None:
        adamw(
            list(parameters.values()),
            [parameter.grad for parameter in parameters.values()],
            [self._moment(f"mean.{index}", parameter) for index, parameter in parameters.items()],
            [self._moment(f"square.{index}", parameter) for index, parameter in parameters.items()],
            [],
            [self._moment(f"steps.{index}", parameter.new_empty(())) for index, parameter in parameters.items()],
            fused=True,
            grad_scale=excess,
            found_inf=skip,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=self.rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def _muon(self, parameters: dict[int, Any], excess: Tensor, skip: Tensor) -> None:
        by_shape = defaultdict(list)
        for index, parameter in parameters.items():
            by_shape[parameter.shape].append((parameter, self._moment(f"momentum.{index}", parameter)))
        blend, rate = (1 - skip) * (1 - MOMENTUM), (1 - skip) * self.rate
        kept = 1 - rate * self.weight_decay
        for shape, members in by_shape.items():
            directions = members[0][0].new_empty(len(members), *shape, dtype=self.dtype)
            for direction, (parameter, momentum) in zip(directions, members, strict=True):
                gradient = parameter.grad.div_(excess).nan_to_num_(0, 0, 0)
                momentum.lerp_(gradient, blend)
                direction.copy_(gradient.lerp_(momentum, MOMENTUM))  # Nesterov
            # This size gives the update AdamW's usual RMS, so that one rate serves both.
            size = rate * (-0.2 * math.sqrt(max(shape)))
            for update, (parameter, _) in zip(orthogonalised(directions), members, strict=True):
                parameter.mul_(kept).addcmul_(update, size)
