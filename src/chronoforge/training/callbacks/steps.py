"""Measuring every step, and reading the figures back from the device at the logging interval."""

import time
from typing import Any

import lightning
import torch
from torch import Tensor

from chronoforge.model.cost import forward_flops, peak_flops
from chronoforge.training.callbacks.base import RunCallback
from chronoforge.training.learning.objective import means_by_kind
from chronoforge.training.learning.shares import MicroBatch
from chronoforge.training.loggers.rows import RowLogger


class StepMeter(RunCallback):
    """It comes after the callbacks that work between steps, so their time is not counted."""

    def on_train_start(self, *_: Any) -> None:
        self.peak_flops = peak_flops(self.run.world.device, self.run.module.network.execution.dtype)
        self.unread: list[tuple[dict[str, float], list[float], Tensor, Tensor]] = []

    def on_train_batch_start(self, trainer: lightning.Trainer, _: Any, micro: MicroBatch, index: int) -> None:
        module, train = self.run.module, self.run.config.train
        if micro.first:
            assert module.optimizer
            self.began, self.rate = time.perf_counter(), module.optimizer.param_groups[0]["lr"]
            self.tokens = self.flops = 0
            # DeepSpeed skips a step with a non-finite gradient without calling the optimiser.
            module.optimizer.gradient_norm = module.levels.new_full((), torch.nan)
            self.run.rows, self.run.scores = [], {}
        self.tokens += len(micro.batch.positions)
        self.flops += (2 if train.lora else 3) * forward_flops(module.network.architecture, micro.batch)
        if micro.for_teacher and module.objective.teacher:
            self.flops += forward_flops(module.objective.teacher.network.architecture, micro.for_teacher.batch)

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        run, module = self.run, self.run.module
        if module.totals.complete:
            assert module.optimizer
            step = run.progress.step = trainer.global_step
            waited, run.data.waited = run.data.waited, 0.0
            context = run.data.sampler.stage(step - 1).data.longest_history
            known = {"step": step, "train/lr": self.rate, "train/context": context}
            own = [self.tokens, self.flops, waited, time.perf_counter() - self.began + waited]
            self.unread.append((known, own, module.totals.sums, module.optimizer.gradient_norm))

    def on_validation_start(self, trainer: lightning.Trainer, _: Any) -> None:
        if not trainer.sanity_checking:
            self.read_back(trainer)

    def read_back(self, trainer: lightning.Trainer) -> None:
        """Give the loggers a row for each step since the last time."""
        if not self.unread:
            return
        known, own, sums, norms = zip(*self.unread, strict=True)
        self.unread, world, began = [], self.run.world, time.perf_counter()
        sums_by_step, norm_by_step = torch.stack(sums).tolist(), torch.stack(norms).tolist()
        host = torch.tensor(own, dtype=torch.float64)
        host[:, -1] += (time.perf_counter() - began) / len(own)  # the device's work that the host had run ahead of
        for row, totals, by_kind, norm in zip(
            known, world.total(host).tolist(), sums_by_step, norm_by_step, strict=True
        ):
            tokens, flops, waited, rank_seconds = totals
            row |= means_by_kind(by_kind, "train/loss") | {
                "train/grad_norm": norm,
                "train/tokens": int(tokens),
                "speed/tokens_per_second": tokens / rank_seconds * world.size,
                "speed/mfu": flops / rank_seconds / self.peak_flops,
                "speed/data_wait": waited / rank_seconds,
            }
            self.run.rows.append(row)
            for logger in trainer.loggers:
                logger.log_metrics({name: row[name] for name in row if name != "step"}, int(row["step"]))


class WriteLogs(RunCallback):
    def __init__(self, meter: StepMeter) -> None:
        super().__init__(meter.run)
        self.meter = meter

    def between_steps(self, trainer: lightning.Trainer, final: bool) -> None:
        run, saving = self.run, self.run.saves(final)

        def write() -> None:
            for logger in trainer.loggers:
                logger.flush(to_disk=saving) if isinstance(logger, RowLogger) else logger.save()

        if saving or run.rows or run.progress.step % run.config.train.log_every == 0:
            self.meter.read_back(trainer)
            run.world.together(write)
