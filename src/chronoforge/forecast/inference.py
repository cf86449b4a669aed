"""The network's own quantiles for windows, at any horizon, before any rule is applied to them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from chronoforge.batch import Batch, Windows, pack
from chronoforge.config.architecture import Architecture
from chronoforge.forecast.quantiles import DECILES, at_levels, level_mass, of_weighted_samples
from chronoforge.model.crew import Job
from chronoforge.model.network import Network


def predict_windows(network: Network, windows: Windows) -> np.ndarray:
    """Quantiles of the scored rows in the data's units: (row, step, level)."""
    if not windows.scored.any():
        return np.empty((0, windows.horizon, len(network.architecture.quantiles)))
    if windows.horizon <= network.architecture.horizon:
        return _one_pass(network, windows)
    return _unrolled(network, windows)[windows.scored]


def predict_each(network: Network, jobs: Iterator[tuple[Job, Windows]]) -> Iterator[tuple[Job, np.ndarray]]:
    """A single job is not worth waking the network's crew for."""
    first = list(islice(jobs, 2)) if network.crew else []
    if network.crew and len(first) > 1:
        return network.crew.map(network.architecture, chain(first, jobs))
    return ((job, predict_windows(network, windows)) for job, windows in chain(first, jobs))


def in_units(
    outputs: Tensor, parts: Sequence[Windows], batch: Batch, architecture: Architecture
) -> Iterator[np.ndarray]:
    """The network's outputs for a batch, unscaled: (scored row, step, level) for each of its parts."""
    patches, first = outputs.cpu().double().numpy(), 0
    for part, scaling in zip(parts, batch.scalings, strict=True):
        rows = int(part.scored.sum())
        count = rows * math.ceil(part.horizon / architecture.patch_size)
        scaled = rearrange(patches[first : first + count], "(row patch) level step -> row (patch step) level", row=rows)
        scaled = np.sinh(scaled[:, : part.horizon]) if architecture.asinh else scaled[:, : part.horizon]
        yield scaled * scaling.deviation[part.scored, None] + scaling.mean[part.scored, None]
        first += count


@torch.no_grad()
def _one_pass(network: Network, windows: Windows) -> np.ndarray:
    batch = pack([windows], network.architecture)
    return next(in_units(network(batch.to(network.reg.device)), [windows], batch, network.architecture))


def _unrolled(network: Network, windows: Windows) -> np.ndarray:
    """Past one pass, each decile of the forecast so far continues as a path, and the paths' forecasts are pooled."""
    architecture = network.architecture
    levels = np.array(architecture.quantiles)
    weights = np.outer(level_mass(DECILES), level_mass(levels)).ravel()
    every_row = replace(windows, scored=np.ones_like(windows.scored))
    seen = windows.values.astype(np.float64)
    seen[~windows.known, windows.history :] = np.nan
    paths = np.repeat(seen[None], len(DECILES), axis=0)

    def continue_path(path: np.ndarray, origin: int) -> np.ndarray:
        start = max(0, origin - architecture.context)
        values = path[:, start : origin + architecture.horizon]
        return _one_pass(network, replace(every_row, values=values, history=origin - start))

    pieces: list[np.ndarray] = []
    for origin in range(windows.history, seen.shape[1], architecture.horizon):
        if not pieces:
            piece = continue_path(seen, origin)
        else:
            samples = np.concatenate([continue_path(path, origin) for path in paths], axis=-1)
            piece = of_weighted_samples(samples, weights, levels)
        pieces.append(piece)
        ahead = paths[:, :, origin : origin + architecture.horizon]
        deciles = rearrange(at_levels(piece, levels, DECILES), "row step path -> path row step")
        np.copyto(ahead, deciles, where=np.isnan(ahead))
    return np.concatenate(pieces, axis=1)
