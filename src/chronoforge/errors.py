"""The errors and notices that users see."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from signal import Signals

log = logging.getLogger("chronoforge")


class InputError(ValueError):
    """Bad input. The message names the file, column, series or key, and the remedy."""


class RunError(RuntimeError):
    """Training could not go on. Its last good checkpoint is intact."""


class Interrupted(RunError):
    """Training saved a checkpoint and stopped because of a signal."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(step, signal_number)
        self.step, self.signal_number = step, signal_number

    def __str__(self) -> str:
        return f"Stopped by {Signals(self.signal_number).name} and saved at step {self.step}. The same command resumes."


def notice(message: str) -> None:
    log.warning("notice: %s", message)


@contextmanager
def notices_once() -> Iterator[None]:
    """For work that meets the same thing many times."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def listing(names: Sequence[object], most: int = 5) -> str:
    shown = ", ".join(repr(str(name)) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def suggestion(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    nearest = get_close_matches(name, list(choices), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
