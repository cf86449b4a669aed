"""The LightningModule: the network, its loss over the global batch, and its optimiser."""

import math
from collections.abc import Callable, Mapping

import lightning
import numpy as np
import torch
from torch import Tensor

from chronoforge.batch import Batch
from chronoforge.config.architecture import KINDS
from chronoforge.config.schema import TrainConfig
from chronoforge.model.acceleration import has_varlen, verified
from chronoforge.model.block import Execution
from chronoforge.model.cost import forward_flops
from chronoforge.model.hardware import DTYPES
from chronoforge.model.loss import pinball
from chronoforge.model.network import Network
from chronoforge.training.datamodule import MicroBatch
from chronoforge.training.optimizer import Optimizer
from chronoforge.training.teacher import Teacher
from chronoforge.training.world import World

STREAM_WEIGHT = 5.0  # of a pruned student's distance from its teacher's stream, for each token
MIN_SPREAD = 0.1  # in standard deviations of the history; bounds the weight of a step that seems certain


class TrainingModule(lightning.LightningModule):
    def __init__(
        self,
        network: Network,
        train: TrainConfig,
        world: World,
        first_step: int,
        moments: Mapping[str, Tensor],
        basis: Tensor | None,
    ) -> None:
        super().__init__()
        self.network, self.settings, self.world, self.first_step = network, train, world, first_step
        # The network casts for itself, so weights stay in float32 and every strategy computes alike.
        dtype = DTYPES[train.precision]
        varlen, compiler = has_varlen(world.device, dtype), "inductor" if train.compile else None
        wanted = Execution(dtype, train.activation_checkpointing, varlen, compiler)
        network.execution = verified(wanted, network.architecture, world.device, training=True)
        self.teacher = Teacher(train.teacher, network, world.device, basis) if train.teacher else None
        levels = network.architecture.quantiles
        self.levels = torch.tensor(levels, device=world.device)
        self.p10_weights, self.p90_weights = (
            self.levels.new_tensor([np.interp(level, levels, row) for row in np.eye(len(levels))])
            for level in (0.1, 0.9)
        )

        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        matrices = [index for index, tensor in enumerate(trained) if train.optimizer == "muon" and tensor.ndim == 2]
        self.optimizer = Optimizer(
            trained, matrices, dtype, train.weight_decay, train.clip, sharded=train.strategy != "ddp"
        )
        self.optimizer.moments.update(moments)

        # This rank's part of the step under way.
        self.sums = torch.zeros(2, len(KINDS))  # loss and scored steps, by kind
        self.tokens = self.flops = 0
        self.scored: Callable[[], Tensor]

    @property
    def step(self) -> int:
        """Optimiser steps done in the whole run. Each restart is a new fit, so Lightning has no state to restore."""
        return self.first_step + self.trainer.global_step

    def configure_optimizers(self) -> Optimizer:
        return self.optimizer

    def training_step(self, micro: MicroBatch, index: int) -> Tensor | None:
        accumulation = self.trainer.accumulate_grad_batches
        if index % accumulation == 0:
            self.scored = self.world.total_later(self.levels.new_full((), micro.scored_in_share))
            self.sums, self.tokens, self.flops = self.levels.new_zeros(2, len(KINDS)), 0, 0
            self.optimizer.rate = float(self.settings.lr) * rate_factor(self.step, self.settings)
            self.optimizer.gradient_norm = self.levels.new_full((), math.nan)
        elif micro.idle and not self.world.launched:  # no other rank waits for this pass
            return None
        batch = micro.batch
        streams: list[Tensor] = []
        quantiles = self.network(batch, streams if self.teacher else None)
        losses = pinball(quantiles, batch.labels, self.levels)
        self.sums += _by_kind(batch, losses.detach(), ~batch.labels.isnan())
        self.tokens += len(batch.positions)
        self.flops += (2 if self.settings.lora else 3) * forward_flops(self.network.architecture, batch)
        astray: Tensor | float = 0.0
        if self.teacher and micro.lesson:
            taught, gap = self.teacher.losses(quantiles, streams, batch.labels, micro.lesson, self.levels)
            losses = losses.lerp(taught, self.settings.teacher_share)
            astray = gap * (STREAM_WEIGHT * self.settings.teacher_share * (not micro.idle) / self.settings.batch_tokens)
            self.flops += forward_flops(self.teacher.network.architecture, micro.lesson.batch)
        if self.settings.relative_loss:
            losses = losses / (((self.p90_weights - self.p10_weights) @ quantiles.detach()).abs() + MIN_SPREAD)
        # Ranks and micro-batches are averaged; undo that, to leave a sum over the global count of scored steps.
        return (losses.sum() / self.scored().clamp(min=1) + astray) * (self.world.size * accumulation)

    @torch.no_grad()
    def score(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The quantiles, and by kind: loss, scored steps, and actuals below P10."""
        batch = batch.to(self.world.device)
        quantiles = self.network(batch)
        below = batch.labels < self.p10_weights @ quantiles
        return quantiles, _by_kind(batch, pinball(quantiles, batch.labels, self.levels), ~batch.labels.isnan(), below)


def rate_factor(step: int, train: TrainConfig) -> float:
    """Warm-up, stable, linear decay. `step` counts from 0."""
    warmup = min(train.warmup_steps, train.steps // 10) + 1
    return min(1.0, (step + 1) / warmup, (train.steps - step) / max(train.decay_share * train.steps, 1))


def _by_kind(batch: Batch, *per_step: Tensor) -> Tensor:
    per_token = torch.stack([values.sum(dim=1, dtype=torch.float32) for values in per_step])
    return per_token @ (batch.kinds[:, None] == torch.arange(len(KINDS), device=per_token.device)).float()
