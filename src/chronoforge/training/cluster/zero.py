"""DeepSpeed ZeRO under Lightning, on GPUs and on CPUs."""

import logging
from typing import Any

import deepspeed
import lightning
import torch
from lightning.pytorch.plugins import DeepSpeedPrecision
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy
from torch import Tensor


class _Precision(DeepSpeedPrecision):
    def convert_input(self, data: Any) -> Any:
        return data  # the network casts its inputs itself, after scaling

    def backward(self, tensor: Tensor, model: lightning.LightningModule, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        # Lightning has divided by the accumulation count, and DeepSpeed is about to do so again.
        super().backward(tensor * model.trainer.accumulate_grad_batches, model, *args, **kwargs)


class Zero(DeepSpeedStrategy):
    def __init__(self, stage: int) -> None:
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_clipping": 0.0,  # the optimiser clips
            "zero_allow_untested_optimizer": True,
            # One sub-group, so that the optimiser sees all of this rank's gradients at once.
            "zero_optimization": {"stage": stage, "sub_group_size": 10**12}
            | dict.fromkeys(("reduce_bucket_size", "allgather_bucket_size"), 2**23),
        }
        super().__init__(config=config, precision_plugin=_Precision("32-true"), logging_level=logging.ERROR)
        self.zero_stage = stage

    def init_deepspeed(self) -> None:
        # DeepSpeed would clone the job's process group, and a clone has torch's timeout instead of the job's.
        deepspeed.utils.groups._WORLD_GROUP = torch.distributed.group.WORLD
        super().init_deepspeed()
        module: Any = self.lightning_module
        if self.zero_stage == 3:
            # The module calls the network's steps one by one, so no hook of the network's gathers its own tensor.
            deepspeed.zero.register_external_parameter(module, module.network.reg)

    def setup_environment(self) -> None:
        devices = self.parallel_devices or []
        if devices[0].type != "cpu":
            super().setup_environment()
            return
        # Lightning's class insists on CUDA, though DeepSpeed only needs devices that have an index.
        self.parallel_devices = [torch.device("cpu", index) for index in range(len(devices))]
        # This spares a minute of compiling a shared-memory all-reduce, whose results are the same.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        DDPStrategy.setup_environment(self)
