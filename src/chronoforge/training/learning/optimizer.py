"""Muon for the matrices and AdamW for the rest, with clipping."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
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


class MuonAdamW(torch.optim.Optimizer):
    """One parameter group, so that ZeRO calls `step` once, with this rank's slice of all gradients.

    Clipping and the check for non-finite gradients then work alike under every strategy.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        lr: float,
        weight_decay: float,
        clip: float | None,
        muon_dtype: torch.dtype | None,
        sharded: bool = False,
    ) -> None:
        """Muon updates the matrices, computing in `muon_dtype`. Without one, AdamW updates them too."""
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self.muon_dtype, self.clip, self.sharded = muon_dtype, clip or math.inf, sharded
        self.gradient_norm = torch.tensor(math.nan)  # of the latest step, which was skipped unless this is finite
        self._stored: dict[str, Tensor] = {}

    def moments(self) -> dict[str, Tensor]:
        """The state under flat names, which end in the parameter's position."""
        states = enumerate(self.state.values())
        return self._stored | {f"{name}.{index}": x for index, state in states for name, x in state.items()}

    def resume_from(self, moments: Mapping[str, Tensor]) -> None:
        """They are taken up at the next step, as only then does ZeRO show its slices."""
        self._stored = dict(moments)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        (group,) = self.param_groups
        for index, parameter in enumerate(group["params"]):
            self.state[parameter] = self.state[parameter] or self._new_state(parameter, index)
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        square = torch.stack([parameter.grad.flatten() @ parameter.grad.flatten() for parameter in parameters]).sum()
        if self.sharded:
            dist.all_reduce(square)
        # Clipping and skipping are arithmetic on the device, so that the host never waits for it.
        self.gradient_norm = square.sqrt()
        excess, skip = (self.gradient_norm / self.clip).clamp(min=1), (~square.isfinite()).float()
        self._adamw([p for p in parameters if "momentum" not in self.state[p]], group, excess, skip)
        self._muon([p for p in parameters if "momentum" in self.state[p]], group, excess, skip)
        return loss

    def _new_state(self, parameter: Tensor, index: int) -> dict[str, Tensor]:
        names = ["momentum"] if self.muon_dtype and parameter.ndim == 2 else ["mean", "square", "steps"]
        if self._stored:
            return {name: self._stored.pop(f"{name}.{index}").to(parameter.device) for name in names}
        return {name: parameter.new_zeros(() if name == "steps" else parameter.shape) for name in names}

    def _adamw(self, parameters: list[Any], group: dict[str, Any], excess: Tensor, skip: Tensor) -> None:
        means, squares, steps = ([self.state[p][name] for p in parameters] for name in ("mean", "square", "steps"))
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            means,
            squares,
            [],
            steps,
            fused=True,
            grad_scale=excess,
            found_inf=skip,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )

    def _muon(self, parameters: list[Any], group: dict[str, Any], excess: Tensor, skip: Tensor) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append((parameter, self.state[parameter]["momentum"]))
        blend, rate = (1 - skip) * (1 - MOMENTUM), (1 - skip) * group["lr"]
        kept = 1 - rate * group["weight_decay"]
        for shape, members in by_shape.items():
            directions = members[0][0].new_empty(len(members), *shape, dtype=self.muon_dtype)
            for direction, (parameter, momentum) in zip(directions, members, strict=True):
                gradient = parameter.grad.div_(excess).nan_to_num_(0, 0, 0)
                momentum.lerp_(gradient, blend)
                direction.copy_(gradient.lerp_(momentum, MOMENTUM))  # Nesterov
            # This size gives the update AdamW's usual RMS, so that one rate serves both.
            size = rate * (-0.2 * math.sqrt(max(shape)))
            for update, (parameter, _) in zip(orthogonalised(directions), members, strict=True):
                parameter.mul_(kept).addcmul_(update, size)
