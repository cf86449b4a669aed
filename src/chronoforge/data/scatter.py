"""A stand-in for chance, where a value must depend on its own place alone."""

import numpy as np


def scatter(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Evenly spread over 0 to 1, and the same on every run."""
    return (first * 0.7548777 + second * 0.5698403) % 1
