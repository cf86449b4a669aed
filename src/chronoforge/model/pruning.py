"""Cutting a trained network down to a smaller one that still forecasts, as a start for distillation.

The student is fitted layer by layer, by least squares, to follow the teacher's residual stream. Each fit sees what the
student itself has computed so far, so it also makes up for earlier cuts.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from chronoforge.batch import Batch
from chronoforge.config.architecture import Architecture
from chronoforge.model.attention import GroupAttention, Rotation, TimeAttention
from chronoforge.model.block import Block
from chronoforge.model.kernels import attend
from chronoforge.model.layers import Projection, ResidualMLP, RMSNorm
from chronoforge.model.network import Network
from chronoforge.model.products import linear, product
from chronoforge.model.regression import Regression

UNSCORED_WEIGHT = 0.2  # in the last block and the head, where such tokens only steady the fit
# Only the product of two partners' sizes matters.
_PARTNERS = {"q": "k", "v": "o", "wi": "wo", "hidden_layer": "output_layer"}


class _Sublayer(NamedTuple):
    block: int
    name: str
    norm: RMSNorm
    readers: dict[str, Projection]
    units: Callable[[Tensor], Tensor]  # from the normalised stream to what the writer reads
    writer: tuple[str, Projection]


def kept_blocks(teacher: Architecture, student: Architecture) -> list[int]:
    """Evenly spaced, and always the last."""
    return np.linspace(teacher.blocks - 1, 0, student.blocks).round().astype(int)[::-1].tolist()


@torch.no_grad()
def pruned(teacher: Network, architecture: Architecture, batch: Batch) -> tuple[Network, Tensor]:
    """Keep the directions, heads and hidden units that best explain the teacher on `batch`.

    Returns the student, and the directions of the teacher's stream that make up its own: (teacher's width, width).
    """
    dtype, sublayers = teacher.execution.dtype, list(_sublayers(teacher, batch))
    blocks = kept_blocks(teacher.architecture, architecture)
    features = teacher.features(batch.patches, batch.positions).to(dtype)
    tokens = teacher.tokens(batch.patches, batch.positions, dtype)

    def streams() -> Iterator[Tensor]:
        x = tokens
        yield x
        for sublayer in sublayers:
            x = x + sublayer.writer[1](sublayer.units(sublayer.norm(x, dtype)))
            yield x

    def unit(x: Tensor) -> Tensor:
        return torch.rms_norm(x, x.shape[1:], eps=architecture.norm_eps)

    # RMSNorm commutes with a rotation, so the stream can be turned onto its principal directions and then cut.
    spread = torch.stack([product(x.T, x) for x in map(unit, streams())]).sum(dim=0)
    basis = torch.linalg.eigh(spread.double()).eigenvectors[:, -architecture.width :].float()
    everywhere = basis.new_ones(len(features), 1)
    scored = (everywhere * UNSCORED_WEIGHT).index_fill_(0, batch.future[batch.outputs], 1)

    def widening(ours: Tensor, theirs: Tensor, norm: RMSNorm, weights: Tensor) -> Tensor:
        """From the student's normalised stream to the teacher's, with the norm's gains."""
        prior = basis * (len(basis) / architecture.width) ** 0.5
        return norm.weight[:, None] * Regression.of(unit(ours), unit(theirs), prior, weights, ridge=0.002).matrix()

    embed, is_patch = teacher.embed, batch.positions[:, None] != 0
    hidden, prior = embed.hidden_layer(features, relu=True).float(), basis.T @ embed.output_layer.weight
    whole = linear(hidden, prior)
    kept, matrix = Regression.of(hidden, whole, prior, is_patch.float()).cut(architecture.feed_forward)
    ours = tokens @ basis + is_patch * (linear(hidden[:, kept], matrix) - whole)
    cut = {
        "reg": teacher.reg @ basis,
        "embed.hidden_layer.weight": embed.hidden_layer.weight[kept],
        "embed.hidden_layer.bias": _bias(embed.hidden_layer)[kept],
        "embed.output_layer.weight": matrix,
        "embed.output_layer.bias": _bias(embed.output_layer) @ basis,
        "embed.residual_layer.weight": basis.T @ embed.residual_layer.weight,
        "embed.residual_layer.bias": _bias(embed.residual_layer) @ basis,
    }

    loudness = []
    for sublayer, (before, after) in zip(sublayers, pairwise(streams()), strict=True):
        if sublayer.block not in blocks:
            continue
        weights, (writer, layer) = scored if sublayer.block == blocks[-1] else everywhere, sublayer.writer
        widen = widening(ours, before, sublayer.norm, everywhere)
        hidden = sublayer.units(linear(unit(ours).to(dtype), widen)).float()
        missing, relative = product(after, basis) - ours, weights / after.norm(dim=1, keepdim=True)
        size = (architecture.feed_forward, 1) if sublayer.name == "mlp" else (architecture.heads, architecture.head_dim)
        kept, matrix = Regression.of(hidden, missing, basis.T @ layer.weight, relative).cut(*size)
        ours = ours + linear(hidden[:, kept], matrix)
        loudness.append(ours.square().mean().sqrt())
        prefix = f"blocks.{blocks.index(sublayer.block)}.{sublayer.name}"
        cut[f"{prefix}.{writer}.weight"] = matrix
        cut |= {f"{prefix}.{name}.weight": reader.weight[kept] @ widen for name, reader in sublayer.readers.items()}

    widen = widening(ours, after, teacher.final_norm, scored)
    quantiles = teacher.head(teacher.final_norm(after, dtype))
    cut |= _cut_head(teacher.head, widen, unit(ours), quantiles, scored, architecture.feed_forward)
    student = Network(architecture)
    student.load_state_dict({name: cut.get(name, gains) for name, gains in student.state_dict().items()})
    _even_out(student, stream_scale=1 / torch.stack(loudness).median().item())
    return student, basis


def _even_out(network: Network, stream_scale: float) -> None:
    """Rescale matrices, which differ up to 200 times in size, so that one rate suits them all. No forecast changes."""
    layers = network.projections()
    writers = [name for name in layers if name.endswith((".o", ".wo", "embed.output_layer", "embed.residual_layer"))]
    for tensor in (network.reg, *(tensor for name in writers for tensor in layers[name].parameters())):
        tensor.mul_(stream_scale)
    for name, first in layers.items():
        parent, _, kind = name.rpartition(".")
        if kind in _PARTNERS:
            second = layers[f"{parent}.{_PARTNERS[kind]}"].weight
            factor = (second.square().mean() / first.weight.square().mean()).pow(0.25)
            if factor.log().isfinite():
                second.div_(factor)
                for tensor in first.parameters():
                    tensor.mul_(factor)


def _cut_head(
    head: ResidualMLP, widen: Tensor, x: Tensor, quantiles: Tensor, weights: Tensor, count: int
) -> dict[str, Tensor]:
    x = linear(x, widen)
    missing = quantiles - head.residual_layer(x) - _bias(head.output_layer)
    kept, matrix = Regression.of(head.hidden_layer(x, relu=True), missing, head.output_layer.weight, weights).cut(count)
    return {
        "head.hidden_layer.weight": head.hidden_layer.weight[kept] @ widen,
        "head.hidden_layer.bias": _bias(head.hidden_layer)[kept],
        "head.output_layer.weight": matrix,
        "head.output_layer.bias": _bias(head.output_layer),
        "head.residual_layer.weight": head.residual_layer.weight @ widen,
        "head.residual_layer.bias": _bias(head.residual_layer),
    }


def _bias(layer: Projection) -> Tensor:
    assert layer.bias is not None
    return layer.bias


def _sublayers(network: Network, batch: Batch) -> Iterator[_Sublayer]:
    """Each on all tokens, even in the last block: the scored ones alone are too few to fit on."""
    rotation, peers = Rotation.at(batch.positions, network.architecture, network.execution.dtype), batch.peers

    def along_time(attention: TimeAttention, x: Tensor) -> Tensor:
        return attend(*attention.project(x, rotation, None), batch.rows, attention.heads)

    def across_group(attention: GroupAttention, x: Tensor) -> Tensor:
        v, shared = attention.project(x, peers.tokens, "learned", join=False)
        return v.index_copy(0, peers.tokens, attention.mix(shared, peers.sets, "learned"))

    block: Block
    for index, block in enumerate(network.blocks):  # type: ignore[assignment]
        for name, norm, mix in (("time", block.time_norm, along_time), ("group", block.group_norm, across_group)):
            layer = getattr(block, name)
            readers = {"q": layer.q, "k": layer.k, "v": layer.v}
            yield _Sublayer(index, name, norm, readers, partial(mix, layer), ("o", layer.o))
        mlp = block.mlp
        yield _Sublayer(index, "mlp", block.mlp_norm, {"wi": mlp.wi}, partial(mlp.wi, relu=True), ("wo", mlp.wo))
