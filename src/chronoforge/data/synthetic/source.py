"""A source that makes its series on demand."""

import math

import numpy as np
from numpy.random import Generator

from chronoforge.batch import Windows
from chronoforge.config.architecture import KINDS, Kind
from chronoforge.config.sources import GeneratorSpec
from chronoforge.data.draws import Draw, Request
from chronoforge.data.panel import Column
from chronoforge.data.synthetic.families import FAMILIES, mixed_family
from chronoforge.data.synthetic.groups import driven, related, system
from chronoforge.data.synthetic.parts import periods
from chronoforge.data.windows import build_windows
from chronoforge.errors import InputError

MAX_DRIVEN_ROWS = 6


class SyntheticSource:
    kinds = KINDS
    own_kind: Kind = "univariate"
    held_out_windows = math.inf

    def __init__(self, source: GeneratorSpec) -> None:
        if source.synthetic != "mixed" and source.synthetic not in FAMILIES:
            raise InputError(f"Unknown generator synthetic: {source.synthetic}. Use mixed, {', '.join(FAMILIES)}.")
        self.label, self.weight = source.label, source.weight
        self.family = FAMILIES.get(str(source.synthetic))

    def plan(self, request: Request, rng: Generator) -> Draw:
        most = MAX_DRIVEN_ROWS if request.kind == "covariate" else request.max_group
        size = 1 if request.kind == "univariate" else request.group_size(rng, most)
        group_tokens = size * int(request.row_tokens())
        groups = max(1, round(request.tokens / group_tokens))
        seed = int(rng.integers(2**63))
        return Draw(
            self.label,
            request.kind,
            groups,
            groups * group_tokens,
            seed,
            lambda r: self._build(request, groups, size, r),
        )

    def _build(self, request: Request, groups: int, size: int, rng: Generator) -> Windows:
        length = request.history + request.horizon
        family = self.family or mixed_family(rng, length)
        columns = [Column("target", "target")] * size
        if request.kind == "univariate":
            block = family(rng, periods(rng, groups, length), length)[:, None]
        elif request.kind == "covariate":
            block, columns = driven(rng, family, groups, size, request.history, request.horizon)
        else:
            tie = related if request.kind == "cross_learning" else system
            block = tie(rng, family, groups, size, request.history, request.horizon)
        return build_windows(block.astype(np.float32, copy=False), columns, request.history, kind=request.kind)[0]
