"""The shape of a network, and the kinds of group that it forecasts. Plain Python, so the model needs no pydantic."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self, get_args

from chronoforge.errors import InputError

QUANTILES = (0.01, *(round(0.05 * k, 2) for k in range(1, 20)), 0.99)

Kind = Literal["univariate", "cross_learning", "multivariate", "covariate"]
KINDS: tuple[Kind, ...] = get_args(Kind)
Mode = Literal["identity", "uniform", "shuffled", "learned"]
MODES: tuple[Mode, ...] = get_args(Mode)
WEIGHTED: tuple[Mode, ...] = ("shuffled", "learned")  # these need Q and K
_SPAN = r"\d{1,4}(-\d{1,4})?"


@dataclass(frozen=True)
class Architecture:
    """Everything that fixes a network's tensors and inputs."""

    width: int
    feed_forward: int
    blocks: int
    heads: int
    head_dim: int
    patch_size: int = 16
    quantiles: tuple[float, ...] = QUANTILES
    context: int = 8192
    output_patches: int = 64
    time_scale: int = 8192
    rope_theta: float = 10_000.0
    norm_eps: float = 1e-6
    asinh: bool = True
    routing: tuple[Mode, ...] = ()  # of each block's group attention; empty if all are learned

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type in (int, float) and not 0 < getattr(self, field.name) < math.inf:
                raise ValueError(f"{field.name} must be finite and above 0; found {getattr(self, field.name)}")
        if self.head_dim % 2:
            raise ValueError(f"head_dim must be even; found {self.head_dim}")
        levels = list(self.quantiles)
        if not levels or sorted(set(levels)) != levels or not 0 < levels[0] <= levels[-1] < 1:
            raise ValueError(f"quantiles must lie between 0 and 1, in rising order, without repeats; found {levels}")
        if len(self.routing) not in (0, self.blocks):
            raise ValueError(f"the routing must name a mode for each of {self.blocks} blocks")

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    @property
    def horizon(self) -> int:
        """Steps forecast in one pass."""
        return self.output_patches * self.patch_size

    @property
    def matrix_entries(self) -> int:
        """Nearly all of the parameters."""
        ends = (3 + len(self.quantiles)) * self.patch_size * (self.width + self.feed_forward)
        block = 8 * self.heads * self.head_dim + 2 * self.feed_forward
        return ends + self.width * (2 * self.feed_forward + self.blocks * block)

    @property
    def modes(self) -> tuple[Mode, ...]:
        return self.routing or MODES[-1:] * self.blocks

    def rerouted(self, rules: Sequence[str]) -> Self:
        """Apply rules such as `uniform` or `identity:0-3,7` in order. A block without Q and K cannot regain them."""
        modes: list[Any] = list(self.modes)
        for rule in rules:
            mode, colon, spans = rule.partition(":")
            if mode not in MODES or (colon and not re.fullmatch(f"{_SPAN}(,{_SPAN})*", spans)):
                raise InputError(
                    f"Unknown routing {rule!r}. Give {', '.join(MODES)}, alone or with blocks, as in uniform:0-3,7."
                )
            for span in (spans or f"0-{self.blocks - 1}").split(","):
                first, last = int(span.split("-")[0]), int(span.split("-")[-1])
                if not first <= last < self.blocks:
                    raise InputError(f"Routing {rule!r} does not fit this model. Name blocks 0 to {self.blocks - 1}.")
                for block in range(first, last + 1):
                    lacking = mode in WEIGHTED and self.modes[block] not in WEIGHTED
                    modes[block] = self.modes[block] if lacking else mode
        return self.but(routing=() if set(modes) == {"learned"} else tuple(modes))
