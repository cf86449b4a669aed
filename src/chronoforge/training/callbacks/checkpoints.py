"""Saving a run between steps, and putting a new Trainer where the last one stopped."""

from pathlib import Path
from typing import Any

import lightning

from chronoforge.training.callbacks.base import RunCallback, RunState
from chronoforge.training.learning.export import whole_weights
from chronoforge.training.run.callback_state import packed_states, restore_states
from chronoforge.training.run.saving import Checkpoint, moments_file, read_tensors, write_checkpoint


class Checkpoints(RunCallback):
    def __init__(self, run: RunState, folder: Path, resumed: Path | None, users: list[lightning.Callback]) -> None:
        super().__init__(run)
        self.folder, self.resumed, self.users = folder, resumed, users

    def on_fit_start(self, trainer: lightning.Trainer, _: Any) -> None:
        run, step, loop = self.run, self.run.progress.step, trainer.fit_loop.epoch_loop
        loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
        loop.batch_progress.total.ready = step * trainer.accumulate_grad_batches
        loop._batches_that_stepped = step + 1  # what loggers are told is the step; ours count from 1
        trainer.lr_scheduler_configs[0].scheduler.load_state_dict({"last_epoch": step})
        packed_states(self.users)  # a state that cannot be stored fails now, not at the first checkpoint
        if self.resumed:
            assert run.module.optimizer
            run.module.optimizer.resume_from(read_tensors(self.resumed / moments_file(run.config.train, run.world)))
            restore_states(self.users, self.resumed)

    def between_steps(self, trainer: lightning.Trainer, final: bool) -> None:
        run, module, progress = self.run, self.run.module, self.run.progress
        progress.ended = final
        # Weights that give no finite gradient must not push the good checkpoints out.
        if final or run.stop_signal or (run.saves(final) and not progress.skipped_in_a_row):
            assert module.optimizer and module.notes
            checkpoint = Checkpoint(
                progress=progress,
                network=module.network,
                notes=module.notes,
                weights=whole_weights(module.network, run.world.is_first),
                best=run.best_weights,
                moments=module.optimizer.moments(),
                basis=module.basis,
                callbacks=packed_states(self.users),
            )
            write_checkpoint(checkpoint, self.folder, run.config.train, run.world)
