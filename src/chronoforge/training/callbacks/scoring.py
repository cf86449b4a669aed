"""Scoring the model on real tasks while it trains."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning

from chronoforge.checkpoint.folder import Notes
from chronoforge.config.schema import M3_MONTHLY, RunConfig
from chronoforge.errors import InputError
from chronoforge.forecast.forecaster import Forecaster
from chronoforge.model.network import Network
from chronoforge.training.callbacks.base import RunCallback, RunState
from chronoforge.training.learning.export import whole_weights


class Tasks:
    """What `run.score_on` names, loaded once."""

    def __init__(self, name: str) -> None:
        from chronoforge.evaluation import fev_tasks, m3

        if name != M3_MONTHLY and not Path(name).expanduser().is_file():
            raise InputError(f"run.score_on: there is no file {name}. Give a fev task file, or {M3_MONTHLY}.")
        self.m3 = m3.M3Monthly() if name == M3_MONTHLY else None
        self.fev, seen = {}, Counter[str]()
        for loaded in [] if self.m3 else fev_tasks.load_tasks(Path(name).expanduser()):
            seen[label := loaded.task.task_name] += 1
            self.fev[label if seen[label] == 1 else f"{label}#{seen[label]}"] = loaded

    def scores(self, forecaster: Forecaster) -> dict[str, float]:
        if self.m3:
            return {f"score/{M3_MONTHLY}": self.m3.sql(self.m3.deciles(forecaster))}
        return {f"score/{name}": float(task.summary(forecaster, "")["test_error"]) for name, task in self.fev.items()}


def scores_while_training(run: RunConfig) -> bool:
    return bool(run.score_on and (run.score_every or run.score_on != M3_MONTHLY))


class ScoreTasks(RunCallback):
    def __init__(self, run: RunState, tasks: Tasks | None) -> None:
        """Only the first rank has the tasks."""
        super().__init__(run)
        self.tasks, self.every = tasks, run.config.run.score_every or int(run.config.train.validate_every)
        self.scored_at = run.progress.step

    def on_train_start(self, *_: Any) -> None:
        for task in self.tasks.fev.values() if self.tasks else ():
            task.mention_leak(self.run.module.notes or Notes())

    def on_validation_end(self, trainer: lightning.Trainer, _: Any) -> None:
        """Early, where it can be, so that a user's callback can monitor a score as it does `val/loss`."""
        self.between_steps(trainer, final=False)

    def between_steps(self, trainer: lightning.Trainer, final: bool) -> None:
        run, trained = self.run, self.run.module.network
        # A job that was told to stop has only moments in which to save.
        due = final or not (run.progress.step % self.every or run.stop_signal)
        if not due or run.progress.step == self.scored_at:
            return
        self.scored_at = run.progress.step
        weights = whole_weights(trained, run.world.is_first)

        def score() -> dict[str, float]:
            assert self.tasks
            network = Network(trained.architecture)
            network.load_state_dict(trained.merged(weights))
            network.freeze(run.world.device, replace(trained.execution, compiler=None))
            return self.tasks.scores(Forecaster(network, Notes()))

        scores = run.world.together(score, first_only=True)
        trainer.callback_metrics.update({name: run.module.levels.new_tensor(x) for name, x in scores.items()})
        for logger in trainer.loggers:
            logger.log_metrics(scores, run.progress.step)
