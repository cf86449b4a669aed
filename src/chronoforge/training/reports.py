"""Where a run's figures go. This base class drops them, as every rank but the first does."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from chronoforge.config.architecture import KINDS
from chronoforge.training.metrics import MetricsFile, ProgressBar
from chronoforge.training.run_folder import METRICS, Start
from chronoforge.training.saving import Progress
from chronoforge.training.tracking import Tracker

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_SECONDS = 600


class Reports:
    def starting_scores(self, scores: Mapping[str, float]) -> None: ...

    def add(self, row: Mapping[str, float]) -> None: ...

    def add_figure(self, step: int, draw: Callable[[], "Figure"], final: bool) -> None: ...

    def flush(self, to_disk: bool) -> None: ...

    def finished(self, model: Path, progress: Progress) -> None: ...

    def close(self) -> None: ...


class FirstRankReports(Reports):
    def __init__(self, start: Start, folder: Path, step: int) -> None:
        self.file = MetricsFile(folder / METRICS, step)
        self.tracker = Tracker(start.config.wandb, start.config.model_dump(mode="json"), folder, start.record.id)
        self.bar = ProgressBar(step, start.config.train.steps)
        self.next_plot = 0.0

    def starting_scores(self, scores: Mapping[str, float]) -> None:
        self.tracker.add({"step": 0, **scores})

    def add(self, row: Mapping[str, float]) -> None:
        for report in (self.file, self.tracker, self.bar):
            report.add(row)

    def add_figure(self, step: int, draw: Callable[[], "Figure"], final: bool) -> None:
        if final or time.monotonic() >= self.next_plot:
            self.next_plot = time.monotonic() + PLOT_SECONDS
            self.tracker.add_figure(step, draw)

    def flush(self, to_disk: bool) -> None:
        self.file.flush(to_disk)

    def finished(self, model: Path, progress: Progress) -> None:
        self.bar.close()
        self.tracker.add_model(model)
        if progress.first:
            print(_before_and_after(progress))
        print(f"Saved the model in {model}", flush=True)

    def close(self) -> None:
        self.bar.close()
        self.tracker.close()


def _before_and_after(progress: Progress) -> str:
    first, best = progress.first, progress.best
    lines = [f"{'Held-out end of each series':<30}{'before':>9}{'after':>9}{'change':>9}"]
    kinds = [kind for kind in KINDS if f"val/loss/{kind}" in first]
    for label, name in [("loss", "val/loss"), *((f"  {kind}", f"val/loss/{kind}") for kind in kinds if len(kinds) > 1)]:
        change = best[name] / first[name] - 1 if first[name] else 0
        lines.append(f"{label:<30}{first[name]:9.4f}{best[name]:9.4f}{change:+9.1%}")
    lines.append(f"{'actuals below P10':<30}{first['val/below_p10']:9.1%}{best['val/below_p10']:9.1%}")
    if progress.best_step:
        return "\n".join([*lines, f"The best model came at step {progress.best_step} of {progress.step}."])
    return "\n".join([*lines, f"None of {progress.step} steps beat the starting model, so that is the one saved."])
