"""Feeding each rank its share of every step's global batch."""

import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import lightning
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from chronoforge.batch import Batch, Windows, pack
from chronoforge.checkpoint.folder import read_architecture
from chronoforge.checkpoint.locate import locate_model
from chronoforge.config.architecture import Architecture
from chronoforge.data.draws import Draw
from chronoforge.data.sampler import Sampler, share_out
from chronoforge.signals import STOP_SIGNALS
from chronoforge.training.teacher import Lesson
from chronoforge.training.world import World

# A rank with nothing to do still runs a batch, as the others wait for its gradients. It scores no step.
_IDLE = Windows(np.array([[0.0, 1.0, np.nan]]), 2, np.zeros(1, int), np.zeros(1, bool), np.ones(1, bool))


@dataclass(frozen=True)
class MicroBatch:
    batch: Batch
    scored_in_share: int  # steps scored in all of this rank's micro-batches of the step
    lesson: Lesson | None
    idle: bool

    def moved(self, move: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, batch=self.batch.moved(move), lesson=self.lesson and self.lesson.moved(move))

    def pin_memory(self) -> Self:
        return self.moved(Tensor.pin_memory)


class Shares(Dataset[list[MicroBatch]]):
    """Item `step` is this rank's micro-batches of that step."""

    def __init__(self, sampler: Sampler, architecture: Architecture, world: World) -> None:
        self.sampler, self.architecture, self.world = sampler, architecture, world
        self.accumulation = self.passes(sampler.config.train.batch_tokens)
        teacher = sampler.config.train.teacher
        self.teacher = read_architecture(locate_model(teacher)) if teacher else None

    def passes(self, tokens: int) -> int:
        return math.ceil(tokens / (self.world.size * int(self.sampler.config.train.device_tokens)))

    def windows(self, draws: Sequence[Draw], passes: int, training: bool) -> list[list[Windows]]:
        mine = share_out(draws, passes * self.world.size)[self.world.rank :: self.world.size]
        built = [[self.sampler.build(draw, training) for draw in part] for part in mine]
        return [[windows for windows in part if windows.scored.any()] or [_IDLE] for part in built]

    def __getitem__(self, step: int) -> list[MicroBatch]:
        parts = self.windows(self.sampler.plan(step), self.accumulation, training=True)
        batches = [pack(part, self.architecture) for part in parts]
        scored = sum(np.count_nonzero(~np.isnan(batch.labels.numpy())) for batch in batches)
        patch_size = self.architecture.patch_size
        lessons = [Lesson.of(part, self.teacher, patch_size) if self.teacher else None for part in parts]
        return [
            MicroBatch(batch, int(scored), lesson, idle=part[0] is _IDLE)
            for part, batch, lesson in zip(parts, batches, lessons, strict=True)
        ]


class DataModule(lightning.LightningDataModule):
    def __init__(self, sampler: Sampler, architecture: Architecture, world: World, first_step: int) -> None:
        super().__init__()
        self.shares = Shares(sampler, architecture, world)
        self.steps = range(first_step, sampler.config.train.steps)
        self.waited = 0.0  # seconds since the supervisor last looked

    def train_dataloader(self) -> "_MicroBatches":
        return _MicroBatches(self)

    @cached_property
    def validation(self) -> list[tuple[list[Windows], Batch]]:
        """This rank's share of the held-out windows; every rank has as many batches."""
        draws = self.shares.sampler.plan_validation()
        parts = self.shares.windows(draws, self.shares.passes(sum(draw.tokens for draw in draws)), training=False)
        return [(part, pack(part, self.shares.architecture)) for part in parts]

    def transfer_batch_to_device(self, batch: MicroBatch, device: torch.device, dataloader_idx: int) -> MicroBatch:
        return batch.moved(lambda tensor: tensor.to(device, non_blocking=True))


class _MicroBatches:
    """One pass over the steps that remain. There is no loader state: a step's number says it all."""

    def __init__(self, data: DataModule) -> None:
        self.data = data

    def __len__(self) -> int:
        return len(self.data.steps) * self.data.shares.accumulation

    def __iter__(self) -> Iterator[MicroBatch]:
        shares = self.data.shares
        loader = DataLoader(
            shares,
            batch_size=None,
            sampler=self.data.steps,
            num_workers=int(shares.sampler.config.train.workers),
            pin_memory=shares.world.device.type == "cuda",
            worker_init_fn=_ignore_stop_signals,
            collate_fn=list,
        )
        asked = time.perf_counter()
        for share in loader:
            self.data.waited += time.perf_counter() - asked
            yield from share
            asked = time.perf_counter()


def _ignore_stop_signals(worker: int) -> None:
    """Slurm signals every process of a job, and the rank needs its workers until the step ends."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
