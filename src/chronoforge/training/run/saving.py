"""Training checkpoints: a Chronos-2 folder plus the exact state, all in safetensors and JSON."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel
from safetensors.torch import load_file, save_file
from torch import Tensor

from chronoforge.checkpoint.folder import CARD, Notes, read_notes, write_model
from chronoforge.checkpoint.locate import checkpoints, write_manifest
from chronoforge.config.schema import Config, TrainConfig
from chronoforge.files import atomically, remove, staging_path
from chronoforge.model.network import Network
from chronoforge.training.run.zero_slices import slice_files

PROGRESS, WEIGHTS, BEST = "progress.json", "weights.safetensors", "best.safetensors"
BASIS, CALLBACKS, CALLBACK_TENSORS = "basis.safetensors", "callbacks.json", "callbacks.safetensors"
MOMENTS = "optimizer.safetensors"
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
    if path.name in (BEST, BASIS, CALLBACK_TENSORS) and not path.exists():  # only some runs have these
        return {}
    return {name: tensor.clone() for name, tensor in load_file(path).items()}


def can_resume(checkpoint: Path, config: Config) -> bool:
    """Whether it has all that this run needs to go on, whatever its manifest lists."""
    progress = read_progress(checkpoint)
    needed = [WEIGHTS, *[BEST] * bool(progress.best), *[BASIS] * config.model.pruned]
    moments = [MOMENTS] if (checkpoint / MOMENTS).exists() else slice_files(progress.ranks)
    return all((checkpoint / name).exists() for name in needed + moments)


def write_checkpoint(
    run: Path, progress: Progress, network: Network, notes: Notes, tensors: Mapping[str, Weights], callbacks: Mapping
) -> None:
    """`tensors` are by file. The folder appears whole or not at all."""
    with atomically(run / "checkpoints" / f"step-{progress.step:08d}") as staged:
        write_model(staged, network.architecture, network.merged(tensors[WEIGHTS]), notes)
        for name, content in tensors.items():
            if content:
                save_file(dict(content), staged / name)
        if callbacks:
            (staged / CALLBACKS).write_text(json.dumps(callbacks))
        (staged / PROGRESS).write_text(progress.model_dump_json(indent=1))
        write_manifest(staged)


def prune_checkpoints(run: Path, keep: int) -> None:
    for old in checkpoints(run)[:-keep]:
        remove(old.rename(staging_path(old)))


def write_final(checkpoint: Path, network: Network, folder: Path, card: str) -> None:
    weights = load_file(checkpoint / (BEST if (checkpoint / BEST).exists() else WEIGHTS))
    with atomically(folder) as staged:
        write_model(staged, network.architecture, network.merged(weights), read_notes(checkpoint))
        (staged / CARD).write_text(card, encoding="utf-8")
