"""A source that makes its series on demand."""

import inspect
import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from chronoforge.batch import Windows
from chronoforge.config.architecture import KINDS, Kind
from chronoforge.config.sources import GeneratorSpec
from chronoforge.config.user_code import imported
from chronoforge.data.custom import SOURCES_KEY, checked_values, require_repeatable
from chronoforge.data.draws import Draw, Request
from chronoforge.data.panel import Column
from chronoforge.data.synthetic.decoys import decoys
from chronoforge.data.synthetic.drills import drills
from chronoforge.data.synthetic.families import FAMILIES, Family, mixed_family
from chronoforge.data.synthetic.groups import driven, related, system
from chronoforge.data.synthetic.parts import periods, periods_between
from chronoforge.data.windows import build_windows
from chronoforge.errors import InputError

MAX_DRIVEN_ROWS = 8
DRILLS, DRILL_HISTORIES = "drills", (48, 145)
PERIODS_SHOWN = (1.5, 7)  # a history's greatest length, in the longest of a source's own periods


class SyntheticSource:
    held_out_windows = math.inf

    def __init__(self, source: GeneratorSpec) -> None:
        self.label, self.weight = source.label, source.weight
        self.periods, self.has_decoys = source.periods, source.decoys
        self.family, self.is_drills = _family(source), source.synthetic == DRILLS
        self.own_kind: Kind = "covariate" if self.has_decoys else "univariate"
        self.kinds: tuple[Kind, ...] = tuple(kind for kind in KINDS if kind != "univariate" or not self.has_decoys)
        if self.is_drills:
            self.kinds = (self.own_kind,) if self.periods or self.has_decoys else ("univariate", "covariate")

    def plan(self, request: Request, rng: Generator) -> Draw:
        if self.periods:
            history = min(request.history, round(self.periods[1] * rng.uniform(*PERIODS_SHOWN)))
            request = replace(request, history=history, horizon=min(request.horizon, history))
        elif self.is_drills and request.kind == "covariate":  # a longer history shows an effect no better
            request = replace(request, history=min(request.history, int(rng.integers(*DRILL_HISTORIES))))
        most = MAX_DRIVEN_ROWS if request.kind == "covariate" and not self.has_decoys else request.max_group
        size = 1 if request.kind == "univariate" else request.group_size(rng, most)
        return request.filled(self.label, size, rng, partial(self._build, request, size))

    def _build(self, request: Request, size: int, groups: int, rng: Generator) -> Windows:
        tied = size
        if self.has_decoys:
            tied = 1 if rng.random() < 0.5 else int(rng.integers(1, min(size, MAX_DRIVEN_ROWS // 2 + 1)))
        block, columns = self._tied(request, tied, groups, rng)
        if tied < size:
            others, their_columns = decoys(rng, request.kind, groups, size - tied, block.shape[2])
            block, columns = np.concatenate([block, others], axis=1), columns + their_columns
        return build_windows(block.astype(np.float32, copy=False), columns, request.history, kind=request.kind)[0]

    def _tied(self, request: Request, size: int, groups: int, rng: Generator) -> tuple[np.ndarray, list[Column]]:
        """(group, row, time), where the rows of a group belong together."""
        length = request.history + request.horizon
        family = self.family or mixed_family(rng, length)
        if self.is_drills:
            if self.periods:
                return drills(rng, periods_between(rng, groups, request.history, self.periods), size, length)
            return drills(rng, periods(rng, groups, request.history * 2 // 3, evenness=0.7).round(), size, length)
        if self.periods:
            family = partial(_with_period, family, periods_between(rng, 1, request.history, self.periods).item())
        if size == 1:
            block = family(rng, periods(rng, groups, length), length)[:, None]
        elif request.kind == "covariate":
            return driven(rng, family, groups, size, request.history, request.horizon)
        else:
            tie = related if request.kind == "cross_learning" else system
            block = tie(rng, family, groups, size, request.history, request.horizon)
        return block, [Column("target", "target")] * size


def _family(source: GeneratorSpec) -> Family | None:
    """None where it is no one family."""
    name = source.synthetic
    if name in ("mixed", DRILLS) or name in FAMILIES:
        return FAMILIES.get(name)
    if "." not in name:
        raise InputError(
            f"Unknown generator synthetic: {name}. Use mixed, {DRILLS}, {', '.join(FAMILIES)}, or one of your own by "
            "its import path, like my_module.my_family."
        )
    function = imported(name, SOURCES_KEY)
    try:
        inspect.signature(function).bind("rng", "period", "length")
    except (TypeError, ValueError):
        raise InputError(f"{source.label} is no generator. Name a function of (rng, period, length).") from None
    family = partial(_users_family, source.label, function)
    require_repeatable(source.label, lambda rng: family(rng, periods(rng, 3, 64), 64))
    return family


def _with_period(family: Family, only: float, rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    return family(rng, np.full_like(period, only), length)


def _users_family(label: str, function: Family, rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    return checked_values(label, function(rng, period, length), (len(period), length))
