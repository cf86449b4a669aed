"""Refusing ranks that would not train one model: they must share the run folder, the config and the data."""

import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from socket import gethostname
from typing import Any

from chronoforge.checkpoint.folder import WEIGHTS
from chronoforge.checkpoint.locate import checkpoints, locate_model
from chronoforge.config.loading import flattened
from chronoforge.config.schema import Config
from chronoforge.config.sources import SourceRecord
from chronoforge.errors import InputError
from chronoforge.files import checksum
from chronoforge.training.cluster.world import World

VISIBLE_SECONDS = 5  # for a network file system to show one host's file to another
_OF_ONE_HOST = ("run.dir", "data.cache", "train.workers", "train.loggers", "wandb.")


@contextmanager
def shared_folder(folder: Path, world: World) -> Iterator[None]:
    """Make the folder, and see that every rank finds the others' files in it. It goes again if it is left empty."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    name = f".probe-{world.together(lambda: secrets.token_hex(6))}"
    probe = folder / f"{name}-{world.rank}"

    def write() -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            probe.touch()
        except OSError as error:
            raise InputError(f"Cannot use run.dir {folder}: {error.strerror}. Choose another.") from None

    def look() -> None:
        deadline = time.monotonic() + VISIBLE_SECONDS
        while (found := len(list(folder.glob(f"{name}-*")))) < world.size:
            if time.monotonic() > deadline:
                raise InputError(
                    f"run.dir {folder} is not shared: on {gethostname()} it shows the files of {found} of the "
                    f"{world.size} ranks. Choose a folder on a file system that every host mounts."
                )
            time.sleep(0.1)

    try:
        try:
            world.together(write)
            world.together(look)
        finally:
            with suppress(OSError):
                probe.unlink()
        yield
    finally:
        for path in made:
            with suppress(OSError):
                path.rmdir()


def require_same_inputs(config: Config, sources: Sequence[SourceRecord], world: World) -> None:
    """Files count by their contents, as hosts may mount them at different paths."""
    if world.size == 1:
        return
    own: dict[str, Any] = {}
    world.together(lambda: own.update(_inputs(config, sources)))
    (first_host, first), *others = world.gathered((gethostname(), own))
    for rank, (host, inputs) in enumerate(others, start=1):
        if differing := [name for name in first | inputs if first.get(name) != inputs.get(name)]:
            raise InputError(
                f"Rank {rank} on {host} differs from rank 0 on {first_host} in {', '.join(differing[:6])}. "
                "Give every host the same files and overrides, as a shared folder does."
            )


def _inputs(config: Config, sources: Sequence[SourceRecord]) -> dict[str, Any]:
    settings = flattened(config.model_dump(mode="json"))
    inputs = {key: settings[key] for key in settings if not key.startswith(_OF_ONE_HOST) and not key.endswith(".path")}
    for key, value in list(inputs.items()):
        module = str(value).rpartition(".")[0] if key.endswith((".class_path", ".synthetic")) else ""
        if (file := getattr(sys.modules.get(module), "__file__", None)) and Path(file).is_file():
            inputs[f"the code of {module}"] = checksum(Path(file))
    for source in sources:
        inputs.setdefault(f"the contents of {Path(source.source).name}", []).append(source.digest)
    if config.model.init and not checkpoints(Path(config.run.dir).expanduser()):  # a resume does not need it
        inputs["the weights of model.init"] = checksum(locate_model(config.model.init) / WEIGHTS)
    return inputs
