"""The network that training starts from, and how it will run."""

import os

import lightning
import torch
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy

from chronoforge.checkpoint.folder import read_model, require_exportable
from chronoforge.checkpoint.locate import locate_model
from chronoforge.config.architecture import Architecture
from chronoforge.config.schema import Config, TrainConfig
from chronoforge.errors import InputError
from chronoforge.model.acceleration import has_varlen, verified
from chronoforge.model.block import Execution
from chronoforge.model.hardware import DTYPES
from chronoforge.model.network import Network


def starting_network(config: Config, architecture: Architecture, blank: bool) -> Network:
    """The weights are left unset if `blank`, and for a student that is yet to be cut from its teacher."""
    _require_memory(config.train, architecture)
    if blank or config.model.pruned:
        network = Network(architecture)
    elif config.model.init:
        network, weights = Network(architecture), read_model(locate_model(config.model.init)).state_dict()
        network.load_state_dict({name: weights[name] for name in network.state_dict()})
    else:
        network = Network.fresh(architecture, config.run.seed)
    require_exportable(network)
    if config.train.lora:
        network.add_adapters(config.train.lora.rank, config.train.lora.alpha, config.run.seed)
    return network


def _require_memory(train: TrainConfig, architecture: Architecture) -> None:
    copies = 1 if train.lora or torch.cuda.is_available() else 4  # weights, gradients and two moments
    needed, memory = 4 * copies * architecture.matrix_entries, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        raise InputError(
            f"The model needs about {needed / 1e9:.0f} GB to train, and this machine has {memory / 1e9:.0f}. "
            "Lower model.width or model.blocks."
        )


def under_trainer(config: Config, trainer: lightning.Trainer) -> Config:
    """Refuse a Trainer that would train wrongly, and take bfloat16 from one that asks for it."""
    if type(trainer.strategy) in (DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy):
        raise InputError(
            f"Chronos2Module does not run under Lightning's {type(trainer.strategy).__name__}. Use strategy='ddp', "
            "or shard with `chronoforge train` and train.strategy=zero2."
        )
    if trainer.precision not in ("32-true", "bf16-mixed", "16-mixed"):
        raise InputError(
            f"Chronos2Module keeps float32 weights, unlike {trainer.precision}. Use precision='bf16-mixed'."
        )
    return config.but(train=config.train.but(precision="bf16")) if trainer.precision == "bf16-mixed" else config


def execution_for(train: TrainConfig, architecture: Architecture, device: torch.device) -> Execution:
    dtype, compiler = DTYPES[train.precision], "inductor" if train.compile else None
    wanted = Execution(dtype, train.activation_checkpointing, has_varlen(device, dtype), compiler)
    return verified(wanted, architecture, device, training=True)
