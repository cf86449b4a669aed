"""Requests to stop. A handler only notes the signal; training acts on it between steps. Imports nothing heavy."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
received: list[int] = []


def _note(number: int, frame: FrameType | None) -> None:
    received.append(number)


@contextmanager
def noting(*numbers: int) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.signal(number, _note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
