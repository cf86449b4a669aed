"""metrics.csv and the progress bar."""

import csv
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from tqdm import tqdm

from chronoforge.config.architecture import KINDS
from chronoforge.files import write_text

COLUMNS = [
    "step",
    *("train/loss", "train/lr", "train/grad_norm", "train/tokens", "train/context"),
    *("speed/tokens_per_second", "speed/mfu", "speed/data_wait"),
    *("val/loss", "val/below_p10"),
    *(f"{name}/{kind}" for name in ("train/loss", "val/loss", "val/below_p10") for kind in KINDS),
]


class MetricsFile:
    """One row for each step. Rows after the checkpoint that a run resumes from are dropped, as they will recur."""

    def __init__(self, path: Path, first_step: int) -> None:
        self.path = path
        lines = path.read_text().splitlines(keepends=True) if first_step and path.exists() else []
        header = lines[0] if lines else ",".join(COLUMNS) + "\n"
        steps = [line.partition(",")[0] if line.endswith("\n") else "" for line in lines]
        kept = [line for line, step in zip(lines, steps, strict=True) if step.isdigit() and int(step) <= first_step]
        write_text(path, header + "".join(kept))
        self.columns = header.strip().split(",")
        self.pending: list[Mapping[str, float]] = []

    def add(self, row: Mapping[str, float]) -> None:
        self.pending.append(
            {name: value if isinstance(value, int) else float(f"{value:.8g}") for name, value in row.items()}
        )

    def flush(self, to_disk: bool = False) -> None:
        with self.path.open("a", newline="") as file:
            csv.DictWriter(file, self.columns, extrasaction="ignore", lineterminator="\n").writerows(self.pending)
            self.pending.clear()
            if to_disk:
                file.flush()
                os.fsync(file.fileno())


class ProgressBar:
    def __init__(self, first_step: int, steps: int) -> None:
        interval = 0.25 if sys.stderr.isatty() else 30  # a log file gets a line now and then
        self.bar = tqdm(
            initial=first_step, total=steps, unit="step", mininterval=interval, maxinterval=60, smoothing=0.02
        )
        self.means: dict[str, float] = {}

    def add(self, row: Mapping[str, float]) -> None:
        for name in ("train/loss", "speed/tokens_per_second"):
            if name in row and row[name] == row[name]:
                self.means[name] = 0.95 * self.means.get(name, row[name]) + 0.05 * row[name]
        if "val/loss" in row:
            self.means["val/loss"] = row["val/loss"]
        formats = {"train/loss": "loss {:.3f}", "val/loss": "val {:.3f}", "speed/tokens_per_second": "{:,.0f} tokens/s"}
        shown = [text.format(self.means[name]) for name, text in formats.items() if name in self.means]
        self.bar.set_postfix_str(", ".join(shown), refresh=False)
        self.bar.update(row["step"] - self.bar.n)

    def close(self) -> None:
        self.bar.close()
