"""Training checkpoints: a Chronos-2 folder plus the exact state, all in safetensors and JSON."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel
from safetensors.torch import load_file, save_file
from torch import Tensor

from chronoforge.checkpoint.folder import CARD, Notes, write_model
from chronoforge.checkpoint.locate import checkpoints, write_manifest
from chronoforge.config.schema import TrainConfig
from chronoforge.files import atomically, publish, remove, staging_path
from chronoforge.model.network import Network
from chronoforge.training.world import World

PROGRESS, WEIGHTS, BEST = "progress.json", "weights.safetensors", "best.safetensors"
BASIS = "basis.safetensors"
Weights = Mapping[str, Tensor]


class Progress(BaseModel):
    step: int = 0
    planned_steps: int = 0
    ranks: int = 1
    skipped_in_a_row: int = 0
    # Fine-tuning only: validation figures of the starting model and of the best one.
    first: dict[str, float] = {}
    best: dict[str, float] = {}
    best_step: int = 0
    stale: int = 0  # validations since the best

    def is_done(self, train: TrainConfig) -> bool:
        return self.step >= train.steps or self.stale >= (train.patience or math.inf)


def read_progress(checkpoint: Path) -> Progress:
    return Progress.model_validate_json((checkpoint / PROGRESS).read_bytes())


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Copied out of the file's mapping, since the checkpoint will be pruned while they are in use."""
    return {name: tensor.clone() for name, tensor in load_file(path).items()} if path.exists() else {}


def moments_file(train: TrainConfig, world: World) -> str:
    """Under DDP all ranks hold the same optimiser state, so any number of ranks can resume from it."""
    return "optimizer.safetensors" if train.strategy == "ddp" else f"optimizer-{world.rank}.safetensors"


@dataclass(frozen=True)
class Saver:
    run: Path
    network: Network
    notes: Notes
    train: TrainConfig
    world: World
    basis: Tensor | None  # of a pruned student, in its teacher's stream

    def checkpoint(self, progress: Progress, weights: Weights, best: Weights, moments: Weights) -> None:
        """Every rank calls this. The folder appears whole or not at all, and only then are old ones pruned."""
        target = self.run / "checkpoints" / f"step-{progress.step:08d}"
        staged, world = staging_path(target), self.world

        def write() -> None:
            staged.mkdir(parents=True, exist_ok=True)
            if world.is_first or self.train.strategy != "ddp":
                save_file(dict(moments), staged / moments_file(self.train, world))
            if world.is_first:
                self._export(staged, weights)
                save_file(dict(weights), staged / WEIGHTS)
                if best:
                    save_file(dict(best), staged / BEST)
                if self.basis is not None:
                    save_file({"basis": self.basis}, staged / BASIS)
                (staged / PROGRESS).write_text(progress.model_dump_json(indent=1))

        def finish() -> None:
            write_manifest(staged)
            publish(staged, target)
            for old in checkpoints(self.run)[: -self.train.keep_checkpoints]:
                remove(old.rename(staging_path(old)))

        try:
            world.together(write)
            world.together(finish, first_only=True)
        finally:
            if world.is_first:
                remove(staged)

    def final_model(self, checkpoint: Path, folder: Path, card: str) -> None:
        with atomically(folder) as staged:
            self._export(staged, load_file(checkpoint / (BEST if (checkpoint / BEST).exists() else WEIGHTS)))
            (staged / CARD).write_text(card, encoding="utf-8")

    def _export(self, folder: Path, weights: Weights) -> None:
        write_model(folder, self.network.architecture, self.network.merged(weights), self.notes)
