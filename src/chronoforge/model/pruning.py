"""Cutting a trained network down to a smaller one that still forecasts, as a start for distillation.

The student is fitted layer by layer, by least squares, to follow the teacher's residual stream. Each fit sees what the
student itself has computed so far, so it also makes up for earlier cuts.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from chronoforge.batch import Batch
from chronoforge.config.architecture import Architecture
from chronoforge.model.layers import Projection, ResidualMLP, RMSNorm
from chronoforge.model.network import Network
from chronoforge.model.products import linear, product
from chronoforge.model.regression import Regression
from chronoforge.model.tracing import SUBLAYERS, traced_sublayers

UNSCORED_WEIGHT = 0.2  # in the last block and the head, where such tokens only steady the fit
# Only the product of two partners' sizes matters.
_PARTNERS = {"q": "k", "v": "o", "wi": "wo", "hidden_layer": "output_layer"}


def kept_blocks(teacher: Architecture, student: Architecture) -> list[int]:
    """Evenly spaced, and always the last."""
    return np.linspace(teacher.blocks - 1, 0, student.blocks).round().astype(int)[::-1].tolist()


@torch.no_grad()
def pruned(teacher: Network, architecture: Architecture, batch: Batch) -> tuple[Network, Tensor]:
    """Keep the directions, heads and hidden units that best explain the teacher on `batch`.

    Returns the student, and the directions of the teacher's stream that make up its own: (teacher's width, width).
    """
    dtype, blocks = teacher.execution.dtype, kept_blocks(teacher.architecture, architecture)
    features = teacher.features(batch.patches, batch.positions).to(dtype)
    tokens = teacher.embed_patches(batch)

    def streams() -> Iterator[Tensor]:
        yield tokens
        yield from (sublayer.after for sublayer in traced_sublayers(teacher, batch))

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

    stream_sizes = []
    for sublayer in traced_sublayers(teacher, batch):
        if sublayer.block not in blocks:
            continue
        (readers, writer), after = SUBLAYERS[sublayer.name], sublayer.after
        weights = scored if sublayer.block == blocks[-1] else everywhere
        widen = widening(ours, sublayer.before, sublayer.norm, everywhere)
        hidden = sublayer.units(linear(unit(ours).to(dtype), widen)).float()
        missing, relative = product(after, basis) - ours, weights / after.norm(dim=1, keepdim=True)
        size = (architecture.feed_forward, 1) if sublayer.name == "mlp" else (architecture.heads, architecture.head_dim)
        kept, matrix = Regression.of(hidden, missing, basis.T @ sublayer.weight(writer), relative).cut(*size)
        ours = ours + linear(hidden[:, kept], matrix)
        stream_sizes.append(ours.square().mean().sqrt())
        prefix = f"blocks.{blocks.index(sublayer.block)}.{sublayer.name}"
        cut[f"{prefix}.{writer}.weight"] = matrix
        cut |= {f"{prefix}.{reader}.weight": sublayer.weight(reader)[kept] @ widen for reader in readers}

    widen = widening(ours, after, teacher.final_norm, scored)
    quantiles = teacher.head(teacher.final_norm(after, dtype))
    cut |= _cut_head(teacher.head, widen, unit(ours), quantiles, scored, architecture.feed_forward)
    student = Network(architecture)
    student.load_state_dict({name: cut.get(name, gains) for name, gains in student.state_dict().items()})
    _even_out(student, stream_scale=1 / torch.stack(stream_sizes).median().item())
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
