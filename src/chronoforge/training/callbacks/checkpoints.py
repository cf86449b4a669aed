"""Saving a run between steps, and putting a new Trainer where the last one stopped."""

from pathlib import Path
from typing import Any

import lightning
from safetensors.torch import load_file

from chronoforge.config.record import read_record
from chronoforge.training.callbacks.base import RunCallback, RunState
from chronoforge.training.learning.export import whole_weights
from chronoforge.training.run.callback_state import packed_states, restore_states
from chronoforge.training.run.saving import (
    BASIS,
    BEST,
    CALLBACK_TENSORS,
    MOMENTS,
    WEIGHTS,
    prune_checkpoints,
    read_progress,
    write_checkpoint,
)
from chronoforge.training.run.zero_slices import joined_slices


class Checkpoints(RunCallback):
    def __init__(self, run: RunState, folder: Path, resumed: Path | None, users: list[lightning.Callback]) -> None:
        super().__init__(run)
        self.folder, self.resumed, self.users = folder, resumed, users

    def on_fit_start(self, trainer: lightning.Trainer, _: Any) -> None:
        step, loop = self.run.progress.step, trainer.fit_loop.epoch_loop
        loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
        loop.batch_progress.total.ready = step * trainer.accumulate_grad_batches
        loop._batches_that_stepped = step + 1  # what loggers are told is the step; ours count from 1
        trainer.lr_scheduler_configs[0].scheduler.load_state_dict({"last_epoch": step})
        packed_states(self.users)  # a state that cannot be stored fails now, not at the first checkpoint
        if self.resumed:
            self._restore_optimizer(self.resumed)
            restore_states(self.users, self.resumed)

    def between_steps(self, trainer: lightning.Trainer, final: bool) -> None:
        run = self.run
        run.progress.ended = final
        # Weights that give no finite gradient must not push the good checkpoints out.
        if final or run.stop_signal or (run.saves(final) and not run.progress.skipped_in_a_row):
            self._save()

    def _save(self) -> None:
        """The first rank gathers and writes everything, so that any ranks can go on from it, under any strategy."""
        run, module = self.run, self.run.module
        assert module.optimizer
        states, state_tensors = packed_states(self.users)
        tensors = {
            WEIGHTS: whole_weights(module.network, run.world.is_first),
            MOMENTS: module.optimizer.moments(),
            BEST: run.best_weights,
            BASIS: {} if module.basis is None else {"basis": module.basis},
            CALLBACK_TENSORS: state_tensors,
        }

        def write() -> None:
            assert module.notes
            write_checkpoint(self.folder, run.progress, module.network, module.notes, tensors, states)
            prune_checkpoints(self.folder, run.config.train.keep_checkpoints)

        run.world.together(write, first_only=True)

    def _restore_optimizer(self, checkpoint: Path) -> None:
        optimizer = self.run.module.optimizer
        assert optimizer
        if not (checkpoint / MOMENTS).exists() and (stage := read_record(checkpoint.parents[1]).sliced_by_stage):
            moments = joined_slices(checkpoint, optimizer.layout.shapes, read_progress(checkpoint).ranks, stage)
        else:
            moments = load_file(checkpoint / MOMENTS)
        optimizer.resume_from(moments)
