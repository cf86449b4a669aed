"""Muon for the matrices and AdamW for the rest, with clipping."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim.adamw import adamw

from chronoforge.training.learning.layout import Layout

BETAS, MOMENTUM = (0.9, 0.98), 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., "Muon", 2024
BAND = 128


def orthogonalised(matrices: Tensor) -> Tensor:
    """Move the singular values of each of (matrix, rows, columns) near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    a, b, c = NEWTON_SCHULZ
    in_bands = x.is_cpu and x.dtype == torch.float32 and x.shape[1] > 2 * BAND  # where arithmetic is what costs
    for _ in range(5):
        if in_bands:
            gram = _gram_in_bands(x)
            polynomial = _gram_in_bands(gram).mul_(c).add_(gram, alpha=b)
        else:
            gram = x @ x.mT
            polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, polynomial, x, beta=a)
    return x.mT if tall else x


def _gram_in_bands(x: Tensor) -> Tensor:
    """`x @ x.mT` with little over half the arithmetic: it is symmetric, so each band of rows is mirrored."""
    gram = x.new_empty(len(x), x.shape[1], x.shape[1])
    for start in range(0, x.shape[1], BAND):
        band = x[:, start : start + BAND] @ x[:, start:].mT
        gram[:, start : start + BAND, start:] = band
        gram[:, start + BAND :, start : start + BAND] = band[:, :, BAND:].mT
    return gram


def owners_of(shapes: Mapping[int, torch.Size], ranks: int) -> dict[int, int]:
    """The rank that orthogonalises each matrix: the costliest goes to the rank with the least to do."""
    costs = {index: min(shape) ** 2 * (2 * max(shape) + min(shape)) for index, shape in shapes.items()}
    loads, owners = [0] * ranks, {}
    for index in sorted(costs, key=lambda index: -costs[index]):
        owners[index] = loads.index(min(loads))
        loads[owners[index]] += costs[index]
    return owners


class _Part(NamedTuple):
    """What this rank updates of one parameter."""

    weights: Tensor
    gradient: Tensor
    state: dict[str, Tensor]


class MuonAdamW(torch.optim.Optimizer):
    """One parameter group, so that ZeRO calls `step` once, with this rank's slice of all gradients.

    Clipping and the check for non-finite gradients then work alike under every strategy. DeepSpeed's own Muon would
    not match: it scales updates otherwise, and takes the norm to clip by after orthogonalising.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        lr: float,
        weight_decay: float,
        clip: float | None,
        muon_dtype: torch.dtype | None,
        layout: Layout | None = None,
    ) -> None:
        """Muon updates the matrices, computing in `muon_dtype`. Without one, AdamW updates them too."""
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self.trained = list(parameters)  # ZeRO puts its slice in their place in the group
        self.layout = layout or Layout([parameter.shape for parameter in parameters])
        self.muon_dtype, self.clip = muon_dtype, clip or math.inf
        self.gradient_norm = torch.tensor(math.nan)  # of the latest step, which was skipped unless this is finite

    def moments(self) -> dict[str, Tensor]:
        """The whole state, on the first rank, under names that end in the parameter's position. All ranks call this."""
        moments = {}
        for index in range(len(self.trained)):
            for name, part in self._state_of(index).items():
                whole = part if name == "steps" else self.layout.collect({index: part}, {index: 0}).get(index)
                if whole is not None and self.layout.rank == 0:
                    moments[f"{name}.{index}"] = whole.cpu()
        return moments

    def resume_from(self, moments: Mapping[str, Tensor]) -> None:
        """Take this rank's part of what `moments` gave, under any layout."""
        for index in range(len(self.trained)):
            for name, part in self._state_of(index).items():
                whole = moments[f"{name}.{index}"]
                part.copy_(whole if name == "steps" else self.layout.part_of(whole, index, self.layout.rank))

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        (group,) = self.param_groups
        parts = self._parts(group["params"])
        square = torch.stack([part.gradient.flatten() @ part.gradient.flatten() for part in parts.values()]).sum()
        if self.layout.zero_stage:
            dist.all_reduce(square)
        # Clipping and skipping are arithmetic on the device, so that the host never waits for it.
        self.gradient_norm = square.sqrt()
        excess, skip = (self.gradient_norm / self.clip).clamp(min=1), (~square.isfinite()).float()
        if others := [part for part in parts.values() if "momentum" not in part.state]:
            self._adamw(others, group, excess, skip)
        if matrices := {index: part for index, part in parts.items() if "momentum" in part.state}:
            self._muon(matrices, group, excess, skip)
        return loss

    def _parts(self, parameters: list[Any]) -> dict[int, _Part]:
        weights, gradients = parameters, [parameter.grad for parameter in parameters]
        if self.layout.zero_stage:
            weights, gradients = (self.layout.parts_in(flat, self.layout.rank) for flat in (*weights, *gradients))
        states = [self._state_of(index) for index in range(len(weights))]
        return {i: _Part(weights[i], gradients[i], states[i]) for i in range(len(weights)) if gradients[i] is not None}

    def _state_of(self, index: int) -> dict[str, Tensor]:
        parameter, layout = self.trained[index], self.layout
        if not self.state[parameter]:
            names = ["momentum"] if self.muon_dtype and len(layout.shapes[index]) == 2 else ["mean", "square", "steps"]
            shape = [len(layout.span(index, layout.rank))] if layout.zero_stage else layout.shapes[index]
            self.state[parameter] = {name: parameter.new_zeros(() if name == "steps" else shape) for name in names}
        return self.state[parameter]

    def _adamw(self, parts: list[_Part], group: dict[str, Any], excess: Tensor, skip: Tensor) -> None:
        means, squares, steps = ([part.state[name] for part in parts] for name in ("mean", "square", "steps"))
        adamw(
            [part.weights for part in parts],
            [part.gradient for part in parts],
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

    def _muon(self, parts: dict[int, _Part], group: dict[str, Any], excess: Tensor, skip: Tensor) -> None:
        blend, rate = (1 - skip) * (1 - MOMENTUM), (1 - skip) * group["lr"]
        directions = {}
        for index, (_, gradient, state) in parts.items():
            state["momentum"].lerp_(gradient.div_(excess).nan_to_num_(0, 0, 0), blend)
            directions[index] = gradient.lerp_(state["momentum"], MOMENTUM).to(self.muon_dtype)  # Nesterov
        kept = 1 - rate * group["weight_decay"]
        for index, update in self._shared_orthogonalised(directions).items():
            # This size gives the update AdamW's usual RMS, so that one rate serves both.
            size, weights = rate * (-0.2 * math.sqrt(max(self.layout.shapes[index]))), parts[index].weights
            weights.mul_(kept).addcmul_(update.view_as(weights), size)

    def _shared_orthogonalised(self, parts: dict[int, Tensor]) -> dict[int, Tensor]:
        """Each matrix goes to one rank, and comes back to those that update it."""
        layout = self.layout
        owners = owners_of({index: layout.shapes[index] for index in parts}, layout.ranks)
        wholes, by_shape = layout.collect(parts, owners), defaultdict(list)
        for index in wholes:
            by_shape[layout.shapes[index]].append(index)
        for alike in by_shape.values():
            wholes.update(zip(alike, orthogonalised(torch.stack([wholes[i] for i in alike])).contiguous(), strict=True))
        return layout.hand_out(wholes, owners, like=next(iter(parts.values())))
