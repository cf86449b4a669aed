"""Requests to stop. A handler only notes the signal; training acts on it between steps. Imports nothing heavy."""

import atexit
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
received: list[int] = []


def _note(number: int, frame: FrameType | None) -> None:
    received.append(number)
    atexit.register(signal.signal, number, signal.SIG_IGN)  # a repeat must not break into Python's own clean-up


@contextmanager
def noting(*numbers: int) -> Iterator[None]:
    """Once a signal has come, repeats are noted until the outermost of these blocks ends."""
    if not _in_main_thread():
        yield
        return
    previous = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    for number in numbers:
        signal.signal(number, _note)
    try:
        yield
    finally:
        if not received or _note not in previous.values():
            for number, handler in previous.items():
                signal.signal(number, handler)


@contextmanager
def handled_by(handler: Callable[[int, FrameType | None], object] | int | None, number: int) -> Iterator[None]:
    if not _in_main_thread():
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


@contextmanager
def held() -> Iterator[None]:
    """Stop signals wait until the block ends. In a process that is started within it, they wait for good."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _in_main_thread() -> bool:
    """No other may set a handler."""
    return threading.current_thread() is threading.main_thread()
