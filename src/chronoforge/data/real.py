"""Drawing groups from real series, with the end of each series held out for validation."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from chronoforge.batch import Windows
from chronoforge.config.schema import KINDS, DataConfig, Kind, Source
from chronoforge.data.augment import mix_up
from chronoforge.data.draws import Draw, Request
from chronoforge.data.panel import Panel
from chronoforge.data.windows import build_windows

MIN_STEPS = 4  # two of history, one to train on and one to validate on
WANTED_WINDOWS, MAX_WINDOWS_PER_SERIES = 256, 64
EXAMPLE_SHARE = 0.25  # of cross-learning groups, where a series has others beside it


class _Picks(NamedTuple):
    series: np.ndarray  # (group, member)
    origins: np.ndarray  # (group, member) the first forecast step, counted from the series' start
    examples: bool  # all members but the first are earlier windows of that series


class RealSource:
    def __init__(self, source: Source, panel: Panel, data: DataConfig) -> None:
        self.label, self.weight, self.mixup = source.label, source.weight, source.mixup
        self.panel, self.horizon = panel, data.horizon
        self.all_columns = data.kinds is None
        self.targets, self.covariates = panel.with_role("target"), panel.with_role("known", "past")

        # With few series, each must give several validation windows.
        series = len(panel.lengths)
        wanted = min(math.ceil(WANTED_WINDOWS / series), MAX_WINDOWS_PER_SERIES)
        held_out = np.minimum(wanted * data.horizon, panel.lengths // 4)
        self.train_ends = panel.lengths - held_out
        self.held_out_windows: float = series * max(1, int(held_out.max()) // data.horizon)

        self.by_cluster = np.argsort(panel.clusters, kind="stable")
        self.sorted_clusters = panel.clusters[self.by_cluster]
        self.rank = np.argsort(self.by_cluster)
        available = [True, True, len(self.targets) > 1, len(self.covariates) > 0]
        self.kinds = tuple(kind for kind, offered in zip(KINDS, available, strict=True) if offered)
        plain: Kind = "cross_learning" if source.group_by else "univariate"
        self.own_kind = self.kinds[-1] if len(self.kinds) > 2 and not source.group_by else plain

    def plan(self, request: Request, rng: Generator) -> Draw:
        most = max(1, request.tokens // int(request.row_tokens(np.array(1))))
        series, origins = self._anchors(request, most, rng)
        picks = _Picks(series[:, None], origins[:, None], examples=False)
        if request.kind == "cross_learning":
            picks = self._with_companions(request, series, origins, rng)
        columns = self._columns(request, len(series), rng)

        present = (picks.origins > 0) & (picks.origins - request.history < self.panel.lengths[picks.series])
        row_tokens = request.row_tokens(np.minimum(picks.origins, request.history)) * present
        tokens = np.cumsum(row_tokens.sum(axis=1) * columns.shape[1])
        groups = int(np.abs(tokens - request.tokens).argmin()) + 1
        picks = _Picks(picks.series[:groups], picks.origins[:groups], picks.examples)
        build = partial(self._build, request, picks, columns[:groups])
        return Draw(self.label, request.kind, groups, int(tokens[groups - 1]), int(rng.integers(2**63)), build)

    def _anchors(self, request: Request, count: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """A series and a forecast start for each group."""
        lengths = self.panel.lengths
        if request.held_out_from is not None:
            windows = int(self.held_out_windows)
            numbers = np.arange(request.held_out_from, min(request.held_out_from + count, windows))
            # A large prime stride visits each window once, spread over series and time.
            back, series = np.divmod(numbers * 2_147_483_647 % windows, len(lengths))
            return series, np.maximum(lengths[series] - (back + 1) * self.horizon, self.train_ends[series])
        series = rng.integers(len(lengths), size=count)
        ends = self.train_ends[series]
        latest = np.maximum(ends - request.horizon, np.minimum(ends * 3 // 4, ends - 1))
        earliest = np.clip(latest // 3, 2, request.history)
        return series, rng.integers(earliest, latest + 1)

    def _with_companions(self, request: Request, series: np.ndarray, origins: np.ndarray, rng: Generator) -> _Picks:
        clusters = self.panel.clusters[series]
        first = np.searchsorted(self.sorted_clusters, clusters)
        size = np.searchsorted(self.sorted_clusters, clusters, side="right") - first
        members = np.arange(request.group_size(rng, request.max_group))
        if not self.all_columns and (size.max() == 1 or rng.random() < EXAMPLE_SHARE):
            # An example ends before the scored window's forecast starts.
            earlier = (origins[:, None] - request.horizon) * rng.uniform(0.3, 1, (len(series), len(members)))
            earlier[:, 0] = origins
            return _Picks(np.repeat(series[:, None], len(members), axis=1), earlier.astype(np.int64), examples=True)
        # Steps of a random size through the cluster never meet a series twice.
        stride = rng.integers(1, np.maximum(size // len(members), 1) + 1)
        places = ((self.rank[series] - first)[:, None] + stride[:, None] * members) % size[:, None]
        mates = self.by_cluster[first[:, None] + places]
        at_one_time = (self.panel.starts[series] + origins)[:, None] - self.panel.starts[mates]
        return _Picks(mates, np.where(members < size[:, None], at_one_time, 0), examples=False)

    def _columns(self, request: Request, groups: int, rng: Generator) -> np.ndarray:
        """(group, column). Groups differ only in which targets they hold."""
        if self.all_columns:
            columns = np.arange(len(self.panel.columns))
        elif request.kind in ("univariate", "cross_learning"):
            return rng.choice(self.targets, (groups, 1))
        elif request.kind == "multivariate":
            columns = rng.permutation(self.targets)[: request.group_size(rng, len(self.targets))]
        else:
            covariates = rng.permutation(self.covariates)[: request.max_group - 1]
            targets = rng.integers(1, min(len(self.targets), request.max_group - len(covariates)) + 1)
            columns = np.concatenate([rng.permutation(self.targets)[:targets], covariates])
        return np.broadcast_to(columns, (groups, len(columns)))

    def _build(self, request: Request, picks: _Picks, columns: np.ndarray, rng: Generator) -> Windows:
        groups, members = picks.series.shape
        series, origins = picks.series.ravel(), picks.origins.ravel()
        validating = request.held_out_from is not None
        history = int(min(request.history, origins.max()))
        ends = self.panel.lengths[series] if validating else self.train_ends[series]
        block = self.panel.cut(series, origins, history, request.horizon, columns.repeat(members, axis=0), ends)
        roles = [self.panel.columns[index] for index in columns[0]]
        windows, kept = build_windows(block, roles, history, np.arange(groups).repeat(members), request.kind)

        member = np.nonzero(kept)[0]
        if picks.examples:
            is_example = member % members > 0
            windows = replace(windows, known=is_example, scored=~is_example)
        elif validating:
            windows = replace(windows, scored=windows.scored & (origins >= self.train_ends[series])[member])
        elif request.kind == "univariate" and rng.random() < self.mixup:
            windows = mix_up(windows, rng)
        return windows
