"""Callbacks and sources that tests name in configs, to act inside ranks and loader workers."""

import math
import multiprocessing
import os
import time
from dataclasses import replace
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


def named(probe, **arguments):
    return {"class_path": f"probes.{probe.__name__}", "init_args": arguments}


class Poison(lightning.Callback):
    """One step's gradient is not finite, on the last rank alone."""

    def __init__(self, step):
        self.step = step

    def on_before_backward(self, trainer, module, loss):
        if trainer.global_step + 1 == self.step and trainer.global_rank == trainer.world_size - 1:
            loss.mul_(math.nan)


class GroupsHaveTheTimeout(lightning.Callback):
    def on_train_end(self, trainer, module):
        groups = dist.distributed_c10d._world.pg_map
        seconds = {group._get_backend(module.device).options._timeout.total_seconds() for group in groups}
        assert seconds == {60 * module.config.train.timeout_minutes}


class Compiled(lightning.Callback):
    """As `train.compile`, with all the tracing but without the minute that generating code takes."""

    def on_fit_start(self, trainer, module):
        module.network.execution = replace(module.network.execution, compiler="aot_eager")

    def on_train_end(self, *_):
        assert torch._dynamo.utils.counters["aot_autograd"]["ok"]


class HostReads:
    """Notes each call that would make the host wait for a device, and in `seen` every operator."""

    OPERATORS = (
        "_local_scalar_dense",
        "nonzero",
        "masked_select",
        "unique",
        "equal",
        "lift_fresh",
        "repeat_interleave",
    )
    METHODS = ("tolist", "cpu", "numpy", "__array__")  # on a CPU, these reach no operator

    def __init__(reads):
        reads.found, reads.seen = set(), set()

        class Operators(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                reads.seen.add(name := function.__name__.split(".")[0])
                reads.found |= {waiting for waiting in reads.OPERATORS if waiting in name}
                indices = args[1] if name in ("index", "index_put", "index_put_") else ()
                if any(index is not None and index.dtype == torch.bool for index in indices):
                    reads.found.add("mask")
                return function(*args, **kwargs or {})

        class Methods(TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                texts = [value for value in (*args, *(kwargs or {}).values()) if isinstance(value, str)]
                if function.__name__ in reads.METHODS or (function.__name__ == "to" and "cpu" in texts):
                    reads.found.add(function.__name__)
                return function(*args, **kwargs or {})

        reads.modes = Operators(), Methods()

    def __enter__(self):
        for mode in self.modes:
            mode.__enter__()
        return self

    def __exit__(self, *error):
        for mode in self.modes:
            mode.__exit__(*error)


class NoReadBack(lightning.Callback):
    """From the start of step 2 to that of step 5, with all that the loop and the callbacks do in between."""

    def on_train_batch_start(self, trainer, module, micro, index):
        if micro.first and trainer.global_step == 1:
            self.reads = HostReads().__enter__()
        if micro.first and trainer.global_step == 4:
            self.reads.__exit__(None, None, None)

    def on_train_end(self, *_):
        assert {"_fused_adamw_", "threshold_backward", "baddbmm"} <= self.reads.seen
        assert not self.reads.found


class DamageData(lightning.Callback):
    def __init__(self, pattern):
        self.pattern = pattern

    def on_train_batch_end(self, *_):
        for path in Path().glob(self.pattern):
            os.truncate(path, 64)


class FailsInWorkers:
    """A source whose one worker raises, while any other is stuck."""

    def sample(self, rng, count, length, validation):
        if multiprocessing.parent_process():
            time.sleep(600 * torch.utils.data.get_worker_info().id)
            raise ZeroDivisionError("in a worker")
        return rng.normal(size=(count, 1, length))
