"""Sending a backtest's tables to Weights & Biases."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pandas import DataFrame

from chronoforge.config.schema import WandbConfig
from chronoforge.training.loggers.wandb_run import WandbRun


def log_tables(project: str, folder: Path, config: dict[str, Any], tables: Mapping[str, DataFrame]) -> None:
    run = WandbRun(WandbConfig(project=project), config, folder, None)
    for name, frame in tables.items():
        run.add_table(name, frame)
    run.close()
