"""Copies of a network on other devices or hosts, which share the passes of a forecast."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

import numpy as np

from chronoforge.batch import Windows
from chronoforge.config.architecture import Architecture

Worker = Callable[[Architecture, Windows], np.ndarray]  # the architecture carries the routing
Job = TypeVar("Job")


class Crew:
    def __init__(self, size: int, device_type: str, hire: Callable[[Callable[[Worker], None]], None]) -> None:
        """`hire` is called at the first work, and reports each worker as it becomes ready."""
        self.size, self.device_type = size, device_type
        self.hire: Callable[[Callable[[Worker], None]], None] | None = hire
        self.idle: SimpleQueue[Worker] = SimpleQueue()

    def map(self, architecture: Architecture, jobs: Iterable[tuple[Job, Windows]]) -> Iterator[tuple[Job, np.ndarray]]:
        """In order, and with few waiting at a time."""
        if self.hire:
            self.hire(self.idle.put)
            self.hire = None

        def work(windows: Windows) -> np.ndarray:
            worker = self.idle.get()
            try:
                return worker(architecture, windows)
            finally:
                self.idle.put(worker)

        def oldest() -> tuple[Job, np.ndarray]:
            job, result = waiting.popleft()
            return job, result.result()

        waiting: deque[tuple[Job, Future[np.ndarray]]] = deque()
        threads = ThreadPoolExecutor(self.size)
        try:
            for job, windows in jobs:
                waiting.append((job, threads.submit(work, windows)))
                if len(waiting) > 2 * self.size:
                    yield oldest()
            while waiting:
                yield oldest()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
