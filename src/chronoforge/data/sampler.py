"""The global batch of a step: a pure function of (seed, step), shared out between ranks by tokens."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, default_rng

from chronoforge.batch import Windows, patch_count
from chronoforge.config.architecture import KINDS, Kind
from chronoforge.config.schema import Config, DataConfig
from chronoforge.data.augment import augment
from chronoforge.data.draws import Draw, DrawSource, Request
from chronoforge.errors import InputError

DRAWS_PER_STEP, MAX_DRAW_TOKENS = 8, 2048
FAR_SHARE = 0.25
_TRAINING, _VALIDATION = 0, 1


class _Stage(NamedTuple):
    data: DataConfig
    shares: np.ndarray  # (source, kind)
    plain_loss: bool


class Sampler:
    def __init__(self, config: Config, sources: Sequence[DrawSource], patch_size: int) -> None:
        self.config, self.sources, self.patch_size = config, sources, patch_size
        later = [source.weight for source in sources]
        stated = [spec.first_weight for spec in config.data.sources]
        first = [weight if own is None else own for weight, own in zip(later, stated, strict=True)]
        early, plain = _first_stage(config.data), bool(config.data.first_stage and config.data.first_stage.plain_loss)
        self.stages = [
            _Stage(early, _joint_shares(early, sources, first if any(first) else later), plain),
            _Stage(config.data, _joint_shares(config.data, sources, later), False),
        ]
        self.draw_tokens = min(config.train.batch_tokens // DRAWS_PER_STEP, MAX_DRAW_TOKENS)

    def stage(self, step: int) -> _Stage:
        """`step` counts from 0."""
        first = self.config.data.first_stage
        return self.stages[0 if first and step < int(first.share * self.config.train.steps) else 1]

    def plan(self, step: int) -> list[Draw]:
        rng = default_rng([self.config.run.seed, _TRAINING, step])
        data, shares, _ = self.stage(step)
        cumulative = np.cumsum(shares)
        draws: list[Draw] = []
        left = self.config.train.batch_tokens
        while not draws or left > max(self.draw_tokens, draws[-1].tokens) // 2:
            source, kind = divmod(int(np.searchsorted(cumulative, rng.random() * cumulative[-1], "right")), len(KINDS))
            request = self._request(KINDS[kind], data, min(left, self.draw_tokens), None, rng)
            draws.append(self.sources[source].plan(request, rng))
            left -= draws[-1].tokens
        return draws

    def plan_validation(self) -> list[Draw]:
        """The same windows at every step: held-out time of real sources, and unseen synthetic draws."""
        rng = default_rng([self.config.run.seed, _VALIDATION])
        data, shares, _ = self.stage(self.config.train.steps)
        # Rare kinds get as many tokens as common ones, so that each kind's figure means something.
        by_kind = shares.sum(axis=0)
        budgets = self.config.train.validation_tokens * shares / np.maximum(by_kind, 1e-12) / (by_kind > 0).sum()
        draws = []
        for source, kind in np.argwhere(shares > 0):
            left, taken = budgets[source, kind], 0
            while left > 0 and taken < self.sources[source].held_out_windows:
                request = self._request(KINDS[kind], data, int(min(left, 512)) + 1, taken, rng)
                draws.append(self.sources[source].plan(request, rng))
                left, taken = left - draws[-1].tokens, taken + draws[-1].groups
        return draws

    def build(self, draw: Draw, training: bool = True) -> Windows:
        rng = default_rng(draw.seed)
        windows = draw.build(rng)
        return augment(windows, rng) if training and self.config.data.augment else windows

    def _request(self, kind: Kind, data: DataConfig, tokens: int, held_out_from: int | None, rng: Generator) -> Request:
        history = _length(rng, data.min_context, data.longest_history)
        # Far futures of short histories are cheap to score, and would crowd out the rest if they were common.
        reach = 2 * history if rng.random() < FAR_SHARE else max(history // 2, data.min_horizon or 0)
        # Long histories are dear, and would hardly count if most of them scored only a few steps.
        least = data.min_horizon and max(data.min_horizon, history // 8 * (rng.random() < 0.5))
        horizon = _length(rng, least, min(data.horizon, reach) if data.min_horizon else data.horizon)
        # The rest of the last patch costs nothing more to score, but a known future may end inside a patch.
        if kind in ("univariate", "multivariate") or rng.random() < 0.5:
            horizon = min(patch_count(horizon, self.patch_size) * self.patch_size, data.horizon)
        return Request(kind, history, horizon, tokens, self.patch_size, data.max_group, held_out_from)


def share_out(draws: Sequence[Draw], parts: int) -> list[list[Draw]]:
    """Balance by tokens: the largest draw goes to the lightest part."""
    shares: list[list[Draw]] = [[] for _ in range(parts)]
    loads = [(0, part) for part in range(parts)]
    for draw in sorted(draws, key=lambda draw: -draw.tokens):
        load, part = loads[0]
        shares[part].append(draw)
        heapq.heapreplace(loads, (load + draw.tokens, part))
    return shares


def _length(rng: Generator, shortest: int | None, longest: int) -> int:
    if shortest is None or shortest >= longest:
        return longest
    return round(np.exp(rng.uniform(np.log(shortest), np.log(longest))))


def _first_stage(data: DataConfig) -> DataConfig:
    """It stays within what `data` allows."""
    if not (stage := data.first_stage):
        return data
    kinds = data.kinds
    if kinds and stage.kinds:
        # Never quite 0, so that a source which has none of the stage's kinds still supplies its own.
        kinds = kinds.but(**{kind: (weight + 1e-12) * (getattr(kinds, kind) > 0) for kind, weight in stage.kinds})
    return data.but(
        context=min(stage.context, data.longest_history),
        horizon=min(stage.horizon, data.horizon),
        min_context=stage.min_context or data.min_context,
        min_horizon=stage.min_horizon or data.min_horizon,
        kinds=kinds,
        max_group=min(stage.max_group or data.max_group, data.max_group),
    )


def _joint_shares(data: DataConfig, sources: Sequence[DrawSource], given: Sequence[float]) -> np.ndarray:
    """(source, kind) shares that give each source its weight, and each kind its own as far as the sources allow."""
    weights = np.array(given)[:, None] / sum(given)
    if data.kinds is None:
        return weights * [[kind == source.own_kind for kind in KINDS] for source in sources]
    wanted = np.array([getattr(data.kinds, kind) for kind in KINDS])
    shares = wanted * [[kind in source.kinds for kind in KINDS] for source in sources]
    for source, offered in zip(sources, shares, strict=True):
        if not offered.any():
            raise InputError(
                f"{source.label} can only supply {', '.join(source.kinds)}; give one a weight in data.kinds."
            )
    for _ in range(20):  # iterative proportional fitting
        shares *= wanted / np.maximum(shares.sum(axis=0), 1e-12)
        shares *= weights / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
    return shares
