"""The ranks of a job, and how they agree."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from safetensors import SafetensorError
from torch import Tensor

from chronoforge.config.schema import TrainConfig
from chronoforge.errors import InputError, RunError

if TYPE_CHECKING:
    import lightning

Result = TypeVar("Result")


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    launched: bool = False  # by srun, torchrun or our own launcher, and so part of a process group
    trainers_device: torch.device | None = None

    @classmethod
    def of(cls, trainer: "lightning.Trainer") -> Self:
        ranks = trainer.global_rank, trainer.world_size, trainer.local_rank, trainer.num_devices
        return cls(*ranks, trainers_device=trainer.strategy.root_device)

    @classmethod
    def from_environment(cls) -> "World":
        env = os.environ
        if "RANK" in env and "WORLD_SIZE" in env:
            rank, size = int(env["RANK"]), int(env["WORLD_SIZE"])
            return cls(rank, size, int(env.get("LOCAL_RANK", 0)), int(env.get("LOCAL_WORLD_SIZE", 1)), True)
        size = int(env.get("SLURM_STEP_NUM_TASKS", 1))
        if size == 1:
            return cls()
        nodes = int(env["SLURM_STEP_NUM_NODES"])
        if size % nodes:
            raise InputError(f"{size} tasks do not divide over {nodes} nodes. Use --ntasks-per-node.")
        return cls(int(env["SLURM_PROCID"]), size, int(env["SLURM_LOCALID"]), size // nodes, True)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def nodes(self) -> int:
        return self.size // self.local_size

    @property
    def device(self) -> torch.device:
        if self.trainers_device:
            return self.trainers_device
        return torch.device("cuda", self.local_rank) if torch.cuda.is_available() else torch.device("cpu")

    @contextmanager
    def joined(self, train: TrainConfig) -> Iterator[None]:
        if not self.launched:
            yield
            return
        if "MASTER_ADDR" not in os.environ or "MASTER_PORT" not in os.environ:
            raise InputError("Set MASTER_ADDR and MASTER_PORT, as the scripts of `chronoforge submit` do.")
        # Lightning and DeepSpeed read torchrun's variables, whoever launched us.
        os.environ.update(RANK=str(self.rank), WORLD_SIZE=str(self.size), LOCAL_RANK=str(self.local_rank))
        os.environ["GROUP_RANK"] = str(self.rank // self.local_size)
        if self.device.type == "cuda":
            if self.local_size > torch.cuda.device_count():
                raise InputError(f"{self.local_size} ranks a node see {torch.cuda.device_count()} GPU(s). Use fewer.")
            torch.cuda.set_device(self.device)
        backend = dist.get_default_backend_for_device(self.device)
        dist.init_process_group(backend, timeout=timedelta(minutes=train.timeout_minutes))
        try:
            yield
        except RuntimeError as error:
            # gloo reports a lost peer as a plain RuntimeError.
            if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
                raise RunError(
                    f"Rank {self.rank} lost contact with another rank, which has died or stalled. "
                    f"Run the same command to resume from the last checkpoint. ({str(error).splitlines()[0]})"
                ) from None
            raise
        finally:
            dist.destroy_process_group()

    def total(self, values: Tensor) -> Tensor:
        values = values.to(self.device)
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def total_later(self, values: Tensor) -> Callable[[], Tensor]:
        """Start a total of values on this rank's device, and return a call that waits for it."""
        work = dist.all_reduce(values, async_op=True) if self.size > 1 else None

        def result() -> Tensor:
            if work:
                work.wait()
            return values

        return cache(result)

    def host_maximum(self, train: TrainConfig) -> Callable[[int], int]:
        """A call that gives the largest of the ranks' numbers, without waiting for any device."""
        if self.size == 1:
            return int
        group = dist.new_group(backend="gloo", timeout=timedelta(minutes=train.timeout_minutes))

        def maximum(number: int) -> int:
            numbers = np.array([number])
            dist.all_reduce(torch.from_numpy(numbers), dist.ReduceOp.MAX, group)
            return int(numbers[0])

        return maximum

    def together(self, action: Callable[[], Result], first_only: bool = False) -> Result:
        """Run `action`; every rank gets the first rank's result, or the error of any rank, so none waits in vain."""
        result: Any = None
        failure = None
        try:
            result = action() if self.is_first or not first_only else None
        except (InputError, RunError) as error:
            failure = error
        except (OSError, SafetensorError) as error:
            failure = RunError(
                f"Cannot write the run folder: {error}. Its earlier checkpoints are intact: free some space or "
                "fix the permissions, and run the same command to resume."
            )
        outcomes: list[Any] = [(result, failure)] * self.size
        if self.size > 1:
            dist.all_gather_object(outcomes, (result, failure))
        for _, failure in outcomes:
            if failure:
                raise failure
        return outcomes[0][0]
