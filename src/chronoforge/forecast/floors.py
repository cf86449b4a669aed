"""How low a forecast may go."""

import numpy as np

from chronoforge.data.panel import Panel

RETURNS_SHARE = 0.05  # of the steps


def floors_of(panel: Panel, origins: np.ndarray, allow_negative: bool) -> np.ndarray:
    """(series, target): 0 for what never was negative, the lowest value for sales with the odd return, else none."""
    if allow_negative:
        return np.full((len(origins), len(panel.with_role("target"))), -np.inf)
    return np.concatenate([_floors(piece, origins[part]) for part, piece in panel.pieces()])


def _floors(panel: Panel, origins: np.ndarray) -> np.ndarray:
    targets, negative = panel.with_role("target"), panel.values < 0
    floors = np.zeros((len(origins), len(targets)))
    if not negative.any():
        return floors
    in_a_row = negative & np.roll(negative, 1)
    for target in targets:
        count = panel.reduce(np.add, negative, target, 0, origins)
        repeated = np.nan_to_num(panel.reduce(np.add, in_a_row, target, 1, origins))
        returns = (count <= RETURNS_SHARE * origins) & (4 * repeated <= count)
        lowest = np.fmin(panel.reduce(np.fmin, panel.values, target, 0, origins), 0)
        floors[:, target] = np.where(returns | ~(count > 0), lowest, -np.inf)
    return floors
