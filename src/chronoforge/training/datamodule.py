"""The LightningDataModule: each rank's share of every step's global batch, and of the held-out windows."""

import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import repeat
from typing import Any

import lightning
import torch

from chronoforge.config.loading import as_config
from chronoforge.config.schema import Config
from chronoforge.data.corpus.preparing import mention_left_out, prepare_sources
from chronoforge.data.corpus.store import Store
from chronoforge.data.opening import open_sampler
from chronoforge.data.sampler import Sampler
from chronoforge.errors import InputError
from chronoforge.training.cluster.world import World
from chronoforge.training.learning.schedule import RunLength
from chronoforge.training.learning.settings import settled, starting_architecture
from chronoforge.training.learning.shares import MicroBatch, Shares
from chronoforge.training.learning.workers import loaded


class Chronos2DataModule(lightning.LightningDataModule):
    """A step's batch depends on the seed and `trainer.global_step` alone, so there is no state to restore."""

    def __init__(self, config: Config | Mapping[str, Any]) -> None:
        super().__init__()
        self.config = as_config(config)
        self.waited = 0.0  # seconds spent waiting for batches

    @cached_property
    def stores(self) -> list[Store | None]:
        return prepare_sources(self.config)

    def prepare_data(self) -> None:
        mention_left_out(self.config, self.stores)

    def setup(self, stage: str | None = None) -> None:
        trainer, train = self.trainer, self.config.train
        self.world = World.of(trainer) if trainer else World()
        self.length = RunLength.of(train, trainer)
        network = getattr(trainer and trainer.lightning_module, "network", None)
        architecture = getattr(network, "architecture", None) or starting_architecture(self.config)
        config = settled(self.config.but(train=train.but(steps=self.length.planned)), architecture, self.world)
        self.shares = Shares(open_sampler(config, self.stores, architecture.patch_size), architecture, self.world)
        self.held_out = self.shares.held_out()
        if config.fine_tuning and not self.world.total(torch.tensor(self.held_out[0].scored_in_share)):
            raise InputError("No series has a history that varies and a later value to validate on. Give more data.")

    @property
    def sampler(self) -> Sampler:
        if not hasattr(self, "shares"):
            self.setup()
        return self.shares.sampler

    def train_dataloader(self) -> "TrainingBatches":
        return TrainingBatches(self)

    def val_dataloader(self) -> "HeldOutBatches":
        return HeldOutBatches(self.held_out)


class TrainingBatches:
    """Not a DataLoader, whose sampler Lightning would split between ranks a second time."""

    def __init__(self, data: Chronos2DataModule) -> None:
        self.data = data

    @property
    def passes(self) -> int:
        return self.data.trainer.accumulate_grad_batches if self.data.trainer else 1

    def __len__(self) -> int:
        return self.data.length.epoch * self.passes

    def __iter__(self) -> Iterator[MicroBatch]:
        data = self.data
        steps = range(data.trainer.global_step if data.trainer else 0, data.length.planned)
        workers, pinned = int(data.sampler.config.train.workers), data.world.device.type == "cuda"
        asked = time.perf_counter()
        for share in loaded(data.shares, zip(steps, repeat(self.passes)), workers, pinned):
            data.waited += time.perf_counter() - asked
            yield from share
            asked = time.perf_counter()

    # Lightning warns of a resume unless a loader has these.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class HeldOutBatches:
    """Not a list, which Lightning would take for several loaders."""

    def __init__(self, batches: list[MicroBatch]) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[MicroBatch]:
        return iter(self.batches)
