"""A source of the user's own, named by `class_path`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, get_args, runtime_checkable

import numpy as np
from numpy.random import Generator, default_rng

from chronoforge.batch import Windows
from chronoforge.config.architecture import Kind
from chronoforge.config.schema import DataConfig
from chronoforge.config.sources import CustomSpec
from chronoforge.data.draws import Draw, Request
from chronoforge.data.panel import Column, Role
from chronoforge.data.windows import build_windows
from chronoforge.errors import InputError

SOURCES_KEY = "data.sources"


@runtime_checkable
class SeriesSource(Protocol):
    """It may also have `roles`, one for each column. Without them, there is one target."""

    def sample(self, rng: Generator, count: int, length: int, validation: bool) -> np.ndarray:
        """(count, column, length), NaN where missing."""


class CustomSource:
    held_out_windows = math.inf

    def __init__(self, spec: CustomSpec, data: DataConfig) -> None:
        self.label, self.weight, self.all_columns = spec.label, spec.weight, data.kinds is None
        self.source = spec.build(SOURCES_KEY, SeriesSource)
        roles: list[Any] = list(getattr(self.source, "roles", ["target"]))
        if "target" not in roles or not set(roles) <= set(get_args(Role)):
            raise InputError(f"{self.label} has the roles {roles}. Use target, known and past, with a target.")
        self.columns = [Column(role, role) for role in roles]
        self.targets = np.flatnonzero(np.array(roles) == "target")
        offered: dict[Kind, bool] = {
            "univariate": True,
            "multivariate": len(self.targets) > 1,
            "covariate": len(self.targets) < len(roles),
        }
        self.kinds = tuple(kind for kind in offered if offered[kind])
        self.own_kind = self.kinds[-1]
        require_repeatable(self.label, lambda rng: self._sample(rng, 2, data.longest_history, False))

    def plan(self, request: Request, rng: Generator) -> Draw:
        columns = np.arange(len(self.columns))
        if not self.all_columns and request.kind != "covariate":
            columns = self.targets if request.kind == "multivariate" else rng.choice(self.targets, 1)
        return request.filled(self.label, len(columns), rng, partial(self._build, request, columns))

    def _build(self, request: Request, columns: np.ndarray, groups: int, rng: Generator) -> Windows:
        block = self._sample(rng, groups, request.history + request.horizon, request.held_out_from is not None)
        roles = [self.columns[index] for index in columns]
        return build_windows(block[:, columns], roles, request.history, kind=request.kind)[0]

    def _sample(self, rng: Generator, count: int, length: int, validation: bool) -> np.ndarray:
        values = self.source.sample(rng, count, length, validation)
        return checked_values(self.label, values, (count, len(self.columns), length))


def checked_values(label: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """What a user's code returned, in float32. As in a table, an infinite value is a missing one."""
    values = np.asarray(values)
    if values.shape != shape or values.dtype.kind not in "biuf":
        raise InputError(f"{label} returned {values.dtype} of shape {values.shape}. Return numbers of shape {shape}.")
    values = values.astype(np.float32)
    return np.where(np.isfinite(values), values, np.nan)


def require_repeatable(label: str, draw: Callable[[Generator], np.ndarray]) -> None:
    if not np.array_equal(draw(default_rng(0)), draw(default_rng(0)), equal_nan=True):
        raise InputError(
            f"{label} gave different values for one seed, so its run could not be resumed or repeated. "
            "Take all randomness from its `rng` argument."
        )
