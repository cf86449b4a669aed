"""Drawing groups from real series, with the end of each series held out for validation."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from chronoforge.batch import Windows
from chronoforge.config.architecture import KINDS, Kind
from chronoforge.config.schema import Config, DataConfig
from chronoforge.config.sources import RealSpec
from chronoforge.data.augment import mix_up
from chronoforge.data.corpus.store import MIN_STEPS, Store
from chronoforge.data.draws import Draw, Request
from chronoforge.data.grouping import example_origins
from chronoforge.data.held_out import train_ends
from chronoforge.data.panel import Panel
from chronoforge.data.similar import nearest
from chronoforge.data.tables.steps.timeline import Timeline
from chronoforge.data.windows import COMPANION, EXAMPLE, SCORED, build_windows
from chronoforge.errors import InputError, notice

EXAMPLE_SHARE = 0.25  # of cross-learning groups, where a series has others beside it
SEARCHED_MATES = 1024  # a larger cluster is sampled, so that a window costs the same in any corpus


class _Picks(NamedTuple):
    series: np.ndarray  # (group, member)
    origins: np.ndarray  # (group, member) the first forecast step, counted from the series' start
    parts: np.ndarray  # (member,) SCORED, COMPANION or EXAMPLE


class RealSource:
    def __init__(self, source: RealSpec, panel: Panel, timeline: Timeline | None, data: DataConfig) -> None:
        self.label, self.weight, self.mixup = source.label, source.weight, source.mixup
        self.panel, self.horizon = panel, data.horizon
        self.all_columns = data.kinds is None
        self.targets, self.covariates = panel.with_role("target"), panel.with_role("known", "past")

        self.train_ends = train_ends(panel, timeline, data.horizon)
        self.trained = np.flatnonzero(self.train_ends >= MIN_STEPS - 1)
        self.first_origins = np.maximum(self.train_ends, MIN_STEPS // 2)  # for validation
        self.validated = np.flatnonzero(self.first_origins < panel.lengths)
        held_out = int((panel.lengths - self.first_origins).max())
        self.held_out_windows: float = len(self.validated) * max(1, held_out // data.horizon)

        self.by_cluster = np.argsort(panel.clusters, kind="stable")
        self.cluster_firsts = np.searchsorted(panel.clusters[self.by_cluster], panel.clusters)
        self.cluster_sizes = np.searchsorted(panel.clusters[self.by_cluster], panel.clusters, side="right")
        self.cluster_sizes -= self.cluster_firsts
        self.rank = np.argsort(self.by_cluster)
        available = [True, True, len(self.targets) > 1, len(self.covariates) > 0]
        self.kinds = tuple(kind for kind, offered in zip(KINDS, available, strict=True) if offered)
        self.grouping = grouping = source.grouping.but(
            together=source.together or bool(getattr(source, "group_by", None))
        )
        self.own_kind: Kind = self.kinds[-1] if len(self.kinds) > 2 else "univariate"
        if grouping.together or grouping.similar or grouping.examples:
            self.own_kind = "cross_learning"

    @classmethod
    def of(cls, source: RealSpec, store: Store, config: Config) -> Self:
        season = source.season or store.description.get("season")
        if source.aligned and not season:
            raise InputError(f"{source.label} has aligned examples but no calendar to align them by. Give it a season.")
        panel = store.open()
        opened = cls(source.but(season=season), panel, store.timeline(panel), config.data)
        if not len(opened.trained):
            raise InputError(
                f"{source.label} has no series to train on before the time that is held out. Give more data."
            )
        if late := len(panel.lengths) - len(opened.trained):
            notice(
                f"{source.label}: {late:,} series begin in the time that is held out, and serve for validation only."
            )
        return opened

    def plan(self, request: Request, rng: Generator) -> Draw:
        most = max(1, request.tokens // int(request.row_tokens(np.array(1))))
        series, origins = self._anchors(request, most, rng)
        picks = _Picks(series[:, None], origins[:, None], np.array([SCORED]))
        if request.kind == "cross_learning":
            picks = self._grouped(request, picks, rng)
        columns = self._columns(request, len(series), rng)

        present = (picks.origins > 0) & (picks.origins - request.history < self.panel.lengths[picks.series])
        row_tokens = request.row_tokens(np.minimum(picks.origins, request.history)) * present
        tokens = np.cumsum(row_tokens.sum(axis=1) * columns.shape[1])
        groups = int(np.abs(tokens - request.tokens).argmin()) + 1
        picks = _Picks(picks.series[:groups], picks.origins[:groups], picks.parts)
        build = partial(self._build, request, picks, columns[:groups])
        return Draw(self.label, request.kind, groups, int(tokens[groups - 1]), int(rng.integers(2**63)), build)

    def _anchors(self, request: Request, count: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """A series and a forecast start for each group."""
        lengths = self.panel.lengths
        if request.held_out_from is not None:
            windows = int(self.held_out_windows)
            numbers = np.arange(request.held_out_from, min(request.held_out_from + count, windows))
            # A large prime stride visits each window once, spread over series and time.
            back, nth = np.divmod(numbers * 2_147_483_647 % windows, len(self.validated))
            series = self.validated[nth]
            return series, np.maximum(lengths[series] - (back + 1) * self.horizon, self.first_origins[series])
        series = self.trained[rng.integers(len(self.trained), size=count)]
        ends = self.train_ends[series]
        latest = np.maximum(ends - request.horizon, np.minimum(ends * 3 // 4, ends - 1))
        earliest = np.clip(latest // 3, 2, request.history)
        return series, rng.integers(earliest, latest + 1)

    def _grouped(self, request: Request, anchors: _Picks, rng: Generator) -> _Picks:
        grouping, picks, size = self.grouping, anchors, request.group_size(rng, request.max_group)
        has_mates = self.cluster_sizes[anchors.series].max() > 1
        free = not (self.all_columns or grouping.similar or grouping.examples)
        if free and (not has_mates or rng.random() < EXAMPLE_SHARE):
            # An example ends before the scored window's forecast starts.
            earlier = (anchors.origins - request.horizon) * rng.uniform(0.3, 1, (len(anchors.series), size - 1))
            return _with_examples(anchors, earlier.astype(np.int64)[:, None])
        if grouping.similar:
            # These stand in for the neighbours, so that only the rank that builds a group searches for them.
            picks = self._with_mates(anchors, grouping.similar + 1, rng)
            picks.parts[1:] = COMPANION
        elif grouping.together or not grouping.examples:
            picks = self._with_mates(anchors, size, rng)
        if grouping.examples:
            origins = picks.origins[:, picks.parts == SCORED]
            picks = _with_examples(picks, example_origins(origins, grouping.season or 1, request.horizon, grouping))
        return picks

    def _with_mates(self, anchors: _Picks, count: int, rng: Generator) -> _Picks:
        """Each anchor, then others of its cluster at the same time."""
        series, members = anchors.series, np.arange(count)
        first, size = self.cluster_firsts[series], self.cluster_sizes[series]
        # Steps of a random size through the cluster never meet a series twice.
        stride = rng.integers(1, np.maximum(size // count, 1) + 1)
        mates = self.by_cluster[first + (self.rank[series] - first + stride * members) % size]
        at_one_time = self.panel.starts[series] + anchors.origins - self.panel.starts[mates]
        return _Picks(mates, np.where(members < size, at_one_time, 0), np.full(count, SCORED))

    def _with_neighbours(self, picks: _Picks, rng: Generator) -> _Picks:
        series, origins, starts = picks.series.copy(), picks.origins.copy(), self.panel.starts
        pools = self._with_mates(_Picks(series[:, :1], origins[:, :1], picks.parts[:1]), SEARCHED_MATES, rng)
        places = picks.parts == COMPANION
        for group, (pool, pool_origins) in enumerate(zip(pools.series, pools.origins, strict=True)):
            time = starts[pool[0]] + pool_origins[0]
            found = nearest(self.panel, pool[:1], pool[pool_origins > 0], time, self.grouping.similar)[0]
            series[group, places], origins[group, places] = found, np.where(found >= 0, time - starts[found], 0)
        return _Picks(series, origins, picks.parts)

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
        if COMPANION in picks.parts:
            picks = self._with_neighbours(picks, rng)
        groups, members = picks.series.shape
        series, origins = picks.series.ravel(), picks.origins.ravel()
        validating = request.held_out_from is not None
        history = int(min(request.history, origins.max()))
        ends = self.panel.lengths[series] if validating else self.train_ends[series]
        block = self.panel.cut(series, origins, history, request.horizon, columns.repeat(members, axis=0), ends)
        roles = [self.panel.columns[index] for index in columns[0]]
        parts = np.tile(picks.parts, groups)
        if validating:
            parts[(parts == SCORED) & (origins < self.train_ends[series])] = COMPANION
        windows, _ = build_windows(block, roles, history, np.arange(groups).repeat(members), request.kind, parts)
        if not validating and request.kind == "univariate" and rng.random() < self.mixup:
            windows = mix_up(windows, rng)
        return windows


def _with_examples(picks: _Picks, origins: np.ndarray) -> _Picks:
    """`origins` is (group, scored member, example)."""
    series = picks.series[:, picks.parts == SCORED].repeat(origins.shape[2], axis=1)
    parts = np.append(picks.parts, np.full(series.shape[1], EXAMPLE))
    return _Picks(np.hstack([picks.series, series]), np.hstack([picks.origins, origins.reshape(series.shape)]), parts)
