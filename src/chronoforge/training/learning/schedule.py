"""How long a run is under a Trainer, and its learning rate at each step."""

from typing import Any, NamedTuple, Self

import lightning
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from chronoforge.config.schema import TrainConfig

_NO_EPOCH_LIMIT = (None, -1, 1000)  # a Trainer that was given no limit at all takes 1000


class RunLength(NamedTuple):
    """In optimiser steps."""

    epoch: int
    last: int  # where the Trainer stops
    planned: int  # what the rate and the data's stages follow: stopping early keeps them, and going on stretches them

    @classmethod
    def of(cls, train: TrainConfig, trainer: lightning.Trainer | None) -> Self:
        if trainer and trainer.max_steps >= 0:
            planned = max(train.steps, trainer.max_steps)
            return cls(planned, trainer.max_steps, planned)
        epochs = 1 if not trainer or trainer.max_epochs in _NO_EPOCH_LIMIT else trainer.max_epochs or 1
        return cls(train.steps, train.steps * epochs, train.steps * epochs)


def rate_factor(step: int, train: TrainConfig) -> float:
    """Warm-up, stable, linear decay. `step` counts from 0."""
    warmup = min(train.warmup_steps, train.steps // 10) + 1
    return max(0.0, min(1.0, (step + 1) / warmup, (train.steps - step) / max(train.decay_share * train.steps, 1)))


class WarmupStableDecay(LRScheduler):
    """Only the step is stored, so that a resumed run that was made longer follows its new schedule at once."""

    def __init__(self, optimizer: Optimizer, train: TrainConfig) -> None:
        self.train = train
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        return [peak * rate_factor(self.last_epoch, self.train) for peak in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.last_epoch = state["last_epoch"]
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate


def align_with_steps(fit_loop: dict[str, Any], passes: int) -> None:
    """Put a stored loop at the start of a step, had it been saved within one, or with another accumulation."""
    batches = fit_loop["epoch_loop.batch_progress"]
    steps = fit_loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"]
    if batches["current"]["ready"] != steps["current"]["completed"] * passes:
        for span in ("total", "current"):
            batches[span] = dict.fromkeys(batches[span], steps[span]["completed"] * passes)
