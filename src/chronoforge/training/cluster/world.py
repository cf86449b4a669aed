"""The ranks of a job, and how they agree."""

import atexit
import os
import re
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from safetensors import SafetensorError
from torch import Tensor

from chronoforge.config.schema import TrainConfig
from chronoforge.errors import InputError, RunError, notice
from chronoforge.model.gpus import require_working_gpu
from chronoforge.training.cluster.meeting import INTERFACE_REMEDY, local_places, meet, require_routes

if TYPE_CHECKING:
    import lightning

Result = TypeVar("Result")
EXIT_SECONDS = 30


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
            rank, size, local_rank = int(env["RANK"]), int(env["WORLD_SIZE"]), int(env.get("LOCAL_RANK", 0))
            return cls(rank, size, local_rank, int(env.get("LOCAL_WORLD_SIZE", local_rank + 1)), True)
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
        if not torch.cuda.is_available():
            return torch.device("cpu")
        return torch.device("cuda", self.local_rank if self.local_size <= torch.cuda.device_count() else 0)

    @contextmanager
    def joined(self, train: TrainConfig) -> Iterator["World"]:
        """Yield this rank's place as the ranks settle it between them."""
        if not self.launched:
            self._take_device()
            yield self
            return
        world = self._connect(timedelta(minutes=train.timeout_minutes))
        try:
            yield world
        except BaseException as error:
            # Under NCCL, destroying the group waits for ranks that wait for this one, and the error is never shown.
            atexit.register(_leave_without_peers)
            if _is_of_network(error):
                raise RunError(
                    f"Rank {self.rank} lost contact with another rank, which has died or stalled. "
                    f"Run the same command to resume from the last checkpoint. ({str(error).splitlines()[0]})"
                ) from None
            raise
        dist.destroy_process_group()

    def _connect(self, timeout: timedelta) -> "World":
        env = os.environ
        if dist.is_initialized():  # left by a run that failed
            dist.destroy_process_group()
        told = self.local_rank if "LOCAL_RANK" in env or "RANK" not in env else None
        # Lightning and DeepSpeed read torchrun's variables, whoever launched us.
        env.update(RANK=str(self.rank), WORLD_SIZE=str(self.size))
        first = f"{env.get('MASTER_ADDR')}:{env.get('MASTER_PORT')}"
        with self._reaching(f"Check that all {self.size} started, and can reach MASTER_ADDR and MASTER_PORT, {first}."):
            store, members = meet(self.rank, told, timeout)
        require_routes(members)
        places, local_size = local_places(members)
        world = replace(self, local_rank=places[self.rank], local_size=local_size)
        env.update(LOCAL_RANK=str(world.local_rank), GROUP_RANK=str(self.rank // local_size))
        if (gpus := len(members[self.rank].gpus)) > local_size:
            notice(f"a node has {gpus} GPUs and {local_size} rank(s), so some are idle. Start one rank for each.")
        world._take_device()
        backend = dist.get_default_backend_for_device(world.device)
        with self._reaching(INTERFACE_REMEDY):
            dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.size, timeout=timeout)
            world.gathered(None)  # NCCL connects only when it is first used
        return world

    def _take_device(self) -> None:
        if self.device.type == "cuda":
            require_working_gpu(self.device, f"There is a GPU on {socket.gethostname()}")
            torch.cuda.set_device(self.device)

    @contextmanager
    def _reaching(self, remedy: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise RunError(
                f"Rank {self.rank} cannot reach the other ranks. {remedy} ({str(error).splitlines()[0]})"
            ) from None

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
        with self._reaching(INTERFACE_REMEDY):
            group = dist.new_group(backend="gloo", timeout=timedelta(minutes=train.timeout_minutes))

        def maximum(number: int) -> int:
            numbers = np.array([number])
            dist.all_reduce(torch.from_numpy(numbers), dist.ReduceOp.MAX, group)
            return int(numbers[0])

        return maximum

    def gathered(self, value: Result) -> list[Result]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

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
        outcomes = self.gathered((result, failure))
        for _, failure in outcomes:
            if failure:
                raise failure
        return outcomes[0][0]


def _leave_without_peers() -> None:
    signal.alarm(EXIT_SECONDS)  # ends the process, should NCCL wait for them as it is unloaded
    time.sleep(0.5)  # a gloo thread that lets go of its last tensor during Python's shutdown aborts the process


def _is_of_network(error: BaseException) -> bool:
    """gloo reports a lost peer as a plain RuntimeError. It names its source file, unless another wait timed out."""
    of_gloo = type(error) is RuntimeError and re.search("gloo|pair closure", str(error), re.IGNORECASE)
    return isinstance(error, dist.DistError) or bool(of_gloo)
