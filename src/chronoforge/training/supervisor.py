"""What happens between steps: measuring, validating, keeping the best model, saving and stopping."""

import math
import time
from contextlib import ExitStack
from typing import Any

import lightning
import torch

from chronoforge import signals
from chronoforge.config.architecture import KINDS
from chronoforge.config.schema import Config
from chronoforge.errors import RunError
from chronoforge.model.cost import peak_flops
from chronoforge.training.datamodule import DataModule
from chronoforge.training.module import TrainingModule
from chronoforge.training.reports import Reports
from chronoforge.training.saving import Progress, Saver, Weights
from chronoforge.training.strategies import whole_weights
from chronoforge.training.validation import validate

MAX_SKIPPED_IN_A_ROW = 10
FLUSH_STEPS = 10
_DIVERGED = "The checkpoints are intact. Start another run.dir with a lower train.lr or with train.precision=fp32."


class Supervisor(lightning.Callback):
    """Every rank runs this on the same summed figures, and so takes the same decisions."""

    def __init__(
        self,
        config: Config,
        module: TrainingModule,
        data: DataModule,
        saver: Saver,
        reports: Reports,
        progress: Progress,
        best: Weights,
    ) -> None:
        self.config, self.module, self.data, self.saver, self.reports = config, module, data, saver, reports
        self.progress, self.best = progress, best
        self.world, self.train = module.world, config.train
        self.peak_flops = peak_flops(self.world.device, module.network.execution.dtype)
        self.stop_signal = 0
        self.handlers = ExitStack()

    def on_train_start(self, *_: Any) -> None:
        # Only now, since Lightning has just installed a SIGTERM handler of its own.
        self.handlers.enter_context(signals.noting(*signals.STOP_SIGNALS))
        if self.config.fine_tuning and not self.progress.first:
            self.reports.starting_scores(self._validate(final=False))
        self.step_began = time.perf_counter()

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        progress, train = self.progress, self.train
        if self.module.step == progress.step:  # still accumulating
            return
        progress.step = self.module.step
        row = self._measure_step()
        self._count_skipped(row["train/grad_norm"])
        if progress.is_done(train) or progress.step % int(train.validate_every) == 0:
            row |= self._validate(final=progress.is_done(train))
        self.reports.add(row)

        trainer.should_stop = progress.is_done(train) or bool(self.stop_signal)
        # Weights that give no finite gradient must not push the good checkpoints out.
        saving = trainer.should_stop or (progress.step % train.checkpoint_every == 0 and not progress.skipped_in_a_row)
        if saving or progress.step % FLUSH_STEPS == 0:
            self.world.together(lambda: self.reports.flush(to_disk=saving))
        if saving:
            weights = whole_weights(self.module.network, train, self.world)
            self.saver.checkpoint(progress, weights, self.best, self.module.optimizer.moments)
        self.step_began = time.perf_counter()

    def _measure_step(self) -> dict[str, float]:
        module = self.module
        gradient_norm = module.optimizer.gradient_norm.item()  # the host's first wait for the device in this step
        seconds = time.perf_counter() - self.step_began
        wishes = [number in signals.received for number in signals.STOP_SIGNALS]
        own = [module.tokens, module.flops / self.peak_flops / seconds, self.data.waited / seconds, *wishes]
        self.data.waited = 0.0
        totals = self.world.total(torch.cat([module.sums.flatten().double(), module.sums.new_tensor(own)])).tolist()
        losses, counts = totals[: len(KINDS)], totals[len(KINDS) : 2 * len(KINDS)]
        tokens, utilisation, waiting, *wishes = totals[2 * len(KINDS) :]
        self.stop_signal = max(number * bool(n) for number, n in zip(signals.STOP_SIGNALS, wishes, strict=True))
        return {
            "step": self.progress.step,
            "train/loss": sum(losses) / max(sum(counts), 1),
            "train/lr": module.optimizer.rate,
            "train/grad_norm": gradient_norm,
            "train/tokens": int(tokens),
            "train/context": self.data.shares.sampler.stage(self.progress.step - 1).data.context,
            "speed/tokens_per_second": tokens / seconds,
            "speed/mfu": utilisation / self.world.size,
            "speed/data_wait": waiting / self.world.size,
            **{f"train/loss/{kind}": loss / n for kind, loss, n in zip(KINDS, losses, counts, strict=True) if n},
        }

    def _count_skipped(self, gradient_norm: float) -> None:
        self.progress.skipped_in_a_row = 0 if math.isfinite(gradient_norm) else self.progress.skipped_in_a_row + 1
        if self.progress.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            raise RunError(
                f"The gradient was not finite in {self.progress.skipped_in_a_row} steps in a row, up to step "
                f"{self.progress.step}. {_DIVERGED}"
            )

    def _validate(self, final: bool) -> dict[str, float]:
        scores, draw = validate(self.module, self.data)
        progress = self.progress
        if not math.isfinite(scores["val/loss"]) and ((final and not self.config.fine_tuning) or not progress.step):
            raise RunError(f"The validation loss at step {progress.step} is not finite. {_DIVERGED}")
        self.reports.add_figure(progress.step, draw, final)
        if self.config.fine_tuning:
            progress.first = progress.first or scores
            if not progress.best or scores["val/loss"] < progress.best["val/loss"]:
                progress.best, progress.best_step, progress.stale = scores, progress.step, 0
                self.best = whole_weights(self.module.network, self.train, self.world)
            else:
                progress.stale += 1
        return scores
