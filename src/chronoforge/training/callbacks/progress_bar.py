"""The progress bar, which counts optimiser steps and shows only figures that were read back anyway."""

import math
import sys
import time
from typing import Any

import lightning
from tqdm import tqdm

from chronoforge.training.callbacks.base import RunCallback

_SHOWN = {"train/loss": "loss {:.3f}", "val/loss": "val {:.3f}", "speed/tokens_per_second": "{:,.0f} tokens/s"}
LINE_SECONDS = 30  # a log file gets a plain line this often, instead of the bar


class ShowProgress(RunCallback):
    bar: Any = None

    def on_train_start(self, *_: Any) -> None:
        step, steps = self.run.progress.step, self.run.config.train.steps
        self.bar = tqdm(initial=step, total=steps, unit="step", mininterval=0.25, smoothing=0.02, disable=None)
        self.began, self.first_step, self.next_line = time.monotonic(), step, time.monotonic() + LINE_SECONDS
        self.means: dict[str, float] = {}

    def between_steps(self, trainer: lightning.Trainer, final: bool) -> None:
        for row in self.run.rows:
            for name in _SHOWN:
                if math.isfinite(row.get(name, math.nan)):
                    self.means[name] = 0.95 * self.means.get(name, row[name]) + 0.05 * row[name]
        self.means |= self.run.scores
        shown = [text.format(self.means[name]) for name, text in _SHOWN.items() if name in self.means]
        step, steps, now = self.run.progress.step, self.run.config.train.steps, time.monotonic()
        if not self.bar.disable:
            self.bar.set_postfix_str(", ".join(shown), refresh=False)
            self.bar.update(step - self.bar.n)
        elif final or now >= self.next_line:
            self.next_line, left = (
                now + LINE_SECONDS,
                (now - self.began) * (steps - step) / max(step - self.first_step, 1),
            )
            print(f"step {step} of {steps}", *shown, f"{tqdm.format_interval(left)} left", sep=", ", file=sys.stderr)

    def close(self, *_: Any, **__: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    teardown = on_exception = close
