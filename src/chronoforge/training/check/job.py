"""One rank's part in `chronoforge check`. It follows `run_rank`, but claims nothing and leaves nothing."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lightning import Callback
from lightning.pytorch.loggers import Logger

from chronoforge.config.schema import Config
from chronoforge.config.sources import HubSpec
from chronoforge.data.corpus.finding import source_bytes
from chronoforge.data.corpus.preparing import prepare_sources
from chronoforge.data.corpus.store import Store
from chronoforge.errors import InputError, Interrupted, RunError, log
from chronoforge.files import remove
from chronoforge.training.callbacks.scoring import Tasks, scores_while_training
from chronoforge.training.check import kernels, surroundings
from chronoforge.training.check.rehearsal import rehearse
from chronoforge.training.check.report import Finding, Report, size_text
from chronoforge.training.cluster.world import World
from chronoforge.training.learning.export import input_records
from chronoforge.training.run.agreement import require_same_inputs, shared_folder
from chronoforge.training.run.folder import RunFolder, Start
from chronoforge.training.run.saving import read_progress

MOST_DOWNLOADED = 10**9  # bytes; more is not a minute's work
MOST_MINUTES = 5  # of waiting for another rank


def check_rank(config: Config, world: World) -> bool:
    if not world.is_first:
        log.setLevel(logging.ERROR)
    report, folder = Report(prints=world.is_first), RunFolder(config)
    report.add(kernels.build())
    # Before the ranks join, as in a run.
    stores: list[Store | None] = []
    unprepared = None
    try:
        stores = _prepared(config, folder)
    except InputError as error:
        unprepared = error

    impatient = config.train.but(timeout_minutes=min(config.train.timeout_minutes, MOST_MINUTES))
    with world.joined(impatient) as world, ExitStack() as cleanup:
        report.add(surroundings.devices(world), surroundings.bandwidth(world))
        with _noting_refusal(report, "data"):
            if refusals := [error for error in world.gathered(unprepared) if error]:
                raise refusals[0]
            world.together(lambda: _require_users_code(config, world))
            world.together(lambda: input_records(config, stores))
            series = sum(store.description["series"] for store in stores if store)
            report.add(Finding("ok", "data", f"{len(stores)} source(s) are ready, with {series:,} stored series"))
        start, has_data = None, not report.failures
        with _noting_refusal(report, "run folder"):
            cleanup.enter_context(shared_folder(folder.path, world))
            scratch = cleanup.enter_context(_scratch(folder.path, world))
            report.add(surroundings.locking(folder.path, scratch, world))
        with _noting_refusal(report, "run"):
            records = input_records(config, stores) if has_data else None
            require_same_inputs(config, records or [], world)
            start = world.together(lambda: folder.examine(config, records, world), first_only=True)
            report.add(Finding("ok", "run", _outlook(start)))
        report.add(world.together(lambda: surroundings.tracking(start.config if start else config), first_only=True))
        if start and not report.failures:
            try:
                for finding in rehearse(start, stores, scratch, world):
                    report.add(finding)
            except Interrupted as stop:
                raise RunError(f"The check was stopped by a signal at step {stop.step}, and kept nothing.") from None
    if report.failures:
        raise InputError(f"The job would fail. {' '.join(f'{topic}: {text}' for _, topic, text in report.failures)}")
    if world.is_first:
        print("The check passed.", flush=True)
    return False


@contextmanager
def _noting_refusal(report: Report, topic: str) -> Iterator[None]:
    """For refusals that all ranks share, so that they go on to the next topic together."""
    try:
        yield
    except (InputError, RunError) as error:
        report.add(Finding("FAIL", topic, str(error)))


def _prepared(config: Config, folder: RunFolder) -> list[Store | None]:
    stores = prepare_sources(config, fetch=False, begun_with=folder.digests())
    pairs = zip(config.data.sources, stores, strict=True)
    missing = [source for source, store in pairs if isinstance(source, HubSpec) and store and not store.is_complete]
    if (download := sum(source_bytes(source)[1] for source in missing)) > MOST_DOWNLOADED:
        raise InputError(f"{size_text(download)} is still to be downloaded. Run `chronoforge data prepare` first.")
    stores = prepare_sources(config, begun_with=folder.digests())
    for store in filter(None, stores):
        store.open()
    return stores


def _require_users_code(config: Config, world: World) -> None:
    for spec in config.train.callbacks:
        spec.build("train.callbacks", Callback)
    for spec in config.train.loggers:  # not built, as a logger may open a run elsewhere
        spec.checked_class("train.loggers", Logger)
    if world.is_first and scores_while_training(config.run):
        Tasks(str(config.run.score_on))


@contextmanager
def _scratch(folder: Path, world: World) -> Iterator[Path]:
    """Inside the run folder, whose file system is the one to try."""
    name = world.together(lambda: Path(tempfile.mkdtemp(prefix=".check-", dir=folder)).name, first_only=True)
    try:
        yield folder / name
    finally:
        if world.is_first:
            remove(folder / name)


def _outlook(start: Start | None) -> str:
    if start is None:
        return "it is finished, so the job would do nothing"
    return f"it would resume from step {read_progress(start.checkpoint).step}" if start.checkpoint else "it is new"
