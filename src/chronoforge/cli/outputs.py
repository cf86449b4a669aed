"""Results never replace an input, or someone else's file."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from chronoforge.errors import InputError


def protect_inputs(outputs: Iterable[Path | None], inputs: Iterable[str | None]) -> None:
    """A file written into an input folder would also be read as data the next time."""
    sources = [Path(given).expanduser() for given in inputs if given]
    for output in filter(None, outputs):
        for source in sources:
            linked = (
                source.is_dir()
                and output.exists()
                and any(file.samefile(output) for file in source.rglob("*") if file.exists())
            )
            if output.resolve().is_relative_to(source.resolve()) or linked:
                raise InputError(f"{output} would overwrite or add to the input {source}. Choose another place.")


def protect_folder(folder: Path, marks: Mapping[str, bytes]) -> None:
    """`marks` names the files to be written, each with bytes by which an earlier result of this command is known."""
    if folder.is_file():
        raise InputError(f"--out {folder} is a file. Name a folder.")
    for name, mark in marks.items():
        if (folder / name).exists() and mark not in _head_and_tail(folder / name):
            raise InputError(f"--out {folder} holds a {name} that this command did not write. Choose another folder.")


def _head_and_tail(path: Path, size: int = 1 << 16) -> bytes:
    with path.open("rb") as file:
        head = file.read(size)
        file.seek(max(path.stat().st_size - size, 0))
        return head + file.read()
