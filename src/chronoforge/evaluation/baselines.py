"""Seasonal naive, and the error scale that it defines."""

import numpy as np
import pandas as pd
from scipy.special import ndtri


def seasonal_naive(history: np.ndarray, season: int, horizon: int, levels: np.ndarray) -> np.ndarray:
    """Repeat the last season, with normal intervals that widen once a season: (step, level)."""
    values = pd.Series(history).ffill().bfill().to_numpy() if np.isnan(history).any() else history
    season = season if len(values) > season else 1
    changes = values[season:] - values[:-season]
    spread = np.sqrt(np.mean(changes**2) * (np.arange(horizon) // season + 1)) if len(changes) else np.zeros(horizon)
    return np.resize(values[-season:], horizon)[:, None] + spread[:, None] * ndtri(levels)


def seasonal_error(history: np.ndarray, season: int) -> float:
    """Mean absolute change over a season; NaN if there is none to scale errors by."""
    changes = np.abs(history[season:] - history[:-season])
    changes = changes[~np.isnan(changes)]
    return float(changes.mean()) if changes.any() else np.nan
