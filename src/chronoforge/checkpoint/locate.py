"""From what a user calls MODEL to a Chronos-2 folder."""

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from chronoforge.checkpoint.folder import CONFIG, NOTES, WEIGHTS
from chronoforge.errors import InputError, notice
from chronoforge.files import checksum

MANIFEST = "manifest.json"
MINI = "mini"  # the model in the package


def locate_model(model: str | Path) -> Path:
    path = Path(model).expanduser()
    for folder in (path, path / "model"):
        if (folder / CONFIG).is_file():
            return folder
    if checkpoint := newest_whole_checkpoint(path):
        notice(f"{path} is unfinished, so its newest checkpoint, {checkpoint.name}, is used.")
        return checkpoint
    if model == MINI:
        return Path(__file__).parents[1] / MINI
    if path.exists():
        raise InputError(f"{path} holds no model. Give a folder with {CONFIG}, or a run that has a checkpoint.")
    if not is_hub_id(str(model)):
        raise InputError(f"No model at {model}. Give mini, a model or run folder, or a hub id like amazon/chronos-2.")
    return _download(str(model))


def is_hub_id(model: str) -> bool:
    is_local = model.startswith("runs/") or Path(model).exists()
    return not is_local and bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model))


def checkpoints(run: Path) -> list[Path]:
    """A run's checkpoints, oldest first."""
    found = [path for path in run.glob("checkpoints/step-*") if path.name[5:].isdigit()]
    return sorted(found, key=lambda path: int(path.name[5:]))


def newest_whole_checkpoint(run: Path, suffices: Callable[[Path], bool] = Path.is_dir) -> Path | None:
    """Its files are as its manifest lists them, and it `suffices` for what the caller will do with it."""
    for checkpoint in reversed(checkpoints(run)):
        try:
            expected = json.loads((checkpoint / MANIFEST).read_bytes())
            intact = all(checksum(checkpoint / name) == expected[name] for name in {CONFIG, WEIGHTS, *expected})
            if intact and suffices(checkpoint):
                return checkpoint
        except (FileNotFoundError, ValueError, LookupError, TypeError, RecursionError):
            pass
        notice(f"{checkpoint} is damaged and is passed over.")
    return None


def write_manifest(checkpoint: Path) -> None:
    digests = {path.name: checksum(path) for path in sorted(checkpoint.iterdir())}
    (checkpoint / MANIFEST).write_text(json.dumps(digests, indent=1))


@cache  # a run asks several times, and must get one revision
def _download(hub_id: str) -> Path:
    from huggingface_hub import snapshot_download

    from chronoforge.progress import Bar

    try:
        return Path(snapshot_download(hub_id, allow_patterns=[CONFIG, WEIGHTS, NOTES], tqdm_class=Bar))
    except Exception as error:  # the hub client passes on whatever its HTTP library raises
        raise InputError(
            f"{hub_id} is not a folder here, and the model hub did not give it ({type(error).__name__}). "
            "Check the name, the network and `hf auth login`."
        ) from None
