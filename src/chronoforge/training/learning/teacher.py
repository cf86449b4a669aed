"""Distillation: a frozen model whose quantiles the student learns, and whose weights it can start from."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from chronoforge.batch import Batch, Windows, label_limit, pack, patch_count
from chronoforge.checkpoint.folder import read_architecture, read_model
from chronoforge.checkpoint.locate import locate_model
from chronoforge.config.architecture import Architecture
from chronoforge.config.schema import Config
from chronoforge.data.sampler import Sampler
from chronoforge.errors import InputError, notice
from chronoforge.forecast.quantiles import level_edges
from chronoforge.model.block import Execution
from chronoforge.model.hardware import DTYPES
from chronoforge.model.loss import pinball
from chronoforge.model.network import Network
from chronoforge.model.products import linear, prepacked
from chronoforge.model.pruning import kept_blocks, pruned
from chronoforge.training.cluster.world import World

PRUNING_TOKENS, PRUNING_DRAW_TOKENS = 16_384, 128


@dataclass(frozen=True)
class TeacherBatch:
    """A student's windows as its teacher reads them, whose patches may have another size."""

    batch: Batch
    steps: Tensor  # for each of the student's labels, which of the teacher's output steps it is

    @classmethod
    def of(cls, parts: Sequence[Windows], teacher: Architecture, patch_size: int) -> Self:
        steps, first = [], 0
        for part in parts:
            ours, theirs = (patch_count(part.horizon, size) * size for size in (patch_size, teacher.patch_size))
            starts = first + theirs * np.arange(part.scored.sum())
            steps.append((starts[:, None] + np.minimum(np.arange(ours), theirs - 1)).reshape(-1, patch_size))
            first += theirs * len(starts)
        return cls(pack(parts, teacher), torch.from_numpy(np.concatenate(steps)))

    def moved(self, move: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(self.batch.moved(move), move(self.steps))


class Teacher:
    """Not a torch module, so that no strategy trains, shards or saves it."""

    def __init__(self, model: str, student: Network, device: torch.device, basis: Tensor | None) -> None:
        """`basis` is what `pruned` gave, for a student that was cut from this model."""
        self.network = read_model(locate_model(model)).freeze(device, student.execution)
        self.basis = None if basis is None else prepacked(basis.T.contiguous().to(device), student.execution.dtype)
        self.blocks = kept_blocks(self.network.architecture, student.architecture)
        self.students_levels = torch.tensor(student.architecture.quantiles, device=device)
        masses = np.diff(level_edges(np.array(self.network.architecture.quantiles)))
        self.masses = torch.tensor(masses, dtype=torch.float32, device=device)

    def losses(
        self, quantiles: Tensor, streams: Sequence[Tensor], labels: Tensor, taught: TeacherBatch
    ) -> tuple[Tensor, Tensor]:
        """Two losses of a student.

        One is the pinball loss that it expects if actuals follow the teacher's forecast: (token, step). The other,
        summed over tokens, is how far its `streams` are from those that they were cut from.
        """
        limit, gap = label_limit(self.network.architecture), quantiles.new_zeros(())
        theirs: list[Tensor] = []
        with torch.no_grad():
            steps = rearrange(self.network(taught.batch, theirs), "token quantile step -> quantile (token step)")
            samples = steps[:, taught.steps].clamp(-limit, limit) + 0 * labels  # NaN where not scored
        if self.basis is not None:
            for ours, block in zip(streams, self.blocks, strict=True):
                wanted = linear(theirs[block].to(self.network.execution.dtype), self.basis).float()
                gap = gap + 2 * (1 - torch.cosine_similarity(ours, wanted)).sum() / len(streams)
        return (self.masses[:, None, None] * pinball(quantiles, samples, self.students_levels)).sum(dim=0), gap

    @torch.no_grad()
    def own_loss(self, parts: Sequence[Windows]) -> Tensor:
        """Its summed loss on the actuals, and their count."""
        batch = pack(parts, self.network.architecture).to(self.masses.device)
        losses = pinball(self.network(batch), batch.labels, self.masses.new_tensor(self.network.architecture.quantiles))
        return torch.stack([losses.sum(), (~batch.labels.isnan()).sum()])


def as_student(architecture: Architecture, config: Config) -> Architecture:
    """Check that the teacher can teach this student. One cut from it takes over how it encodes its inputs."""
    name, data = str(config.train.teacher), config.data
    teacher = read_architecture(locate_model(name))
    equal, at_most = ["asinh"], {"data.context": (architecture.context, teacher.context)}
    at_most["data.horizon"] = data.horizon, teacher.horizon
    if config.model.pruned:
        if teacher.routing:
            raise InputError(f"model.pruned needs a teacher with learned routing, which {name} is not. Turn it off.")
        architecture = architecture.but(
            time_scale=teacher.time_scale, rope_theta=teacher.rope_theta, norm_eps=teacher.norm_eps, asinh=teacher.asinh
        )
        equal += ["patch_size", "head_dim", "quantiles"]
        for size in ("width", "feed_forward", "blocks", "heads"):
            at_most[f"model.{size}"] = getattr(architecture, size), getattr(teacher, size)
    for key in equal:
        if (ours := getattr(architecture, key)) != (theirs := getattr(teacher, key)):
            raise InputError(f"The model has {key} {ours}, and its teacher {name} has {theirs}. Make them equal.")
    for key, (ours, theirs) in at_most.items():
        if ours > theirs:
            raise InputError(f"{key} is {ours}, beyond the {theirs} of the teacher {name}. Lower it.")
    return architecture


def cut_from_teacher(student: Network, sampler: Sampler, world: World) -> Tensor:
    """Give the student its weights, and return its basis."""
    notice(f"cutting {sampler.config.train.teacher} down to size.")
    # Once for all ranks: another rank's rounding could turn the basis.
    cut, basis = world.together(lambda: _pruned_teacher(sampler, student.architecture, world.device), first_only=True)
    student.load_state_dict(cut.state_dict())
    return basis


def _pruned_teacher(sampler: Sampler, architecture: Architecture, device: torch.device) -> tuple[Network, Tensor]:
    """The student and its basis, on the CPU. They are fitted on small training draws that depend on the seed alone."""
    config = sampler.config
    small = copy(sampler)
    small.config = config.but(train=config.train.but(batch_tokens=PRUNING_TOKENS))
    small.draw_tokens = PRUNING_DRAW_TOKENS
    parts = [windows for draw in small.plan(0) if (windows := small.build(draw)).scored.any()]
    teacher = read_model(locate_model(str(config.train.teacher))).to(device)
    teacher.execution = Execution(DTYPES[config.train.precision])
    student, basis = pruned(teacher, architecture, pack(parts, architecture).to(device))
    return student, basis.cpu().contiguous()
