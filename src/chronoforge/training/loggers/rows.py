"""Lightning logs a step's figures in several calls; these loggers write them as one row."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from lightning.pytorch.loggers import Logger

Row = dict[str, float]


class RowLogger(Logger):
    name, version = "chronoforge", ""

    def __init__(self) -> None:
        super().__init__()
        self.pending: dict[int, Row] = defaultdict(dict)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        step = max(self.pending, default=0) if step is None else step
        self.pending[step] |= {name: value for name, value in metrics.items() if name not in ("epoch", "step")}

    def log_hyperparams(self, *_: Any, **__: Any) -> None: ...

    def flush(self, to_disk: bool) -> None:
        """Between steps, when the rows so far are complete."""
        rows: list[Row] = [{"step": step, **self.pending.pop(step)} for step in sorted(self.pending)]
        self.write(rows, to_disk)

    @abstractmethod
    def write(self, rows: list[Row], to_disk: bool) -> None: ...
