"""Cutting a trained network down to a smaller one that still forecasts, as a start for distillation."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from chronoforge.batch import Batch
from chronoforge.config.architecture import Architecture
from chronoforge.model.layers import RMSNorm
from chronoforge.model.loss import pinball
from chronoforge.model.network import Network

# Each norm, the layers that read it, and the layer that adds their result to the residual stream.
_SUBLAYERS = {
    "time_norm": (("time.q", "time.k", "time.v"), "time.o"),
    "group_norm": (("group.q", "group.k", "group.v"), "group.o"),
    "mlp_norm": (("mlp.wi",), "mlp.wo"),
}


@torch.no_grad()
def pruned(teacher: Network, architecture: Architecture, batches: Sequence[Batch]) -> Network:
    """Keep the blocks, residual directions, heads and hidden units that matter most on `batches`."""
    teacher = _with_best_blocks(teacher, architecture.blocks, batches)
    moments, weights = _input_moments(teacher, batches), teacher.state_dict()
    # RMSNorm commutes with a rotation, so the stream can be turned onto its principal directions and then cut.
    spread = torch.stack([moment for name, moment in moments.items() if name.endswith("norm")]).sum(0)
    basis = torch.linalg.eigh(spread.double()).eigenvectors[:, -architecture.width :].float()

    def after(norm: str, layer: str) -> Tensor:
        """A layer that reads a norm, with that norm's gains and the change in its mean square folded in."""
        kept = (basis * (moments[norm] @ basis)).sum() / moments[norm].trace()
        rescaled = (kept * teacher.architecture.width / architecture.width).sqrt()
        return weights[f"{layer}.weight"] * weights[f"{norm}.weight"] @ basis * rescaled

    def loudest(layer: str, count: int, run: int = 1) -> Tensor:
        """The inputs, in runs of `run`, that add most to a layer's output."""
        shares = (moments[layer] * weights[f"{layer}.weight"].square().sum(0)).view(-1, run).sum(1)
        return (
            shares.topk(count).indices.sort().values[:, None] * run + torch.arange(run, device=basis.device)
        ).ravel()

    embed, head = (loudest(f"{part}.output_layer", architecture.feed_forward) for part in ("embed", "head"))
    cut = {
        "reg": weights["reg"] @ basis,
        "embed.hidden_layer.weight": weights["embed.hidden_layer.weight"][embed],
        "embed.hidden_layer.bias": weights["embed.hidden_layer.bias"][embed],
        "embed.output_layer.weight": basis.T @ weights["embed.output_layer.weight"][:, embed],
        "embed.output_layer.bias": weights["embed.output_layer.bias"] @ basis,
        "embed.residual_layer.weight": basis.T @ weights["embed.residual_layer.weight"],
        "embed.residual_layer.bias": weights["embed.residual_layer.bias"] @ basis,
        "head.hidden_layer.weight": after("final_norm", "head.hidden_layer")[head],
        "head.hidden_layer.bias": weights["head.hidden_layer.bias"][head],
        "head.output_layer.weight": weights["head.output_layer.weight"][:, head],
        "head.output_layer.bias": weights["head.output_layer.bias"],
        "head.residual_layer.weight": after("final_norm", "head.residual_layer"),
        "head.residual_layer.bias": weights["head.residual_layer.bias"],
    }
    for block in (f"blocks.{index}" for index in range(architecture.blocks)):
        for norm, (readers, writer) in _SUBLAYERS.items():
            size = (architecture.feed_forward, 1) if norm == "mlp_norm" else (architecture.heads, architecture.head_dim)
            units = loudest(f"{block}.{writer}", *size)
            cut[f"{block}.{writer}.weight"] = basis.T @ weights[f"{block}.{writer}.weight"][:, units]
            cut |= {f"{block}.{name}.weight": after(f"{block}.{norm}", f"{block}.{name}")[units] for name in readers}
    student = Network(architecture)
    student.load_state_dict({name: cut.get(name, gains) for name, gains in student.state_dict().items()})
    return student


def _with_blocks(network: Network, kept: Sequence[int]) -> Network:
    """A view of some of a network's blocks."""
    shorter = copy(network)
    blocks: list[Any] = [copy(network.blocks[index]) for index in kept]
    for block in blocks:
        block.last = block is blocks[-1]
    shorter._modules = network._modules | {"blocks": nn.ModuleList(blocks)}
    shorter.architecture = network.architecture.but(blocks=len(kept))
    return shorter


def _with_best_blocks(network: Network, count: int, batches: Sequence[Batch]) -> Network:
    """Drop one block at a time: the one without which the loss is lowest."""
    levels = network.reg.new_tensor(network.architecture.quantiles)

    def loss(kept: list[int]) -> float:
        shorter = _with_blocks(network, kept)
        return sum(pinball(shorter(batch), batch.labels, levels).sum().item() for batch in batches)

    kept = list(range(network.architecture.blocks))
    while len(kept) > count:
        kept = min(([index for index in kept if index != dropped] for dropped in kept), key=loss)
    return _with_blocks(network, kept)


def _input_moments(network: Network, batches: Sequence[Batch]) -> dict[str, Tensor]:
    """Second moments: of the directions that each norm sees, and of each single input of a projection."""
    moments: dict[str, Tensor] = defaultdict(lambda: network.reg.new_zeros(()))

    def note(name: str, layer: nn.Module, inputs: tuple) -> None:
        x = inputs[0].float()
        if isinstance(layer, RMSNorm):
            x = nn.functional.normalize(x)
            moments[name] = moments[name] + x.T @ x / len(x)
        else:
            moments[name] = moments[name] + x.square().sum(0)

    layers = {name: layer for name, layer in network.named_modules() if isinstance(layer, RMSNorm)}
    hooks = [
        layer.register_forward_pre_hook(partial(note, name)) for name, layer in (layers | network.projections()).items()
    ]
    for batch in batches:
        network(batch)
    for hook in hooks:
        hook.remove()
    return moments
