"""What the callbacks of a run share. Every rank sees the same summed figures, and so takes the same decisions."""

from dataclasses import dataclass, field
from typing import Any

import lightning

from chronoforge.config.schema import Config
from chronoforge.training.cluster.world import World
from chronoforge.training.datamodule import Chronos2DataModule
from chronoforge.training.learning.shares import MicroBatch
from chronoforge.training.loggers.rows import Row
from chronoforge.training.module import Chronos2Module
from chronoforge.training.run.saving import Progress, Weights


@dataclass
class RunState:
    config: Config
    world: World
    module: Chronos2Module
    data: Chronos2DataModule
    progress: Progress
    best_weights: Weights  # on the first rank, when fine-tuning
    stop_signal: int = 0
    # What has come in since the last step ended.
    rows: list[Row] = field(default_factory=list)
    scores: Row = field(default_factory=dict)

    def saves(self, final: bool) -> bool:
        return final or bool(self.stop_signal) or self.progress.step % self.config.train.checkpoint_every == 0


class RunCallback(lightning.Callback):
    def __init__(self, run: RunState) -> None:
        self.run = run

    def between_steps(self, trainer: lightning.Trainer, final: bool) -> None:
        """After an optimiser step and any validation of it."""

    def on_train_batch_start(self, trainer: lightning.Trainer, _: Any, micro: MicroBatch, index: int) -> None:
        if micro.first and index:
            self.between_steps(trainer, final=False)

    def on_train_end(self, trainer: lightning.Trainer, _: Any) -> None:
        self.between_steps(trainer, final=True)
