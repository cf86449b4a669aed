"""Settling what `auto` means for a run, and whether a config can continue an earlier one."""

import os
from collections.abc import Collection, Sequence
from importlib.util import find_spec
from typing import Any

import torch

from chronoforge.checkpoint.folder import WEIGHTS, read_architecture
from chronoforge.checkpoint.locate import locate_model
from chronoforge.config.architecture import Architecture
from chronoforge.config.loading import flattened, scratch_architecture, size_dimensions
from chronoforge.config.schema import Config, TrainConfig
from chronoforge.config.sources import SourceRecord
from chronoforge.data.corpus.preparing import source_records
from chronoforge.data.corpus.store import Store
from chronoforge.errors import InputError
from chronoforge.files import checksum
from chronoforge.model.hardware import choose_precision
from chronoforge.training.teacher import as_student
from chronoforge.training.tracking import choose_mode
from chronoforge.training.world import World

COMPILE_STEPS = 2000  # a shorter run would not win back the minute or so that compiling takes

# These say where and how fast a run goes, not what it learns.
FREE_KEYS = (
    "run.dir",
    "run.score_on",
    "data.cache",
    "train.devices",
    "train.nodes",
    "train.workers",
    "train.device_tokens",
    "train.activation_checkpointing",
    "train.compile",
    "train.timeout_minutes",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "wandb.",
)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def require_strategy(train: TrainConfig) -> None:
    if train.strategy != "ddp" and not find_spec("deepspeed"):
        raise InputError(f"train.strategy={train.strategy} needs DeepSpeed. Install chronoforge's `deepspeed` extra.")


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
    patches = max(architecture.output_patches, -(-config.data.horizon // architecture.patch_size))
    return architecture.but(output_patches=patches).rerouted(config.model.routing)


def input_records(config: Config, stores: Sequence[Store | None]) -> list[SourceRecord]:
    """What a run learns from: its sources, and any teacher's weights."""
    records = source_records(config, stores)
    if teacher := config.train.teacher:
        records.append(SourceRecord(source=f"teacher {teacher}", digest=checksum(locate_model(teacher) / WEIGHTS)))
    return records


def automatic_devices(config: Config) -> int:
    """Every GPU. On a CPU one rank, or several where a narrow model runs long enough to repay starting them."""
    train = config.train
    if torch.cuda.is_available():
        return torch.cuda.device_count()
    if train.strategy != "ddp" or train.steps * train.batch_tokens < 2**21 or starting_architecture(config).width > 256:
        return 1
    return max(1, min(torch.get_num_threads(), train.batch_tokens // 1024))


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
        "train.lr": float(f"{rate:.2g}"),
        "train.precision": choose_precision("auto", world.device),
        "train.device_tokens": 32_768 if on_gpu else 4096,
        "train.workers": min(12, max(1, usable_cores() // _ranks_sharing_cores(world) - 1)) if on_gpu else 0,
        "train.compile": on_gpu and train.strategy != "zero3" and train.steps >= COMPILE_STEPS,
        "train.validate_every": min(max(train.steps // 10, 10), 1000),
        "wandb.mode": choose_mode() if config.wandb.mode == "auto" else None,
    }
    settings = flattened(config.model_dump())
    return {key: value for key, value in choices.items() if settings[key] == "auto"}


def resolved(config: Config, choices: dict[str, Any], world: World) -> Config:
    for key, value in choices.items():
        section, name = key.split(".")
        config = config.but(**{section: getattr(config, section).but(**{name: value})})
    model = config.model if config.fine_tuning else config.model.but(size=config.model.size or "small")
    return config.but(
        model=model, train=config.train.but(devices=world.local_size, nodes=world.size // world.local_size)
    )


def differences(before: Config, now: Config) -> Collection[str]:
    """The changes that would alter the result. Raising `train.steps` is not one."""
    old, new = flattened(before.model_dump()), flattened(now.model_dump())
    if now.train.steps >= before.train.steps:
        old["train.steps"] = now.train.steps
    return [
        f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
        for key in dict.fromkeys([*old, *new])
        if old.get(key) != new.get(key) and not key.startswith(FREE_KEYS)
    ]


def _ranks_sharing_cores(world: World) -> int:
    return 1 if usable_cores() < (os.cpu_count() or 1) else world.local_size
