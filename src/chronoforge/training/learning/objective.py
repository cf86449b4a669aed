"""From each forecast step's loss to what is minimised, and to what is reported."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from chronoforge.batch import Batch
from chronoforge.config.architecture import KINDS, Architecture
from chronoforge.config.schema import TrainConfig
from chronoforge.training.cluster.world import World
from chronoforge.training.learning.shares import MicroBatch
from chronoforge.training.learning.teacher import Teacher

STREAM_WEIGHT = 5.0  # of a pruned student's distance from its teacher's stream, for each token
MIN_SPREAD = 0.1  # in standard deviations of the history; bounds the weight of a step that seems certain


class Objective:
    def __init__(self, train: TrainConfig, architecture: Architecture, world: World) -> None:
        self.train, self.world = train, world
        self.teacher: Teacher | None = None
        levels = architecture.quantiles
        # Weights on the model's quantiles.
        self.p10, self.p90 = (
            torch.tensor([np.interp(level, levels, row) for row in np.eye(len(levels))]).to(world.device, torch.float32)
            for level in (0.1, 0.9)
        )

    def of_pass(
        self, micro: MicroBatch, quantiles: Tensor, losses: Tensor, streams: Sequence[Tensor], scored_steps: Tensor
    ) -> Tensor:
        """One pass's part of the mean over the global batch."""
        train = self.train
        stream_loss: Tensor | float = 0.0
        if self.teacher and micro.for_teacher:
            taught, gap = self.teacher.losses(quantiles, streams, micro.batch.labels, micro.for_teacher)
            losses = losses.lerp(taught, train.teacher_share)
            stream_loss = gap * (STREAM_WEIGHT * train.teacher_share * (not micro.idle) / train.batch_tokens)
        if train.relative_loss and not micro.plain_loss:
            losses = losses / (((self.p90 - self.p10) @ quantiles.detach()).abs() + MIN_SPREAD)
        # Lightning averages over ranks and passes; undo that, to leave a sum.
        return (losses.sum() / scored_steps.clamp(min=1) + stream_loss) * (self.world.size * micro.passes)


class StepTotals:
    """Scored steps and their loss in one optimiser step, by kind. They stay on the device."""

    def __init__(self, world: World, first: MicroBatch) -> None:
        self.world, self.complete = world, False
        self.sums = torch.zeros(2, len(KINDS), device=world.device)
        self.scored_steps = world.total_later(self.sums.new_full((), first.scored_in_share))

    def add(self, micro: MicroBatch, losses: Tensor) -> None:
        self.sums += sums_by_kind(micro.batch, losses.detach())
        self.complete = micro.number == micro.passes - 1

    def over_ranks(self) -> Tensor:
        """Once, when complete. Gives the mean loss."""
        counts, losses = self.sums = self.world.total(self.sums)
        return losses.sum() / counts.sum().clamp(min=1)


def sums_by_kind(batch: Batch, *per_step: Tensor) -> Tensor:
    """The count of scored steps, then each of `per_step` summed: (1 + figure, kind)."""
    per_token = torch.stack([values.sum(dim=1, dtype=torch.float32) for values in (~batch.labels.isnan(), *per_step)])
    return per_token @ (batch.kinds[:, None] == torch.arange(len(KINDS), device=per_token.device)).float()


def means_by_kind(sums: Sequence[Sequence[float]], *names: str) -> dict[str, float]:
    """Each named figure of `sums_by_kind` for a scored step, in all and by kind."""
    counts, means = sums[0], {}
    for name, totals in zip(names, sums[1:], strict=True):
        means[name] = sum(totals) / max(sum(counts), 1)
        means |= {f"{name}/{kind}": total / n for kind, total, n in zip(KINDS, totals, counts, strict=True) if n}
    return means
