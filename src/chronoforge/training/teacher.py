"""Distillation: a frozen model whose quantiles the student learns, and whose weights it can start from."""

import numpy as np
import torch
from torch import Tensor

from chronoforge.batch import Batch, label_limit, pack
from chronoforge.checkpoint.folder import read_architecture, read_model
from chronoforge.checkpoint.locate import locate_model
from chronoforge.config.architecture import Architecture
from chronoforge.config.schema import Config
from chronoforge.data.sampler import Sampler
from chronoforge.errors import InputError
from chronoforge.forecast.quantiles import level_edges
from chronoforge.model.block import Execution
from chronoforge.model.hardware import DTYPES
from chronoforge.model.loss import pinball
from chronoforge.model.network import Network
from chronoforge.model.pruning import pruned

PRUNING_DRAWS, PRUNING_DRAW_TOKENS = 32, 64


class Teacher:
    """Not a torch module, so that no strategy trains, shards or saves it."""

    def __init__(self, model: str, device: torch.device, execution: Execution) -> None:
        self.network = read_model(locate_model(model)).freeze(device, execution)
        masses = np.diff(level_edges(np.array(self.network.architecture.quantiles)))
        self.masses = torch.tensor(masses, dtype=torch.float32, device=device)

    def loss(self, quantiles: Tensor, batch: Batch, levels: Tensor) -> Tensor:
        """The pinball loss that the student expects if actuals follow the teacher's forecast: (token, step)."""
        limit = label_limit(self.network.architecture)
        with torch.no_grad():
            samples = self.network(batch).clamp(-limit, limit).transpose(0, 1) + 0 * batch.labels  # NaN if unscored
        return (self.masses[:, None, None] * pinball(quantiles, samples, levels)).sum(dim=0)


def as_student(architecture: Architecture, config: Config) -> Architecture:
    """Check that the teacher can teach this student. One cut from it takes over how it encodes its inputs."""
    name, data = str(config.train.teacher), config.data
    teacher = read_architecture(locate_model(name))
    equal, at_most = ["patch_size", "asinh"], {"data.context": (data.context, teacher.context)}
    at_most["data.horizon"] = data.horizon, teacher.horizon
    if config.model.pruned:
        if teacher.routing:
            raise InputError(f"model.pruned needs a teacher with learned routing, which {name} is not. Turn it off.")
        architecture = architecture.but(
            time_scale=teacher.time_scale, rope_theta=teacher.rope_theta, norm_eps=teacher.norm_eps, asinh=teacher.asinh
        )
        equal += ["head_dim", "quantiles"]
        for size in ("width", "feed_forward", "blocks", "heads"):
            at_most[f"model.{size}"] = getattr(architecture, size), getattr(teacher, size)
    for key in equal:
        if (ours := getattr(architecture, key)) != (theirs := getattr(teacher, key)):
            raise InputError(f"The model has {key} {ours}, and its teacher {name} has {theirs}. Make them equal.")
    for key, (ours, theirs) in at_most.items():
        if ours > theirs:
            raise InputError(f"{key} is {ours}, beyond the {theirs} of the teacher {name}. Lower it.")
    return architecture


def pruned_teacher(sampler: Sampler, architecture: Architecture, device: torch.device) -> Network:
    """What to keep is judged on many small training draws, which depend on the seed alone."""
    config = sampler.config
    tokens = config.train.but(batch_tokens=PRUNING_DRAWS * PRUNING_DRAW_TOKENS)
    small = Sampler(config.but(train=tokens), sampler.sources, architecture.patch_size)
    small.draw_tokens = PRUNING_DRAW_TOKENS
    parts = [windows for draw in small.plan(0) if (windows := small.build(draw)).scored.any()]
    teacher = read_model(locate_model(str(config.train.teacher))).to(device)
    teacher.execution = Execution(DTYPES[config.train.precision])
    return pruned(teacher, architecture, [pack(parts, architecture).to(device)])
