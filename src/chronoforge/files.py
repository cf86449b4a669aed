"""Writing files and folders so that they are whole or absent, even after a crash."""

import mmap
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xxhash


def staging_path(target: Path) -> Path:
    return target.with_name(f".partial-{target.name}")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(staged: Path, target: Path) -> None:
    for path in [*staged.rglob("*"), staged]:
        sync(path)
    staged.replace(target)
    sync(target.parent)


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it becomes `target` if the block succeeds."""
    if target.is_char_device() or target.is_fifo():  # such as /dev/null, which a rename would destroy
        yield target
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    staged = staging_path(target)
    remove(staged)
    try:
        if target.is_file():  # before anything is written, so that a private file is never readable
            staged.touch(0o600)
        yield staged
        if target.is_file():
            shutil.copymode(target, staged)
        publish(staged, target)
    finally:
        remove(staged)


def write_text(target: Path, text: str) -> None:
    with atomically(target) as staged:
        staged.write_text(text, encoding="utf-8")


def checksum(path: Path) -> str:
    if not path.stat().st_size:
        return ""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return xxhash.xxh3_128_hexdigest(content)
