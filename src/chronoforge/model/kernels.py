"""Attention within contiguous sets of tokens: bucket by bucket, or as one variable-length kernel."""

import threading

import torch
import torch.nn.functional as F
from torch import Tensor

from chronoforge.batch import Sets

SMALL_BUCKET = 2**24  # multiplications in Q K^T
SCORES_AT_ONCE = 2**23
SHORT_SET = 64  # a GPU's fused kernels work on tiles of this many tokens or more
MAX_VARLEN_SETS = 65_535  # the kernel's grid


class _WithoutCudnn:
    """cuDNN builds a graph for each new shape, and nearly every batch has one.

    torch has one switch for all threads, so the first to enter turns it off and the last to leave restores it.
    """

    def __init__(self) -> None:
        self.lock, self.inside, self.was_on = threading.Lock(), 0, True

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self.was_on = torch.backends.cuda.cudnn_sdp_enabled()
                torch.backends.cuda.enable_cudnn_sdp(False)
            self.inside += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                torch.backends.cuda.enable_cudnn_sdp(self.was_on)


_WITHOUT_CUDNN = _WithoutCudnn()


def attend(q: Tensor, k: Tensor, v: Tensor, sets: Sets, heads: int, varlen: bool = False) -> Tensor:
    """Each of (token, heads x dim) in, and the same for the queries out."""
    q, k, v = (x.unflatten(1, (heads, -1)) for x in (q, k, v))
    if varlen and len(sets.key_starts) <= MAX_VARLEN_SETS:
        from torch.nn.attention.varlen import varlen_attn

        _, queries, keys = map(max, zip(*sets.buckets, strict=True))
        # A window as wide as any set changes nothing, but torch 2.14 has no other way to rule out cuDNN.
        whole = varlen_attn(q, k, v, sets.query_starts, sets.key_starts, queries, keys, window_size=(keys, keys))
        return whole.flatten(1)  # type: ignore[union-attr]

    pieces = []
    for count, queries, keys in sets.buckets:
        most = max(1, SCORES_AT_ONCE // (heads * queries * keys)) if v.is_cpu else count
        pieces += [(min(most, count - first), queries, keys) for first in range(0, count, most)]
    split = (_split(x, [piece[0] * piece[axis] for piece in pieces]) for x, axis in ((q, 1), (k, 2), (v, 2)))
    mixed = [
        _attend_bucket(*(x.unflatten(0, (count, -1)).transpose(1, 2) for x in parts)).transpose(1, 2).flatten(0, 1)
        for (count, _, _), *parts in zip(pieces, *split, strict=True)
    ]
    return (mixed[0] if len(mixed) == 1 else torch.cat(mixed)).flatten(1)


def _split(x: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    return (x,) if len(sizes) == 1 else x.split(sizes)  # a split's gradient is a copy


def _attend_bucket(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """(set, head, token, dim). Plain products beat the fused kernels in bfloat16 on a CPU, and on short sets."""
    dtype, keys = v.dtype, k.shape[2]
    small = v.is_cpu and torch.is_grad_enabled() and q.numel() * keys < SMALL_BUCKET
    if not small and (dtype == torch.float32 if v.is_cpu else keys >= SHORT_SET):
        with _WITHOUT_CUDNN:
            return F.scaled_dot_product_attention(q, k, v)
    # In bfloat16 a CPU compiles each new shape first, which outlasts a small bucket's whole work in float32.
    work = torch.float32 if small else dtype
    q, k, v = (x.to(work, memory_format=torch.contiguous_format).contiguous() for x in (q, k, v))
    return ((q @ k.mT).mul_(q.shape[-1] ** -0.5).softmax(-1) @ v).to(dtype)
