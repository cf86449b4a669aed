"""Scoring the held-out windows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from chronoforge.batch import Batch, Windows
from chronoforge.config.architecture import KINDS, Architecture
from chronoforge.forecast.inference import in_units
from chronoforge.forecast.quantiles import at_levels
from chronoforge.training.datamodule import DataModule
from chronoforge.training.module import TrainingModule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTTED, PLOTTED_LEVELS = 4, np.array([0.1, 0.5, 0.9])


def validate(module: TrainingModule, data: DataModule) -> tuple[dict[str, float], Callable[[], "Figure"]]:
    """Loss and P10 coverage over all ranks' windows, in all and by kind; and a way to plot a few forecasts."""
    sums = module.levels.new_zeros(3, len(KINDS))
    for parts, batch in data.validation:  # noqa: B007 (the last batch is the one to plot)
        quantiles, batch_sums = module.score(batch)
        sums += batch_sums
    losses, counts, below = module.world.total(sums).double().cpu().numpy()
    scores = {}
    for name, totals in (("val/loss", losses), ("val/below_p10", below)):
        scores[name] = float(totals.sum() / max(counts.sum(), 1))
        scores |= {f"{name}/{kind}": float(x / n) for kind, x, n in zip(KINDS, totals, counts, strict=True) if n}
    return scores, partial(_figure, parts, batch, quantiles, module.network.architecture)


def _figure(parts: Sequence[Windows], batch: Batch, quantiles: Tensor, architecture: Architecture) -> "Figure":
    from chronoforge.plots import Fan, fan_figure

    fans = []
    for part, forecast in zip(parts[:PLOTTED], in_units(quantiles, parts, batch, architecture), strict=False):
        shown = at_levels(np.sort(forecast[0]), np.array(architecture.quantiles), PLOTTED_LEVELS)
        steps = np.arange(-part.history, part.horizon)
        fans.append(Fan(part.kind, steps, part.values[part.scored][0], shown, PLOTTED_LEVELS))
    return fan_figure(fans)
