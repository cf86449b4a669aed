"""Where data meets the model: raw windows, and their packing into one flat run of tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from chronoforge.config.architecture import KINDS, Architecture, Kind

Steps = TypeVar("Steps", int, np.ndarray)

FLAT_SCALE = 1e-5  # the format's stand-in for a standard deviation of zero
LABEL_LIMIT = 74.0  # standard deviations, or 5 after asinh: bounds what one wild window adds to the loss


@dataclass(frozen=True)
class Windows:
    """Rows that align at the forecast start. NaN is a missing value, or the time before a series began."""

    values: np.ndarray  # (row, history + horizon), in the data's units
    history: int
    groups: np.ndarray  # (row,) rows with the same number see each other
    known: np.ndarray  # (row,) True where the model sees the future
    scored: np.ndarray  # (row,) True where a forecast is wanted
    kind: Kind = "univariate"

    @property
    def horizon(self) -> int:
        return self.values.shape[1] - self.history

    def select(self, rows: np.ndarray) -> Self:
        return replace(
            self, values=self.values[rows], groups=self.groups[rows], known=self.known[rows], scored=self.scored[rows]
        )


@dataclass(frozen=True)
class Scaling:
    """Mean and standard deviation of each row's history, each (row, 1) in float64."""

    mean: np.ndarray
    deviation: np.ndarray
    flat: np.ndarray  # True where the history never varied

    @classmethod
    def of(cls, history: np.ndarray) -> Self:
        low = np.fmin.reduce(history, axis=1, keepdims=True).astype(np.float64)
        span = np.fmax.reduce(history, axis=1, keepdims=True) - low
        flat, empty = ~(span > 0), np.isnan(low)
        span[flat], low[empty] = 1.0, 0.0
        # Moments are taken on [0, 1], where neither a huge offset nor a huge square loses digits.
        unit = (history - low) / span
        missing = np.isnan(unit)
        count = np.maximum(history.shape[1] - missing.sum(axis=1, keepdims=True), 1)
        unit[missing] = 0.0
        mean = unit.sum(axis=1, keepdims=True) / count
        variance = np.einsum("rt,rt->r", unit, unit)[:, None] / count - mean**2
        deviation = np.where(flat, np.where(empty, 1.0, FLAT_SCALE), span * np.sqrt(variance))
        return cls(low + span * mean, deviation, flat)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.mean) / self.deviation).clip(-1e30, 1e30).astype(np.float32)


class Sets(NamedTuple):
    """Runs of neighbouring tokens that attend to each other."""

    buckets: list[tuple[int, int, int]]  # (sets, queries in each, keys in each)
    query_starts: Tensor  # (set + 1,) as a variable-length kernel takes them
    key_starts: Tensor

    @classmethod
    def of(cls, counts: np.ndarray, queries: np.ndarray, keys: np.ndarray) -> Self:
        starts = (np.append(0, sizes.repeat(counts).cumsum()).astype(np.int32) for sizes in (queries, keys))
        buckets = list(zip(counts.tolist(), queries.tolist(), keys.tolist(), strict=True))
        return cls(buckets, *map(torch.from_numpy, starts))


class Peers(NamedTuple):
    """Tokens that share their group and position with another token. All others attend to themselves."""

    tokens: Tensor  # ordered so that each set of peers is contiguous, small sets first
    sets: Sets


@dataclass
class Batch:
    """Only the tokens that can reach a forecast: no padding, and no history patch without an observation."""

    patches: Tensor  # (token, step) scaled values, NaN where unseen
    positions: Tensor  # (token,) history below 0, REG at 0, future from 1
    rows: Sets
    peers: Peers
    future: Tensor  # the tokens at forecast positions
    future_rows: Sets  # with only those for queries
    future_peers: Peers  # counted within `future`
    outputs: Tensor  # the scored rows' tokens, counted within `future`, in the order that the rows came in
    labels: Tensor  # (output, step) scaled actuals, NaN where not scored
    kinds: Tensor  # (output,) index into KINDS
    scalings: list[Scaling]  # one for each Windows

    def to(self, device: torch.device) -> Self:
        return self.moved(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> Self:
        return self.moved(Tensor.pin_memory)

    def moved(self, move: Callable[[Tensor], Tensor]) -> Self:
        def field_moved(value: Any) -> Any:
            if isinstance(value, Sets | Peers):
                return type(value)(*map(field_moved, value))
            return move(value) if isinstance(value, Tensor) else value

        return replace(self, **{field.name: field_moved(getattr(self, field.name)) for field in fields(self)})


class _Tokens(NamedTuple):
    """Tokens in the order of their rows."""

    patches: np.ndarray
    positions: np.ndarray
    slots: np.ndarray  # equal for tokens of one group at one position
    scored: np.ndarray
    row_tokens: np.ndarray  # (row,)
    row_future: np.ndarray  # (row,)
    labels: np.ndarray
    kinds: np.ndarray


def patch_count(steps: Steps, patch_size: int) -> Steps:
    """Patches that cover `steps`; the last may be partly empty."""
    return (steps + patch_size - 1) // patch_size


def row_tokens(history: int | np.ndarray, horizon: int, patch_size: int) -> np.ndarray:
    """Tokens in a fully observed row."""
    return np.asarray(patch_count(np.asarray(history), patch_size) + 1 + patch_count(horizon, patch_size))


def label_limit(architecture: Architecture) -> float:
    return float(np.arcsinh(LABEL_LIMIT)) if architecture.asinh else LABEL_LIMIT


def pack(parts: Sequence[Windows], architecture: Architecture) -> Batch:
    scalings = [Scaling.of(part.values[:, : part.history]) for part in parts]
    pieces, first_slot = [], 0
    for part, scaling in zip(parts, scalings, strict=True):
        pieces.append(_tokenise(part, scaling, architecture, first_slot))
        first_slot = pieces[-1].slots.max(initial=first_slot) + 1
    tokens = _Tokens(*(np.concatenate(arrays) for arrays in zip(*pieces, strict=True)))

    # Rows of one shape become neighbours, so time attention works on views.
    stride = tokens.row_future.max() + 1
    shapes = tokens.row_tokens * stride + tokens.row_future
    order = np.argsort(np.repeat(shapes, tokens.row_tokens), kind="stable")
    distinct, counts = np.unique(shapes, return_counts=True)
    positions, slots = tokens.positions[order], tokens.slots[order]
    future = np.flatnonzero(positions > 0)
    outputs = np.flatnonzero(tokens.scored[order[future]])
    return Batch(
        patches=torch.from_numpy(tokens.patches[order]),
        positions=torch.from_numpy(positions),
        rows=Sets.of(counts, distinct // stride, distinct // stride),
        peers=_peers(slots),
        future=torch.from_numpy(future),
        future_rows=Sets.of(counts, distinct % stride, distinct // stride),
        future_peers=_peers(slots[future]),
        outputs=torch.from_numpy(outputs[np.argsort(order[future[outputs]])]),
        labels=torch.from_numpy(tokens.labels),
        kinds=torch.from_numpy(tokens.kinds),
        scalings=scalings,
    )


def _tokenise(part: Windows, scaling: Scaling, architecture: Architecture, first_slot: int) -> _Tokens:
    size = architecture.patch_size
    past, future = patch_count(part.history, size), patch_count(part.horizon, size)
    scaled = scaling.standardise(part.values)
    limit = label_limit(architecture)
    if architecture.asinh:
        np.arcsinh(scaled, out=scaled)

    steps = np.full((len(scaled), (past + 1 + future) * size), np.nan, np.float32)
    steps[:, past * size - part.history : past * size] = scaled[:, : part.history]
    ahead = steps[:, (past + 1) * size :]
    ahead[:, : part.horizon] = scaled[:, part.history :]
    labels = ahead[part.scored].clip(-limit, limit)
    labels[(scaling.flat[:, 0] | part.known)[part.scored]] = np.nan  # a flat history gives no scale to score on
    ahead[~part.known] = np.nan

    patches = steps.reshape(len(scaled), past + 1 + future, size)
    kept = np.ones(patches.shape[:2], bool)
    kept[:, :past] = ~np.isnan(patches[:, :past]).all(axis=2)
    row, column = np.nonzero(kept)
    groups = np.unique(part.groups, return_inverse=True)[1]
    return _Tokens(
        patches=patches[kept],
        positions=column - past,
        slots=first_slot + groups[row] * kept.shape[1] + column,
        scored=part.scored[row],
        row_tokens=kept.sum(axis=1),
        row_future=np.full(len(kept), future),
        labels=labels.reshape(-1, size),
        kinds=np.full(len(labels) * future, KINDS.index(part.kind)),
    )


def _peers(slots: np.ndarray) -> Peers:
    sizes = np.bincount(slots)[slots]
    shared = np.flatnonzero(sizes > 1)
    shared = shared[np.lexsort((slots[shared], sizes[shared]))]
    tokens_by_size = np.bincount(sizes[shared])
    found = np.flatnonzero(tokens_by_size)
    return Peers(torch.from_numpy(shared), Sets.of(tokens_by_size[found] // found, found, found))
