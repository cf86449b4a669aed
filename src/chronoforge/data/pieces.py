"""Arrays larger than memory. They lie in unnamed temporary files, and are worked on a piece at a time.

A mapped page stays resident once it has been touched, so whoever reads or writes one says how much, with `used`.
"""

import mmap
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from chronoforge.errors import InputError

PIECE = 2**21  # values at a time; no result depends on it
SCATTERED = 1024  # values that it costs to reach one at a random place, as the kernel maps the pages around it too

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_used = 0


def used(values: int) -> None:
    global _used
    _used += values
    if _used >= PIECE // 2:
        _used = 0
        for mapping in list(_mappings):
            mapping.madvise(mmap.MADV_DONTNEED)  # the file keeps what was written


def slices(count: int, width: int = 1) -> Iterator[slice]:
    """Of items that have `width` values each. There is always one."""
    size = max(PIECE // max(width, 1), 1)
    for start in range(0, max(count, 1), size):
        yield slice(start, min(start + size, count))
        used(min(size, count - start) * width)


def whole_slices(widths: np.ndarray) -> Iterator[slice]:
    """As `slices`, for items of several widths."""
    edges, start = np.append(0, np.cumsum(widths)), 0
    while True:
        stop = min(max(int(np.searchsorted(edges, edges[start] + PIECE, side="right")) - 1, start + 1), len(widths))
        yield slice(start, stop)
        used(int(edges[stop] - edges[start]))
        if (start := stop) == len(widths):
            return


class Spool:
    """An array that grows at its end, and moves to a file once it is large."""

    def __init__(self) -> None:
        self.parts: list[np.ndarray] = []
        self.file: IO[bytes] | None = None
        self.size = 0  # in bytes

    def add(self, part: np.ndarray) -> None:
        self.parts.append(part)
        self.dtype, self.shape, self.size = part.dtype, part.shape[1:], self.size + part.nbytes
        if self.size > 16 * PIECE:
            try:
                self.file = self.file or tempfile.TemporaryFile()  # noqa: SIM115
                for waiting in self.parts:
                    self.file.write(np.ascontiguousarray(waiting).data)
                self.file.flush()
            except OSError as error:
                raise InputError(
                    f"This table needs temporary files, and {tempfile.gettempdir()} did not take them ({error}). "
                    "Set TMPDIR to a folder with more room."
                ) from None
            self.parts.clear()

    def array(self) -> np.ndarray:
        if not self.file:
            return self.parts[0] if len(self.parts) == 1 else np.concatenate(self.parts)
        with self.file:
            _mappings.add(mapping := mmap.mmap(self.file.fileno(), 0))
        return np.frombuffer(mapping, self.dtype).reshape(-1, *self.shape)


def joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    return joined_each([part] for part in parts)[0]


def joined_each(pieces: Iterable[Iterable[np.ndarray]]) -> list[np.ndarray]:
    """Each piece has a part of several arrays."""
    spools: dict[int, Spool] = {}
    for piece in pieces:
        for place, part in enumerate(piece):
            spools.setdefault(place, Spool()).add(part)
    return [spool.array() for spool in spools.values()]


def filled(shape: tuple[int, ...], value: float, dtype: np.dtype | type | None = None) -> np.ndarray:
    parts = slices(int(np.prod(shape)))
    return joined(np.full(part.stop - part.start, value, dtype) for part in parts).reshape(shape)


def mapped(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """`function` is given the same piece of each array."""
    return joined(function(*(array[part] for array in arrays)) for part in slices(len(arrays[0])))


def tallied(codes: np.ndarray, count: int, flags: np.ndarray | None = None) -> np.ndarray:
    """How often each code occurs, or how often where it is flagged."""
    totals = np.zeros(count, np.int64)
    for part in slices(len(codes)):
        totals += np.bincount(codes[part] if flags is None else codes[part][flags[part]], minlength=count)
    return totals


def table_pieces(table: pa.Table) -> Iterator[pa.Table]:
    return (table[part] for part in slices(len(table), table.num_columns))


def spooled(tables: Iterable[pa.Table]) -> list[pa.Table]:
    """The same tables, in a file once they are large."""
    spool, spans = Spool(), []
    for table in tables:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write(table)
        spans.append((spool.size, sink.tell()))
        spool.add(np.frombuffer(sink.getvalue(), np.uint8))
    content, kept = pa.py_buffer(spool.array()), []
    for span in spans:
        kept.append(pa.ipc.open_stream(content.slice(*span)).read_all())
        used(8 * SCATTERED * kept[-1].num_columns)
    return kept
