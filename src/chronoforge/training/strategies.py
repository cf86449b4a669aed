"""How Lightning spreads a run over its ranks."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor

from chronoforge.config.schema import TrainConfig
from chronoforge.model.network import Network
from chronoforge.training.world import World


def trainer_options(train: TrainConfig, world: World) -> dict[str, Any]:
    # An explicit environment keeps Lightning from detecting Slurm and requeueing in mid-step.
    environment = TorchElasticEnvironment() if world.launched else LightningEnvironment()
    options: dict[str, Any] = {"accelerator": world.device.type, "plugins": [environment]}
    options |= {"devices": world.local_size, "num_nodes": world.size // world.local_size}
    if train.strategy != "ddp":
        from chronoforge.training.zero import Zero

        options["strategy"] = Zero(stage=int(train.strategy[-1]))
    elif world.size > 1:
        options["strategy"] = DDPStrategy(gradient_as_bucket_view=True)
    return options


def whole_weights(network: Network, train: TrainConfig, world: World) -> dict[str, Tensor]:
    """A copy of all weights on the first rank's CPU. Every rank must call this."""
    weights = {}
    for name, parameter in network.named_parameters():
        with _gathered(parameter, train):
            if world.is_first:
                weights[name] = parameter.detach().to("cpu", copy=True)
    return weights


def _gathered(parameter: Tensor, train: TrainConfig) -> AbstractContextManager:
    if train.strategy != "zero3":
        return nullcontext()
    from deepspeed.runtime.zero.partition_parameters import GatheredParameters

    return GatheredParameters([parameter])
