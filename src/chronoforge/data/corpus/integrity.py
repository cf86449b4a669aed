"""Checksums of prepared data, block by block, so that a large corpus pays only for what is read of it."""

import os
import weakref
from pathlib import Path

import numpy as np
import xxhash

from chronoforge.errors import InputError
from chronoforge.files import atomically

BLOCK = 1 << 16
CHECKED_AT_ONCE = 1 << 28  # a file up to this size is checked whole when it is opened


def sums_path(file: Path) -> Path:
    return file.with_suffix(".sums")


def write_sums(file: Path) -> None:
    with file.open("rb") as content, atomically(sums_path(file)) as staged:
        np.fromiter(map(xxhash.xxh3_64_intdigest, iter(lambda: content.read(BLOCK), b"")), "<u8").tofile(staged)


def damaged(folder: Path, cause: object) -> InputError:
    return InputError(f"The prepared data in {folder} is damaged ({cause}). Delete that folder, and run this again.")


class Guard:
    """Checks each block before it is first read through a memory map, where a cut file would kill the process."""

    def __init__(self, file: Path) -> None:
        self.file, self.descriptor = file, os.open(file, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        status = os.fstat(self.descriptor)
        self.size, self.modified = status.st_size, status.st_mtime_ns
        # A read-only store from before there were sums has only its size to go by.
        self.sums = np.fromfile(sums_path(file), "<u8") if sums_path(file).exists() else None
        self.unchecked = np.full(len(range(0, self.size, BLOCK)), self.sums is not None)
        if self.sums is not None and len(self.sums) != len(self.unchecked):
            raise damaged(file.parent, f"{file.name} has another size")
        if self.size <= CHECKED_AT_ONCE:
            self.check(np.array([0]), np.array([self.size]))

    def check(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Ranges of bytes."""
        status = os.fstat(self.descriptor)
        if status.st_size != self.size:
            raise damaged(self.file.parent, f"{self.file.name} has changed in size")
        if self.sums is None:
            return
        if status.st_mtime_ns != self.modified:
            self.modified, self.unchecked[:] = status.st_mtime_ns, True
        first, last = starts[stops > starts] // BLOCK, (stops[stops > starts] - 1) // BLOCK
        blocks = np.minimum(first[:, None] + np.arange((last - first).max(initial=0) + 1), last[:, None])
        for block in set(blocks[self.unchecked[blocks]].tolist()):
            if xxhash.xxh3_64_intdigest(os.pread(self.descriptor, BLOCK, block * BLOCK)) != int(self.sums[block]):
                raise damaged(self.file.parent, f"{self.file.name} has changed near byte {block * BLOCK:,}")
            self.unchecked[block] = False
