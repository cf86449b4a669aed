"""Stopping all ranks at the end of a step when any of them gets a signal."""

from contextlib import ExitStack
from typing import Any

import lightning

from chronoforge import signals
from chronoforge.errors import Interrupted
from chronoforge.training.callbacks.base import RunCallback, RunState


class StopOnSignal(RunCallback):
    """It comes after `Checkpoints`, which saves when there is a stop signal."""

    def __init__(self, run: RunState, handlers: ExitStack) -> None:
        super().__init__(run)
        self.handlers = handlers

    def on_fit_start(self, trainer: lightning.Trainer, _: Any) -> None:
        # Lightning's SIGTERM handling saves nothing, and costs a broadcast and a read of the device in every pass.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
        self.largest_of_ranks = self.run.world.host_maximum(self.run.config.train)
        self.handlers.enter_context(signals.noting(*signals.STOP_SIGNALS))

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if self.run.module.totals.complete:
            self.run.stop_signal = self.largest_of_ranks(max(signals.received, default=0))

    def between_steps(self, trainer: lightning.Trainer, final: bool) -> None:
        # Not `should_stop`, on which Lightning would first validate.
        if self.run.stop_signal and not final:
            raise Interrupted(self.run.progress.step, self.run.stop_signal)
