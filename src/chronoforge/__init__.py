"""Pretrain, fine-tune and evaluate small Chronos-2 models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from chronoforge.errors import InputError, RunError

if TYPE_CHECKING:
    from chronoforge.api import train
    from chronoforge.evaluation.ablation import ablate
    from chronoforge.evaluation.backtest import backtest
    from chronoforge.forecast.forecaster import Forecaster

__all__ = ["Forecaster", "InputError", "RunError", "ablate", "backtest", "train"]
_LAZY = {
    "Forecaster": "chronoforge.forecast.forecaster",
    "ablate": "chronoforge.evaluation.ablation",
    "backtest": "chronoforge.evaluation.backtest",
    "train": "chronoforge.api",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `chronoforge --help` never waits for torch.
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(name)
