"""How Lightning spreads a run over its ranks."""

from typing import Any

from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy

from chronoforge.config.schema import TrainConfig
from chronoforge.training.cluster.world import World


def trainer_options(train: TrainConfig, world: World) -> dict[str, Any]:
    # An explicit environment keeps Lightning from detecting Slurm and requeueing in mid-step.
    environment = TorchElasticEnvironment() if world.launched else LightningEnvironment()
    options: dict[str, Any] = {"accelerator": world.device.type, "plugins": [environment]}
    options |= {"devices": world.local_size, "num_nodes": world.nodes}
    if train.strategy != "ddp":
        from chronoforge.training.cluster.zero import Zero

        options["strategy"] = Zero(stage=int(train.strategy[-1]))
    elif world.size > 1:
        options["strategy"] = DDPStrategy(gradient_as_bucket_view=True)
    return options
