"""Training from Python."""

import signal
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chronoforge import signals

if TYPE_CHECKING:
    from chronoforge.config.schema import Config


def train(config: "str | Path | Config", overrides: Mapping[str, Any] | None = None) -> Path:
    """Train or resume the run that a YAML file, a built-in config or a loaded one describes, and return its folder.

    `overrides` maps dotted keys to values, as in `{"train.steps": 200}`.
    """
    try:
        # Slurm's warning can arrive during the slow imports, where it would otherwise kill the job.
        with signals.noting(signal.SIGUSR1):
            from chronoforge.config.loading import load_config
            from chronoforge.config.schema import M3_MONTHLY
            from chronoforge.training.run.sweep import as_trial

            settings = as_trial(load_config(config, overrides))

            from chronoforge.training.cluster.launch import launch

            finished_here = launch(settings)
    finally:
        signals.received.clear()
    folder = Path(settings.run.dir).expanduser()
    if finished_here and settings.run.score_on == M3_MONTHLY:
        from chronoforge.evaluation.m3 import report_m3_monthly

        report_m3_monthly(folder)
    return folder
