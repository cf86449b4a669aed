"""How low a forecast may go."""

import numpy as np

from chronoforge.data.panel import Panel

RETURNS_SHARE = 0.05  # of the steps


def floors_of(panel: Panel, origins: np.ndarray, allow_negative: bool) -> np.ndarray:
    """(series, target): 0 for what never was negative, the lowest value for sales with the odd return, else none."""
    targets = panel.with_role("target")
    floors = np.full((len(origins), len(targets)), -np.inf)
    if allow_negative:
        return floors
    negative = panel.values < 0
    if not negative.any():
        return np.zeros_like(floors)
    in_a_row = negative & np.roll(negative, 1)
    for target in targets:
        count, repeated = (panel.reduce(np.add, flags, target, 0, origins) for flags in (negative, in_a_row))
        returns = (count <= RETURNS_SHARE * origins) & (4 * repeated <= count)
        lowest = np.fmin(panel.reduce(np.fmin, panel.values, target, 0, origins), 0)
        floors[:, target] = np.where(returns | ~(count > 0), lowest, -np.inf)
    return floors
