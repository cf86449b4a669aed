"""What a run makes of each validation: the starting scores, the best model, and a plot."""

import time
from functools import partial
from typing import TYPE_CHECKING, Any

import lightning
import numpy as np
from torch import Tensor

from chronoforge.config.architecture import Architecture
from chronoforge.forecast.inference import in_units
from chronoforge.forecast.quantiles import at_levels
from chronoforge.training.callbacks.base import RunCallback, RunState
from chronoforge.training.learning.export import whole_weights
from chronoforge.training.learning.shares import MicroBatch
from chronoforge.training.loggers.wandb_run import WandbRun

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTTED, PLOTTED_LEVELS, PLOT_SECONDS = 4, np.array([0.1, 0.5, 0.9]), 600


class KeepScores(RunCallback):
    """Lightning's sanity check, run on all windows, is the validation of step 0."""

    def on_validation_end(self, trainer: lightning.Trainer, _: Any) -> None:
        run, progress = self.run, self.run.progress
        scores = run.scores = run.module.scores
        if trainer.sanity_checking:
            progress.first = scores
            for logger in trainer.loggers:
                logger.log_metrics(scores, 0)
        if not run.config.fine_tuning:
            return
        if not progress.best or scores["val/loss"] < progress.best["val/loss"]:
            progress.best, progress.best_step, progress.stale = scores, progress.step, 0
            run.best_weights = whole_weights(run.module.network, run.world.is_first)
        else:
            progress.stale += 1
            trainer.should_stop |= progress.is_done(run.config.train)


class PlotForecasts(RunCallback):
    def __init__(self, run: RunState, wandb: WandbRun) -> None:
        super().__init__(run)
        self.wandb, self.next_plot = wandb, 0.0

    def on_validation_batch_end(self, _: Any, __: Any, quantiles: Any, micro: MicroBatch, *___: Any) -> None:
        self.draw = partial(_figure, micro, quantiles, self.run.module.network.architecture)

    def between_steps(self, trainer: lightning.Trainer, final: bool) -> None:
        if self.run.scores and (final or time.monotonic() >= self.next_plot):
            self.next_plot = time.monotonic() + PLOT_SECONDS
            self.wandb.add_figure(self.run.progress.step, self.draw)


def _figure(micro: MicroBatch, quantiles: Tensor, architecture: Architecture) -> "Figure":
    from chronoforge.plots import Fan, fan_figure

    fans, forecasts = [], in_units(quantiles, micro.windows, micro.batch, architecture)
    for part, forecast in zip(micro.windows[:PLOTTED], forecasts, strict=False):
        shown = at_levels(np.sort(forecast[0]), np.array(architecture.quantiles), PLOTTED_LEVELS)
        steps = np.arange(-part.history, part.horizon)
        fans.append(Fan(part.kind, steps, part.values[part.scored][0], shown, PLOTTED_LEVELS))
    return fan_figure(fans)
