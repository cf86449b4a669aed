"""Loader workers, which last through the signals that a job is sent, and never outlast their rank."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing import connection, resource_tracker
from typing import Any

from torch.utils.data import DataLoader, Dataset

from chronoforge import signals
from chronoforge.errors import InputError, RunError

DYING_SECONDS = 2


def loaded(dataset: Dataset, keys: Iterable, workers: int, pinned: bool) -> Iterator[Any]:
    """`dataset[key]` for each key, built ahead by `workers` processes."""
    loader = partial(DataLoader, _Outcomes(dataset), batch_size=None, sampler=keys, pin_memory=pinned, collate_fn=list)
    with _started(loader, workers) as outcomes:
        for item, error in outcomes:
            if error:
                raise error
            yield item


class _Outcomes(Dataset):
    """A loader would put the worker's traceback into the message of an error that is meant for the user."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def __getitem__(self, key: Any) -> tuple[Any, InputError | None]:
        try:
            return self.dataset[key], None
        except InputError as error:
            return None, error


@contextmanager
def _started(loader: Callable[..., DataLoader], workers: int) -> Iterator[Iterator]:
    if not workers:
        yield iter(loader())
        return
    # Not a fork server, which the program's other processes share, and which the job's signals would kill.
    method = "fork" if multiprocessing.get_start_method() == "fork" else "spawn"
    if method == "spawn":
        with signals.held():  # by itself, since starting this process releases some signals
            resource_tracker.ensure_running()
    watch = partial(_watch_rank, os.getpid())
    # Slurm and Ctrl-C signal every process of a job, and the rank needs its workers until the step ends.
    with signals.held():
        outcomes: Any = iter(loader(num_workers=workers, multiprocessing_context=method, worker_init_fn=watch))
    handler = signal.getsignal(signal.SIGCHLD)  # torch's, which raises wherever the rank then is
    explained = _explaining_deaths()(handler) if callable(handler) else handler
    with signals.handled_by(explained, signal.SIGCHLD), _explaining_deaths():
        try:
            yield outcomes
        except (EOFError, OSError):
            # A dying worker's sockets close before torch can see that it is dead.
            by_sentinel = {worker.sentinel: worker.pid for worker in outcomes._workers}
            if ended := connection.wait(by_sentinel, DYING_SECONDS):
                raise _death(f"DataLoader worker (pid {by_sentinel[ended[0]]}) exited unexpectedly") from None
            raise
        finally:
            outcomes._shutdown_workers()  # a traceback would keep them alive


@contextmanager
def _explaining_deaths() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not str(error).startswith("DataLoader worker (pid"):
            raise
        raise _death(str(error).strip().rstrip(".")) from None


def _death(what: str) -> RunError:
    return RunError(
        f"{what}. If memory or /dev/shm ran out, lower train.workers. "
        "Run the same command to resume from the last checkpoint."
    )


def _watch_rank(rank: int, worker: int) -> None:
    """End this worker when its rank is gone, or is the one that sends SIGTERM."""

    def watch() -> None:
        while os.getppid() == rank:
            sent = signal.sigtimedwait([signal.SIGTERM], 0.2)
            if sent and sent.si_pid == rank:
                break
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
