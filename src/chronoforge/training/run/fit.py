"""One rank's run, from its config to the finished model."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.loggers.logger import DummyLogger

from chronoforge.checkpoint.folder import read_notes
from chronoforge.checkpoint.locate import checkpoints
from chronoforge.config.schema import Config
from chronoforge.data.corpus.preparing import prepare_sources
from chronoforge.errors import Interrupted, RunError, log, notice
from chronoforge.model.hardware import keeping_freed_memory
from chronoforge.training.callbacks.base import RunState
from chronoforge.training.callbacks.checkpoints import Checkpoints
from chronoforge.training.callbacks.divergence import StopOnDivergence
from chronoforge.training.callbacks.progress_bar import ShowProgress
from chronoforge.training.callbacks.scoring import ScoreTasks, Tasks, scores_while_training
from chronoforge.training.callbacks.steps import StepMeter, WriteLogs
from chronoforge.training.callbacks.stopping import StopOnSignal
from chronoforge.training.callbacks.validation import KeepScores, PlotForecasts
from chronoforge.training.cluster.strategies import trainer_options
from chronoforge.training.cluster.world import World
from chronoforge.training.datamodule import Chronos2DataModule
from chronoforge.training.learning.export import input_records
from chronoforge.training.learning.shares import passes_for
from chronoforge.training.loggers.metrics_file import MetricsFile
from chronoforge.training.loggers.wandb_run import WandbRun
from chronoforge.training.module import Chronos2Module
from chronoforge.training.run.agreement import require_same_inputs, shared_folder
from chronoforge.training.run.card import before_and_after, model_card
from chronoforge.training.run.folder import METRICS, MODEL, RunFolder, Start
from chronoforge.training.run.saving import BASIS, BEST, WEIGHTS, Progress, read_progress, read_tensors, write_final


def run_rank(config: Config, world: World) -> bool:
    """Train to the end. True on the first rank, unless the run was already finished."""
    if not world.is_first:
        log.setLevel(logging.ERROR)
    # Before the ranks join, since preparing may outlast their timeout.
    folder = RunFolder(config)
    stores = prepare_sources(config, begun_with=folder.digests())
    tasks = Tasks(str(config.run.score_on)) if world.is_first and scores_while_training(config.run) else None
    users_callbacks = [spec.build("train.callbacks", lightning.Callback) for spec in config.train.callbacks]
    users_loggers = [spec.build("train.loggers", Logger) for spec in config.train.loggers]
    records = input_records(config, stores)
    with world.joined(config.train) as world, ExitStack() as cleanup:
        if world.size > 1:
            cleanup.enter_context(shared_folder(folder.path, world))
        require_same_inputs(config, records, world)
        cleanup.callback(folder.release)
        start = world.together(lambda: folder.begin(config, records, world), first_only=True)
        if start is None:
            notice(f"{folder.path} is finished. Raise train.steps to extend it, or choose another run.dir.")
            return False
        # Only now, as preparing a table takes memory that no step needs again.
        cleanup.enter_context(keeping_freed_memory(every_size=True))
        run, loggers = restored(start, world), list[Logger]()
        run.data.stores, progress = stores, run.progress
        wandb = WandbRun.of(start.config, folder.path, start.record.id, disabled=not world.is_first)
        cleanup.callback(wandb.close)
        world.together(lambda: loggers.append(MetricsFile(folder.path / METRICS, progress.step)), first_only=True)
        loggers = [*(loggers or [DummyLogger()]), wandb, *users_loggers]

        stopped = None
        if not progress.is_done(start.config.train):
            try:
                with ExitStack() as handlers:
                    ours = _callbacks(run, start, folder.path, tasks, wandb, handlers, users_callbacks)
                    fit(run, [*ours, *users_callbacks], loggers)
            except Interrupted as stop:
                stopped = stop
        if not stopped:
            world.together(lambda: _finish(run, start, folder.path, wandb), first_only=True)
        # srun ends all ranks soon after one exits, so none may leave before the logs are closed.
        world.together(cleanup.close)
    if stopped:
        raise stopped
    return world.is_first


def restored(start: Start, world: World) -> RunState:
    config, checkpoint = start.config, start.checkpoint
    if "identity" in start.architecture.modes:
        notice("the Chronos-2 format has no identity routing: other readers agree on series without a group only.")
    module = Chronos2Module(config, asdict(start.architecture) if checkpoint else None)
    module.logs_steps, progress, best = False, Progress(), {}
    if checkpoint:
        module.network.load_state_dict(read_tensors(checkpoint / WEIGHTS))
        module.notes, module.basis = read_notes(checkpoint), read_tensors(checkpoint / BASIS).get("basis")
        progress, best = read_progress(checkpoint), read_tensors(checkpoint / BEST) if world.is_first else {}
        notice(f"resuming from step {progress.step}.")
    if progress.planned_steps < config.train.steps:
        progress.stale, progress.ended = 0, False  # an extended run gets its patience back
    progress.planned_steps, progress.ranks = config.train.steps, world.size
    return RunState(config, world, module, Chronos2DataModule(config), progress, best)


def _callbacks(
    run: RunState,
    start: Start,
    folder: Path,
    tasks: Tasks | None,
    wandb: WandbRun,
    handlers: ExitStack,
    users: list[lightning.Callback],
) -> list[lightning.Callback]:
    """In the order that they act between steps."""
    meter = StepMeter(run)
    return [
        KeepScores(run),
        *([ScoreTasks(run, tasks)] if scores_while_training(run.config.run) else []),
        WriteLogs(meter),
        *([PlotForecasts(run, wandb), ShowProgress(run)] if run.world.is_first else []),
        StopOnDivergence(run),
        Checkpoints(run, folder, start.checkpoint, users),
        StopOnSignal(run, handlers),
        meter,
    ]


def fit(run: RunState, callbacks: list[lightning.Callback], loggers: list[Logger]) -> None:
    try:
        with _quiet_lightning():
            _trainer(run, callbacks, loggers).fit(run.module, datamodule=run.data)
    except torch.OutOfMemoryError:
        raise RunError(
            f"{run.world.device} ran out of memory with train.device_tokens={run.config.train.device_tokens}. "
            "Lower that, or set train.activation_checkpointing=true; neither changes the result."
        ) from None


def _trainer(run: RunState, callbacks: list[lightning.Callback], loggers: list[Logger]) -> lightning.Trainer:
    train = run.config.train
    passes = passes_for(train.batch_tokens, train, run.world)
    return lightning.Trainer(
        **trainer_options(train, run.world),
        max_steps=train.steps,
        accumulate_grad_batches=passes,
        val_check_interval=int(train.validate_every) * passes,
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0 if run.progress.step else -1,
        callbacks=callbacks,
        logger=loggers,
        log_every_n_steps=1,  # of what users' callbacks log
        enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        enable_model_summary=False,
    )


def _finish(run: RunState, start: Start, folder: Path, wandb: WandbRun) -> None:
    card = model_card(start, run.progress, folder / METRICS, run.world.device)
    write_final(checkpoints(folder)[-1], run.module.network, folder / MODEL, card)
    wandb.add_model(folder / MODEL)
    if run.config.fine_tuning:
        print(before_and_after(run.progress))
    print(f"Saved the model in {folder / MODEL}", flush=True)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its tips are about settings that users of the command cannot reach."""
    with warnings.catch_warnings(), ExitStack() as levels:
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            levels.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", module="lightning")
        yield
