"""Building one rank's share of a global batch, pass by pass."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from chronoforge.batch import Batch, Windows, pack
from chronoforge.checkpoint.folder import read_architecture
from chronoforge.checkpoint.locate import locate_model
from chronoforge.config.architecture import Architecture
from chronoforge.config.schema import TrainConfig
from chronoforge.data.draws import Draw
from chronoforge.data.sampler import Sampler, share_out
from chronoforge.training.cluster.world import World
from chronoforge.training.learning.teacher import TeacherBatch

# A rank with nothing to do still runs a batch, as the others wait for its gradients. It scores no step.
_IDLE = Windows(np.array([[0.0, 1.0, np.nan]]), 2, np.zeros(1, int), np.zeros(1, bool), np.ones(1, bool))


@dataclass
class MicroBatch:
    """One forward pass of a step."""

    batch: Batch
    for_teacher: TeacherBatch | None
    windows: Sequence[Windows]  # what was packed; only validation keeps them
    number: int
    passes: int
    scored_in_share: int  # steps scored in all of this rank's passes
    idle: bool
    plain_loss: bool = False  # whatever `train.relative_loss` says

    @property
    def first(self) -> bool:
        return self.number == 0

    def to(self, device: torch.device, non_blocking: bool = True) -> Self:
        return self._moved(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return self._moved(Tensor.pin_memory)

    def _moved(self, move: Callable[[Tensor], Tensor]) -> Self:
        return replace(
            self, batch=self.batch.moved(move), for_teacher=self.for_teacher and self.for_teacher.moved(move)
        )


def passes_for(tokens: int, train: TrainConfig, world: World) -> int:
    return math.ceil(tokens / (world.size * int(train.device_tokens)))


class Shares(Dataset[list[MicroBatch]]):
    """Item (step, passes) is this rank's micro-batches of that step."""

    def __init__(self, sampler: Sampler, architecture: Architecture, world: World) -> None:
        self.sampler, self.architecture, self.world = sampler, architecture, world
        teacher = sampler.config.train.teacher
        self.teacher = read_architecture(locate_model(teacher)) if teacher else None

    def __getitem__(self, item: tuple[int, int]) -> list[MicroBatch]:
        step, passes = item
        share = self._share(self.sampler.plan(step), passes, training=True)
        return [replace(micro, plain_loss=self.sampler.stage(step).plain_loss) for micro in share]

    def held_out(self) -> list[MicroBatch]:
        """Every rank has as many batches."""
        draws = self.sampler.plan_validation()
        passes = passes_for(sum(draw.tokens for draw in draws), self.sampler.config.train, self.world)
        return self._share(draws, passes, training=False)

    def _share(self, draws: Sequence[Draw], passes: int, training: bool) -> list[MicroBatch]:
        mine = share_out(draws, passes * self.world.size)[self.world.rank :: self.world.size]
        built = [[self.sampler.build(draw, training) for draw in part] for part in mine]
        parts = [[windows for windows in part if windows.scored.any()] or [_IDLE] for part in built]
        batches = [pack(part, self.architecture) for part in parts]
        scored = int(sum(np.count_nonzero(~np.isnan(batch.labels.numpy())) for batch in batches))
        teacher, size = self.teacher if training else None, self.architecture.patch_size
        return [
            MicroBatch(
                batch,
                TeacherBatch.of(part, teacher, size) if teacher else None,
                () if training else part,
                number,
                passes,
                scored,
                idle=part[0] is _IDLE,
            )
            for number, (part, batch) in enumerate(zip(parts, batches, strict=True))
        ]
