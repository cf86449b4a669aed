"""What the sampler asks of a source, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from numpy.random import Generator

from chronoforge.batch import Windows, row_tokens
from chronoforge.config.architecture import Kind


@dataclass(frozen=True)
class Request:
    kind: Kind
    history: int
    horizon: int
    tokens: int  # about how many to fill; at least one group is always drawn
    patch_size: int
    max_group: int
    held_out_from: int | None = None  # for validation: the first of the source's held-out windows to take

    def row_tokens(self, history: np.ndarray | None = None) -> np.ndarray:
        return row_tokens(self.history if history is None else history, self.horizon, self.patch_size)

    def group_size(self, rng: Generator, most: int) -> int:
        """From 2 up, small groups being likelier, and no larger than fits twice the tokens asked for."""
        most = max(2, min(most, self.max_group, 2 * self.tokens // int(self.row_tokens())))
        return int(np.exp(rng.uniform(np.log(2), np.log(most + 1))))

    def filled(self, source: str, rows: int, rng: Generator, build: Callable[[int, Generator], Windows]) -> "Draw":
        """As many whole groups of `rows` as fill the request. `build` is told their number."""
        group_tokens = rows * int(self.row_tokens())
        groups = max(1, round(self.tokens / group_tokens))
        return Draw(source, self.kind, groups, groups * group_tokens, int(rng.integers(2**63)), partial(build, groups))


@dataclass(frozen=True)
class Draw:
    """Planned groups. Planning is cheap and done by every rank; only one rank builds them."""

    source: str
    kind: Kind
    groups: int
    tokens: int
    seed: int
    build: Callable[[Generator], Windows]


class DrawSource(Protocol):
    label: str
    weight: float
    kinds: tuple[Kind, ...]  # those that it can supply
    own_kind: Kind  # the task that its columns describe
    held_out_windows: float

    def plan(self, request: Request, rng: Generator) -> Draw: ...
