"""What the commands that take a config call."""

from pathlib import Path
from typing import Any

from chronoforge import api


def train(config: str, overrides: list[str]) -> None:
    from chronoforge.config.loading import parse_overrides

    api.train(config, parse_overrides(overrides))


def check(config: str, overrides: list[str]) -> None:
    from chronoforge.config.loading import load_config, parse_overrides
    from chronoforge.training.cluster.launch import CHECK, launch

    launch(load_config(config, parse_overrides(overrides)), CHECK)


def submit(config: str, overrides: list[str], dry_run: bool, **job: Any) -> None:
    from chronoforge.training.cluster import slurm
    from chronoforge.training.cluster.job import Job

    slurm.submit(config, overrides, Job(**job), dry_run)


def prepare(config: str, overrides: list[str]) -> None:
    from chronoforge.config.loading import load_config, parse_overrides
    from chronoforge.data.show import prepare_data

    prepare_data(load_config(config, parse_overrides(overrides)))


def show(config: str, overrides: list[str], plot: Path) -> None:
    from chronoforge.config.loading import load_config, parse_overrides
    from chronoforge.data.show import show_data
    from chronoforge.training.learning.settings import starting_architecture, with_context

    settings = load_config(config, parse_overrides(overrides))
    architecture = starting_architecture(settings)
    show_data(with_context(settings, architecture), architecture.patch_size, plot)
