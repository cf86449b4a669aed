"""Group attention whose weights are not the learned ones."""

from functools import lru_cache

import torch
from einops import rearrange
from torch import Tensor

from chronoforge.batch import Sets


def set_means(v: Tensor, sets: Sets) -> Tensor:
    """Weights of 1 / size: each token gets the mean of its set."""
    means = [part.mean(1, keepdim=True).expand_as(part).flatten(0, 1) for part in _by_bucket(v, sets)]
    return torch.cat(means)


def shuffled_attention(q: Tensor, k: Tensor, v: Tensor, sets: Sets, heads: int, block: int) -> Tensor:
    """Learned weights, each row's on other rows handed to the wrong ones. Its own weight and entropy stay."""
    mixed = []
    for parts in zip(*(_by_bucket(x.float(), sets) for x in (q, k, v)), strict=True):
        queries, keys, values = (rearrange(x, "set row (head dim) -> set head row dim", head=heads) for x in parts)
        weights = (queries @ keys.mT * queries.shape[-1] ** -0.5).softmax(-1)
        moved = weights.gather(-1, derangements(heads, weights.shape[-1], block).to(v.device).expand_as(weights))
        mixed.append(rearrange(moved @ values, "set head row dim -> (set row) (head dim)"))
    return torch.cat(mixed).to(v.dtype)


@lru_cache(256)
def derangements(heads: int, size: int, seed: int) -> Tensor:
    """(head, row, key): a random cycle through each row's other keys. It is the same at every position."""
    chances = torch.rand(heads, size, size, generator=torch.Generator().manual_seed(seed))
    cycle = (chances + 2 * torch.eye(size)).argsort(-1)[..., :-1]  # a row's own key sorts last
    return torch.arange(size).repeat(heads, size, 1).scatter(-1, cycle, cycle.roll(1, -1))


def _by_bucket(x: Tensor, sets: Sets) -> list[Tensor]:
    """(set, row, width) for each size of set."""
    parts = x.split([count * size for count, size, _ in sets.buckets])
    return [part.unflatten(0, bucket[:2]) for part, bucket in zip(parts, sets.buckets, strict=True)]
