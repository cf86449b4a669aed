"""The network's own quantiles for windows, at any horizon, before any rule is applied to them."""

from dataclasses import replace

import numpy as np
import torch
from einops import rearrange

from chronoforge.batch import Windows, pack
from chronoforge.forecast.quantiles import at_levels, level_mass, of_weighted_samples
from chronoforge.model.network import Network

PATH_LEVELS = np.arange(1, 10) / 10


def predict_windows(network: Network, windows: Windows) -> np.ndarray:
    """Quantiles of the scored rows in the data's units: (row, step, level)."""
    if windows.horizon <= network.architecture.horizon:
        return _one_pass(network, windows)
    return _unrolled(network, windows)[windows.scored]


@torch.no_grad()
def _one_pass(network: Network, windows: Windows) -> np.ndarray:
    batch = pack([windows], network.architecture)
    patches = network(batch.to(network.reg.device)).cpu().double().numpy()
    scaled = rearrange(patches, "(row patch) level step -> row (patch step) level", row=int(windows.scored.sum()))
    scaled = scaled[:, : windows.horizon]
    if network.architecture.asinh:
        scaled = np.sinh(scaled)
    scaling = batch.scalings[0]
    return scaled * scaling.deviation[windows.scored, None] + scaling.mean[windows.scored, None]


def _unrolled(network: Network, windows: Windows) -> np.ndarray:
    """Past one pass, each decile of the forecast so far continues as a path, and the paths' forecasts are pooled."""
    architecture = network.architecture
    levels = np.array(architecture.quantiles)
    weights = np.outer(level_mass(PATH_LEVELS), level_mass(levels)).ravel()
    every_row = replace(windows, scored=np.ones_like(windows.scored))
    seen = windows.values.astype(np.float64)
    seen[~windows.known, windows.history :] = np.nan
    paths = np.repeat(seen[None], len(PATH_LEVELS), axis=0)

    def continue_path(path: np.ndarray, origin: int) -> np.ndarray:
        start = max(0, origin - architecture.context)
        values = path[:, start : origin + architecture.horizon]
        return _one_pass(network, replace(every_row, values=values, history=origin - start))

    pieces = []
    for origin in range(windows.history, seen.shape[1], architecture.horizon):
        if not pieces:
            piece = continue_path(seen, origin)
        else:
            samples = np.concatenate([continue_path(path, origin) for path in paths], axis=-1)
            piece = of_weighted_samples(samples, weights, levels)
        pieces.append(piece)
        ahead = paths[:, :, origin : origin + architecture.horizon]
        deciles = rearrange(at_levels(piece, levels, PATH_LEVELS), "row step path -> path row step")
        np.copyto(ahead, deciles, where=np.isnan(ahead))
    return np.concatenate(pieces, axis=1)
