"""Which part of each trained tensor a rank updates, and how those parts travel between ranks."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

import torch
import torch.distributed as dist
from torch import Tensor


class Layout:
    """Every rank updates all of every tensor, or under ZeRO one flat slice that holds a part of each.

    ZeRO 1 and 2 lay the tensors end to end and cut that row evenly. ZeRO 3 cuts each tensor evenly.
    Tensors are known by their position in `shapes`.
    """

    def __init__(self, shapes: Sequence[torch.Size], rank: int = 0, ranks: int = 1, zero_stage: int = 0) -> None:
        self.shapes, self.rank, self.ranks, self.zero_stage = shapes, rank, ranks, zero_stage
        self.sizes = [shape.numel() for shape in shapes]
        if zero_stage == 3:
            *self._starts, self.slice_length = accumulate((math.ceil(size / ranks) for size in self.sizes), initial=0)
        else:
            *self._starts, total = accumulate(self.sizes, initial=0)
            self.slice_length = 2 * math.ceil(total / (2 * ranks))  # DeepSpeed pads a slice to an even length

    def span(self, index: int, rank: int) -> range:
        """The entries of a flattened tensor that `rank` updates."""
        whole = range(self.sizes[index])
        if not self.zero_stage:
            return whole
        length = math.ceil(len(whole) / self.ranks) if self.zero_stage == 3 else self.slice_length
        start = rank * length - (0 if self.zero_stage == 3 else self._starts[index])
        return whole[max(start, 0) : max(start + length, 0)]

    def part_of(self, whole: Tensor, index: int, rank: int) -> Tensor:
        span = self.span(index, rank)
        return whole.flatten()[span.start : span.stop] if self.zero_stage else whole

    def parts_in(self, flat: Tensor, rank: int) -> list[Tensor]:
        """A view of each tensor's part in a rank's ZeRO slice."""
        if len(flat) != self.slice_length:
            raise RuntimeError(
                f"DeepSpeed's slice has {len(flat):,} entries, not {self.slice_length:,}: this release of it lays "
                "weights out in another way. Install the one in requirements.lock."
            )
        parts = []
        for index, start in enumerate(self._starts):
            span = self.span(index, rank)
            first = start if self.zero_stage == 3 else max(start - rank * self.slice_length, 0)
            parts.append(flat[first : first + len(span)])
        return parts

    def collect(self, parts: Mapping[int, Tensor], owners: Mapping[int, int]) -> dict[int, Tensor]:
        """From every rank's parts to the whole tensors that this rank owns. All ranks call this."""
        mine = [index for index, owner in owners.items() if owner == self.rank]
        if not self.zero_stage:
            return {index: parts[index] for index in mine}
        received = self._exchange(
            [[parts[index] for index in owners if owners[index] == rank] for rank in range(self.ranks)],
            [[len(self.span(index, rank)) for index in mine] for rank in range(self.ranks)],
            like=next(iter(parts.values())),
        )
        return {index: torch.cat(cut).view(self.shapes[index]) for index, *cut in zip(mine, *received, strict=True)}

    def hand_out(self, wholes: Mapping[int, Tensor], owners: Mapping[int, int], like: Tensor) -> dict[int, Tensor]:
        """The reverse of `collect`; the parts come flat. `like` gives their type, as a rank may own nothing."""
        owned = [[index for index in owners if owners[index] == rank] for rank in range(self.ranks)]
        received = self._exchange(
            [[self.part_of(wholes[index], index, rank) for index in owned[self.rank]] for rank in range(self.ranks)],
            [[len(self.span(index, self.rank)) for index in indices] for indices in owned],
            like,
        )
        return {i: part for sent in zip(owned, received, strict=True) for i, part in zip(*sent, strict=True)}

    def _exchange(self, outgoing: list[list[Tensor]], sizes: list[list[int]], like: Tensor) -> list[list[Tensor]]:
        """Send each rank its tensors, and get flat ones of the given sizes from each, in one collective."""
        flat = [[part.flatten() for part in parts] for parts in outgoing]
        if self.ranks == 1:
            return flat
        # What a rank has for itself stays where it is.
        own, flat[self.rank], sizes[self.rank] = flat[self.rank], [], []
        totals = [sum(from_one) for from_one in sizes]
        sent = torch.cat([like.new_empty(0), *(part for parts in flat for part in parts)])
        received = like.new_empty(sum(totals))
        dist.all_to_all_single(received, sent, totals, [sum(map(len, parts)) for parts in flat])
        blocks = enumerate(received.split(totals))
        return [own if rank == self.rank else list(block.split(sizes[rank])) for rank, block in blocks]
