"""A trial of a W&B sweep, which `wandb agent` announces in the environment."""

import os
import re
from pathlib import Path

from chronoforge.config.schema import Config
from chronoforge.errors import InputError


def trial_id() -> str | None:
    """The W&B run that the sweep waits to hear from."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def as_trial(config: Config) -> Config:
    """Each trial gets a folder of its own inside `run.dir`, and logs to the sweep's project."""
    if not (trial := trial_id()):
        return config
    if not re.fullmatch(r"[\w-]+", trial):
        raise InputError(f"WANDB_RUN_ID={trial!r} cannot name a trial's folder. Leave it to `wandb agent`.")
    folder = Path(config.run.dir)
    wandb = config.wandb.but(
        project=os.environ.get("WANDB_PROJECT", config.wandb.project),
        entity=os.environ.get("WANDB_ENTITY", config.wandb.entity),
    )
    return config.but(run=config.run.but(dir=str(folder if folder.name == trial else folder / trial)), wandb=wandb)
