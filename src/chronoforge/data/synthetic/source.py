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
from chronoforge.data.synthetic.drills import drills
from chronoforge.data.synthetic.families import FAMILIES, Family, mixed_family
from chronoforge.data.synthetic.groups import driven, related, system
from chronoforge.data.synthetic.parts import periods
from chronoforge.data.windows import build_windows
from chronoforge.errors import InputError

MAX_DRIVEN_ROWS = 8
DRILLS, DRILL_HISTORIES = "drills", (48, 145)


class SyntheticSource:
    own_kind: Kind = "univariate"
    held_out_windows = math.inf

    def __init__(self, source: GeneratorSpec) -> None:
        self.label, self.weight = source.label, source.weight
        self.family, self.is_drills = _family(source), source.synthetic == DRILLS
        self.kinds: tuple[Kind, ...] = ("univariate", "covariate") if self.is_drills else KINDS

    def plan(self, request: Request, rng: Generator) -> Draw:
        if self.is_drills and request.kind == "covariate":  # a longer history shows an effect no better
            request = replace(request, history=min(request.history, int(rng.integers(*DRILL_HISTORIES))))
        most = MAX_DRIVEN_ROWS if request.kind == "covariate" else request.max_group
        size = 1 if request.kind == "univariate" else request.group_size(rng, most)
        return request.filled(self.label, size, rng, partial(self._build, request, size))

    def _build(self, request: Request, size: int, groups: int, rng: Generator) -> Windows:
        length = request.history + request.horizon
        family = self.family or mixed_family(rng, length)
        columns = [Column("target", "target")] * size
        if self.is_drills:
            block, columns = drills(rng, groups, size, request.history, request.horizon)
        elif request.kind == "univariate":
            block = family(rng, periods(rng, groups, length), length)[:, None]
        elif request.kind == "covariate":
            block, columns = driven(rng, family, groups, size, request.history, request.horizon)
        else:
            tie = related if request.kind == "cross_learning" else system
            block = tie(rng, family, groups, size, request.history, request.horizon)
        return build_windows(block.astype(np.float32, copy=False), columns, request.history, kind=request.kind)[0]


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


def _users_family(label: str, function: Family, rng: Generator, period: np.ndarray, length: int) -> np.ndarray:
    return checked_values(label, function(rng, period, length), (len(period), length))
