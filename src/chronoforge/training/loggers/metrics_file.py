"""metrics.csv. Lightning's CSVLogger would start it afresh at each restart, and give a step several rows."""

import csv
import io
from pathlib import Path
from typing import Any

from chronoforge.config.architecture import KINDS
from chronoforge.files import sync, write_text
from chronoforge.training.loggers.rows import Row, RowLogger

COLUMNS = [
    "step",
    *("train/loss", "train/lr", "train/grad_norm", "train/tokens", "train/context"),
    *("speed/tokens_per_second", "speed/mfu", "speed/data_wait"),
    *("val/loss", "val/below_p10"),
    *(f"{name}/{kind}" for name in ("train/loss", "val/loss", "val/below_p10") for kind in KINDS),
]


class MetricsFile(RowLogger):
    """Rows after the checkpoint that a run resumes from are dropped, as they will recur."""

    def __init__(self, path: Path, first_step: int) -> None:
        super().__init__()
        self.path, self.columns = path, COLUMNS
        stored = self._read() if first_step and path.exists() else []
        self._rewrite([row for row in stored if row["step"].isdigit() and int(row["step"]) <= first_step])

    def write(self, rows: list[Row], to_disk: bool) -> None:
        if new := [name for row in rows for name in row if name not in self.columns]:
            stored = self._read()
            self.columns = [*self.columns, *dict.fromkeys(new)]
            self._rewrite(stored)
        rounded = [{name: float(f"{x:.8g}") if isinstance(x, float) else x for name, x in row.items()} for row in rows]
        with self.path.open("a", newline="", encoding="utf-8") as file:
            self._writer(file).writerows(rounded)
        if to_disk:
            sync(self.path)

    def _read(self) -> list[dict[str, str]]:
        whole_lines = self.path.read_text(encoding="utf-8").rpartition("\n")[0]
        reader = csv.DictReader(io.StringIO(whole_lines))
        self.columns = list(reader.fieldnames or self.columns)
        return list(reader)

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        writer = self._writer(text := io.StringIO())
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.path, text.getvalue())

    def _writer(self, file: Any) -> csv.DictWriter:
        return csv.DictWriter(file, self.columns, extrasaction="ignore", lineterminator="\n")
