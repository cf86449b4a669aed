"""The optimiser's state in a ZeRO checkpoint of format 1, where each rank stored AdamW's moments of its own slice."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from chronoforge.training.learning.layout import Layout


def slice_files(ranks: int) -> list[str]:
    return [f"optimizer-{rank}.safetensors" for rank in range(ranks)]


def joined_slices(checkpoint: Path, shapes: Sequence[torch.Size], ranks: int, zero_stage: int) -> dict[str, Tensor]:
    """As `MuonAdamW.moments` gives them."""
    layout = Layout(shapes, ranks=ranks, zero_stage=zero_stage)
    # A rank stored nothing if DeepSpeed had skipped every step so far.
    untouched = {"steps.0": torch.zeros(())} | dict.fromkeys(("mean.0", "square.0"), torch.zeros(layout.slice_length))
    slices = [load_file(checkpoint / name) or untouched for name in slice_files(ranks)]
    moments = {f"steps.{index}": slices[0]["steps.0"] for index in range(len(shapes))}
    for name in ("mean", "square"):
        by_rank = [layout.parts_in(stored[f"{name}.0"], rank) for rank, stored in enumerate(slices)]
        for index, (shape, *parts) in enumerate(zip(shapes, *by_rank, strict=True)):
            moments[f"{name}.{index}"] = torch.cat(parts).view(shape)
    return moments
