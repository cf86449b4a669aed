"""Failing a run that has diverged, before it saves anything more."""

import math
from functools import cached_property
from typing import Any

import lightning

from chronoforge.errors import RunError, notice
from chronoforge.training.callbacks.base import RunCallback

MAX_SKIPPED_IN_A_ROW, MAX_WORSE_IN_A_ROW = 10, 3
WORSE = 1.5  # times the starting loss: beyond what a short run's noise does


class StopOnDivergence(RunCallback):
    def on_sanity_check_end(self, *_: Any) -> None:
        self._require_finite_scores()

    def between_steps(self, trainer: lightning.Trainer, final: bool) -> None:
        run, progress = self.run, self.run.progress
        for row in run.rows:
            progress.skipped_in_a_row = 0 if math.isfinite(row["train/grad_norm"]) else progress.skipped_in_a_row + 1
            if progress.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
                raise _diverged(
                    f"the gradient was not finite in {MAX_SKIPPED_IN_A_ROW} steps in a row, up to step {row['step']}"
                )
        # Fine-tuning hands back its best model, whatever became of the last.
        if not run.scores or run.config.fine_tuning:
            return
        if final:
            self._require_finite_scores()
        # A run that an earlier release began has no scores of step 0.
        loss, start = run.scores["val/loss"], progress.first.get("val/loss", math.inf)
        worse = loss > WORSE * start and loss > WORSE * self._teachers_loss
        progress.worse_in_a_row = progress.worse_in_a_row + 1 if worse else 0
        change = f"the validation loss went from {start:.3g} to {loss:.3g} by step {progress.step}"
        if worse and (final or progress.worse_in_a_row >= MAX_WORSE_IN_A_ROW):
            raise _diverged(change)
        if final and loss > start:
            notice(f"{change}, so the model is no better than at its start. Try a lower train.lr, or more steps.")

    def _require_finite_scores(self) -> None:
        if not math.isfinite(self.run.scores["val/loss"]):
            raise _diverged(f"the validation loss at step {self.run.progress.step} is not finite")

    @cached_property
    def _teachers_loss(self) -> float:
        """A student that follows a poor teacher has not diverged."""
        if not (teacher := self.run.module.objective.teacher):
            return 0.0
        loss, steps = self.run.world.total(sum(teacher.own_loss(micro.windows) for micro in self.run.data.held_out))  # type: ignore[arg-type]
        return float(loss / steps.clamp(min=1))


def _diverged(symptom: str) -> RunError:
    return RunError(
        f"Training diverged: {symptom}. No model is saved, and the checkpoints are intact. Start another run.dir "
        "with a lower train.lr, with train.clip set, or with train.precision=fp32."
    )
