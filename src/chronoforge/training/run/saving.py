"""Training checkpoints: a Chronos-2 folder plus the exact state, all in safetensors and JSON."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from safetensors.torch import load_file, save_file
from torch import Tensor

from chronoforge.checkpoint.folder import CARD, Notes, read_notes, write_model
from chronoforge.checkpoint.locate import checkpoints, write_manifest
from chronoforge.config.schema import TrainConfig
from chronoforge.files import atomically, publish, remove, staging_path
from chronoforge.model.network import Network
from chronoforge.training.cluster.world import World

PROGRESS, WEIGHTS, BEST = "progress.json", "weights.safetensors", "best.safetensors"
BASIS, CALLBACKS, CALLBACK_TENSORS = "basis.safetensors", "callbacks.json", "callbacks.safetensors"
Weights = Mapping[str, Tensor]


class Progress(BaseModel):
    step: int = 0
    planned_steps: int = 0
    ranks: int = 1
    skipped_in_a_row: int = 0
    worse_in_a_row: int = 0  # validations far above the first
    ended: bool = False  # as a user's callback may decide early
    # Validation figures of the starting model and, when fine-tuning, of the best one.
    first: dict[str, float] = {}
    best: dict[str, float] = {}
    best_step: int = 0
    stale: int = 0  # validations since the best

    def is_done(self, train: TrainConfig) -> bool:
        return self.ended or self.step >= train.steps or self.stale >= (train.patience or math.inf)


def read_progress(checkpoint: Path) -> Progress:
    return Progress.model_validate_json((checkpoint / PROGRESS).read_bytes())


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Copied out of the file's mapping, since the checkpoint will be pruned while they are in use."""
    return {name: tensor.clone() for name, tensor in load_file(path).items()} if path.exists() else {}


def moments_file(train: TrainConfig, world: World) -> str:
    """Under DDP all ranks hold the same optimiser state, so any number of ranks can resume from it."""
    return "optimizer.safetensors" if train.strategy == "ddp" else f"optimizer-{world.rank}.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    network: Network
    notes: Notes
    weights: Weights
    best: Weights
    moments: Weights
    basis: Tensor | None
    callbacks: tuple[dict[str, Any], Weights]

    def write_shared_files(self, folder: Path) -> None:
        write_model(folder, self.network.architecture, self.network.merged(self.weights), self.notes)
        states, state_tensors = self.callbacks
        basis = {} if self.basis is None else {"basis": self.basis}
        for name, tensors in {
            WEIGHTS: self.weights,
            BEST: self.best,
            BASIS: basis,
            CALLBACK_TENSORS: state_tensors,
        }.items():
            if tensors:
                save_file(dict(tensors), folder / name)
        if states:
            (folder / CALLBACKS).write_text(json.dumps(states))
        (folder / PROGRESS).write_text(self.progress.model_dump_json(indent=1))


def write_checkpoint(checkpoint: Checkpoint, run: Path, train: TrainConfig, world: World) -> None:
    """Every rank calls this. The folder appears whole or not at all, and only then are old ones pruned."""
    target = run / "checkpoints" / f"step-{checkpoint.progress.step:08d}"
    staged = staging_path(target)

    def write() -> None:
        staged.mkdir(parents=True, exist_ok=True)
        if world.is_first or train.strategy != "ddp":
            save_file(dict(checkpoint.moments), staged / moments_file(train, world))
        if world.is_first:
            checkpoint.write_shared_files(staged)

    def finish() -> None:
        write_manifest(staged)
        publish(staged, target)
        for old in checkpoints(run)[: -train.keep_checkpoints]:
            remove(old.rename(staging_path(old)))

    try:
        world.together(write)
        world.together(finish, first_only=True)
    finally:
        if world.is_first:
            remove(staged)


def write_final(checkpoint: Path, network: Network, folder: Path, card: str) -> None:
    weights = load_file(checkpoint / (BEST if (checkpoint / BEST).exists() else WEIGHTS))
    with atomically(folder) as staged:
        write_model(staged, network.architecture, network.merged(weights), read_notes(checkpoint))
        (staged / CARD).write_text(card, encoding="utf-8")
