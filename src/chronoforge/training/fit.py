"""One rank's run, from its config to the finished model."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeVar

import lightning
import numpy as np
from torch import Tensor

from chronoforge.checkpoint.folder import Notes, read_model, read_notes
from chronoforge.checkpoint.locate import checkpoints, locate_model
from chronoforge.config.schema import Config
from chronoforge.config.sources import RealSpec
from chronoforge.config.tables import TableSpec
from chronoforge.data.corpus.preparing import mention_left_out, prepare_sources
from chronoforge.data.corpus.store import Store
from chronoforge.data.opening import open_sampler
from chronoforge.data.sampler import Sampler
from chronoforge.errors import InputError, Interrupted, log, notice
from chronoforge.model.hardware import keeping_freed_memory
from chronoforge.model.network import Network
from chronoforge.training.card import model_card
from chronoforge.training.datamodule import DataModule
from chronoforge.training.module import TrainingModule
from chronoforge.training.reports import FirstRankReports, Reports
from chronoforge.training.resolve import input_records
from chronoforge.training.run_folder import METRICS, MODEL, RunFolder, Start
from chronoforge.training.saving import BASIS, BEST, WEIGHTS, Progress, Saver, moments_file, read_progress, read_tensors
from chronoforge.training.strategies import trainer_options
from chronoforge.training.supervisor import Supervisor
from chronoforge.training.teacher import pruned_teacher
from chronoforge.training.world import World

Value = TypeVar("Value")


def run_rank(config: Config, world: World) -> bool:
    """Train to the end. True on the first rank, unless the run was already finished."""
    if not world.is_first:
        log.setLevel(logging.ERROR)
    # Before the ranks join, since preparing may outlast their timeout.
    stores = prepare_sources(config)
    folder = RunFolder(config)
    with world.joined(config.train), ExitStack() as cleanup:
        cleanup.callback(folder.release)
        start = world.together(lambda: folder.begin(config, input_records(config, stores), world), first_only=True)
        if start is None:
            notice(f"{folder.path} is finished. Raise train.steps to extend it, or choose another run.dir.")
            return False
        mention_left_out(config, stores)
        if "identity" in start.architecture.modes:
            notice("the Chronos-2 format has no identity routing: other readers agree on series without a group only.")
        progress = _resumed_progress(start, world)
        sampler = open_sampler(start.config, stores, start.architecture.patch_size)
        # Only now, as preparing a table takes memory that no step needs again.
        cleanup.enter_context(keeping_freed_memory(every_size=True))
        network, basis = _network(start, sampler, world)
        saver = Saver(folder.path, network, _notes(start, stores), start.config.train, world, basis)
        reports = Reports()

        def open_reports() -> None:
            nonlocal reports
            reports = FirstRankReports(start, folder.path, progress.step)
            cleanup.callback(reports.close)

        def export() -> None:
            card = model_card(start, progress, folder.path / METRICS, world.device)
            saver.final_model(checkpoints(folder.path)[-1], folder.path / MODEL, card)

        world.together(open_reports, first_only=True)
        stop_signal = 0
        if not progress.is_done(start.config.train):
            stop_signal = _fit(start, sampler, saver, reports, progress)
        if progress.is_done(start.config.train):
            world.together(export, first_only=True)
            reports.finished(folder.path / MODEL, progress)
        # srun ends all ranks soon after one exits, so none may leave before the logs are closed.
        world.together(cleanup.close)
    if not progress.is_done(start.config.train):
        raise Interrupted(progress.step, stop_signal)
    return world.is_first


def _fit(start: Start, sampler: Sampler, saver: Saver, reports: Reports, progress: Progress) -> int:
    """Returns the signal that stopped training, or 0."""
    config, world, checkpoint = start.config, saver.world, start.checkpoint
    moments = read_tensors(checkpoint / moments_file(config.train, world)) if checkpoint else {}
    best = read_tensors(checkpoint / BEST) if checkpoint and world.is_first else {}
    module = TrainingModule(saver.network, config.train, world, progress.step, moments, saver.basis)
    data = DataModule(sampler, start.architecture, world, progress.step)
    scored = sum(np.count_nonzero(~batch.labels.isnan()) for _, batch in data.validation)
    if config.fine_tuning and not world.total(module.levels.new_tensor(scored)):
        raise InputError("No series has a history that varies and a later value to validate on. Give more data.")
    supervisor = Supervisor(config, module, data, saver, reports, progress, best)
    del moments, best
    with _quiet_lightning(), supervisor.handlers:
        trainer = lightning.Trainer(
            **trainer_options(config.train, world),
            max_epochs=1,
            accumulate_grad_batches=data.shares.accumulation,
            callbacks=[supervisor],
            use_distributed_sampler=False,
            barebones=True,
        )
        # The supervisor handles SIGTERM; Lightning's own check is a broadcast and a host read before every pass.
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
        trainer.fit(module, datamodule=data)
    return supervisor.stop_signal


def _resumed_progress(start: Start, world: World) -> Progress:
    progress = read_progress(start.checkpoint) if start.checkpoint else Progress()
    if start.checkpoint:
        notice(f"resuming from step {progress.step}.")
    if progress.planned_steps < start.config.train.steps:
        progress.stale = 0  # an extended run gets its patience back
    progress.planned_steps, progress.ranks = start.config.train.steps, world.size
    return progress


def _network(start: Start, sampler: Sampler, world: World) -> tuple[Network, Tensor | None]:
    """The network to train, and its basis if it was pruned."""
    config, basis = start.config, None
    if start.checkpoint:
        network, basis = Network(start.architecture), read_tensors(start.checkpoint / BASIS).get("basis")
    elif config.model.init:
        network, weights = Network(start.architecture), read_model(locate_model(config.model.init)).state_dict()
        network.load_state_dict({name: weights[name] for name in network.state_dict()})
    elif config.model.pruned:
        notice(f"cutting {config.train.teacher} down to size.")
        # Once for all ranks: another rank's rounding could turn the basis.
        cut = partial(pruned_teacher, sampler, start.architecture, world.device)
        network, basis = world.together(cut, first_only=True)
    else:
        network = Network.fresh(start.architecture, config.run.seed)
    if config.train.lora:
        network.add_adapters(config.train.lora.rank, config.train.lora.alpha, config.run.seed)
    if start.checkpoint:
        network.load_state_dict(read_tensors(start.checkpoint / WEIGHTS))
    return network, basis


def _notes(start: Start, stores: Sequence[Store | None]) -> Notes:
    if start.checkpoint:
        return read_notes(start.checkpoint)
    init, teacher = start.config.model.init, start.config.train.teacher
    sources = [source for model in (init, teacher) if model for source in read_notes(locate_model(model)).sources]
    sources += start.record.sources
    if init is None:
        return Notes(sources=sources)
    # How one file spells its dates, or how often it has rows, says nothing about the next.
    tables = [TableSpec(**store.description["table"]) for store in stores if store and "table" in store.description]
    roles = [table.but(freq=None, date_format=None, decimal=None) for table in tables]
    return Notes(
        init=init,
        sources=sources,
        columns=_agreed(roles),
        grouping=_agreed([source.grouping for source in start.config.data.sources if isinstance(source, RealSpec)]),
    )


def _agreed(values: list[Value]) -> Value | None:
    return values[0] if values and values.count(values[0]) == len(values) else None


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its tips are about settings that users of chronoforge cannot reach."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        yield
