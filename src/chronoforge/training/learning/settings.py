"""Settling what `auto` means for a run, and the shape of its model."""

import os
from collections.abc import Mapping
from typing import Any

from chronoforge.batch import patch_count
from chronoforge.checkpoint.folder import read_architecture
from chronoforge.checkpoint.locate import locate_model
from chronoforge.config.architecture import Architecture
from chronoforge.config.loading import flattened, scratch_architecture, size_dimensions
from chronoforge.config.schema import Config
from chronoforge.errors import InputError
from chronoforge.model.hardware import choose_precision
from chronoforge.training.cluster.world import World
from chronoforge.training.learning.teacher import as_student

COMPILE_STEPS = 2000  # a shorter run would not win back the minute or so that compiling takes


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def starting_architecture(config: Config) -> Architecture:
    init = config.model.init
    architecture = _inherited_architecture(config, init) if init else scratch_architecture(config)
    return as_student(architecture, config) if config.train.teacher else architecture


def _inherited_architecture(config: Config, init: str) -> Architecture:
    architecture = read_architecture(locate_model(init))
    asked = (size_dimensions(config.model.size) if config.model.size else {}) | config.model.dimensions
    for name, value in asked.items():
        if value != getattr(architecture, name):
            key = name if name in config.model.dimensions else "size"
            raise InputError(
                f"model.{key} asks for {name} {value}, but {init} has {getattr(architecture, name)}. "
                f"Remove model.{key}, or set it to null."
            )
    patches = max(architecture.output_patches, patch_count(config.data.horizon, architecture.patch_size))
    # A model forecasts with the history that it was last trained on.
    context = config.data.longest_history
    if config.data.context == "auto":
        context = min(context, architecture.context)
    return architecture.but(output_patches=patches, context=context).rerouted(config.model.routing)


def with_context(config: Config, architecture: Architecture) -> Config:
    return chosen(config, {"data.context": architecture.context})


def automatic_choices(config: Config, architecture: Architecture, world: World) -> dict[str, Any]:
    """A value for each key that is `auto`, by dotted key."""
    train, on_gpu = config.train, world.device.type == "cuda"
    # Wider models need smaller steps; a trained one far smaller still.
    narrowness = 128 / architecture.width
    rate = 3e-3 * narrowness**0.5
    if config.model.pruned:
        rate /= 6
    elif config.fine_tuning:
        rate = min(3e-4 * narrowness**2.5, 1e-3) * (10 if train.lora else 1)
    choices = {
        "data.context": architecture.context,
        "train.lr": float(f"{rate:.2g}"),
        "train.precision": choose_precision("auto", world.device),
        "train.device_tokens": 32_768 if on_gpu else 4096,
        "train.workers": min(12, max(1, usable_cores() // _ranks_sharing_cores(world) - 1)) if on_gpu else 0,
        "train.compile": on_gpu and train.strategy != "zero3" and train.steps >= COMPILE_STEPS,
        "train.validate_every": min(max(train.steps // 10, 10), 1000),
    }
    settings = flattened(config.model_dump())
    return {key: value for key, value in choices.items() if settings[key] == "auto"}


def settled(config: Config, architecture: Architecture, world: World) -> Config:
    return chosen(config, automatic_choices(config, architecture, world))


def chosen(config: Config, choices: Mapping[str, Any]) -> Config:
    for key, value in choices.items():
        section, name = key.split(".")
        config = config.but(**{section: getattr(config, section).but(**{name: value})})
    return config


def _ranks_sharing_cores(world: World) -> int:
    return 1 if usable_cores() < (os.cpu_count() or 1) else world.local_size
