"""Pretrain, fine-tune and evaluate small Chronos-2 models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from chronoforge.errors import InputError, RunError

if TYPE_CHECKING:
    from chronoforge.api import train
    from chronoforge.backtesting import backtest
    from chronoforge.config.loading import load_config
    from chronoforge.evaluation.ablation import ablate
    from chronoforge.forecast.forecaster import Forecaster
    from chronoforge.training.datamodule import Chronos2DataModule
    from chronoforge.training.module import Chronos2Module

__all__ = [
    "Chronos2DataModule",
    "Chronos2Module",
    "Forecaster",
    "InputError",
    "RunError",
    "ablate",
    "backtest",
    "load_config",
    "train",
]
_LAZY = {
    "Chronos2DataModule": "chronoforge.training.datamodule",
    "Chronos2Module": "chronoforge.training.module",
    "Forecaster": "chronoforge.forecast.forecaster",
    "ablate": "chronoforge.evaluation.ablation",
    "backtest": "chronoforge.backtesting",
    "load_config": "chronoforge.config.loading",
    "train": "chronoforge.api",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `chronoforge --help` never waits for torch.
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(name)
