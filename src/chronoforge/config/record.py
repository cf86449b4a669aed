"""What a run keeps besides its config, and how that makes its config.yaml work from any folder and machine."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chronoforge.config.section import Section
from chronoforge.config.sources import SourceRecord
from chronoforge.config.stored import CONFIG, RECORD, read_settings
from chronoforge.errors import InputError

FORMAT = 2
_PATH_KEYS = ("data.sources.path", "model.init", "train.teacher", "run.score_on", "data.cache")


class Record(Section):
    format: int = FORMAT
    id: str
    automatic: list[str]  # the keys that were `auto` at the start
    sources: list[SourceRecord]
    sliced_by_stage: int = 0  # the ZeRO stage of the checkpoints that a run began with in format 1
    # Of the latest job.
    working_folder: str = "."
    device: str = "cpu"
    for_machine: dict[str, bool | int | str] = {}  # what `auto` chose for its hardware


def is_run_config(path: Path) -> bool:
    return path.name == CONFIG and path.is_file() and path.with_name(RECORD).exists()


def read_record(run: Path) -> Record:
    try:
        stored = json.loads((run / RECORD).read_bytes())
        newer = stored.get("format", FORMAT) > FORMAT
        record = None if newer else Record.model_validate(stored)
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise InputError(f"{run / RECORD} is damaged. Restore it, or choose another run.dir.") from None
    if record is None:
        raise InputError(f"{run} was written by a newer chronoforge. Upgrade to continue it.")
    if record.format < FORMAT:  # a run could not change its strategy then, so its config still names it
        settings = read_settings(run / CONFIG) if (run / CONFIG).exists() else {}
        strategy = next((section[name] for section, name in _holders(settings, "train.strategy")), "")
        record = record.but(format=FORMAT, sliced_by_stage={"zero1": 1, "zero2": 2, "zero3": 3}.get(strategy, 0))
    return record


def settings_from_here(run: Path) -> dict[str, Any]:
    """The run's config.yaml, with each path leading from this working directory to where it led for the run."""
    settings, origins = read_settings(run / CONFIG), [Path(read_record(run).working_folder)]
    for section, name in _holders(settings, "run.dir"):
        stored, actual = Path(section[name]).expanduser(), run.absolute()
        # This finds the working folder of a project that has moved, or of a run that did not record it.
        if not stored.is_absolute() and actual.parts[-len(stored.parts) :] == stored.parts:
            origins.insert(0, actual.parents[len(stored.parts) - 1])
        if stored.resolve() != run.resolve():
            section[name] = str(run)
    for key in _PATH_KEYS:
        for section, name in _holders(settings, key):
            here = Path(section[name])
            there = next((origin / here for origin in origins if (origin / here).exists()), here)
            if there.resolve() != here.resolve():
                section[name] = str(there)
    return settings


def _holders(settings: Any, dotted_key: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Each section that has text under this key, and the key's last part."""
    name, _, rest = dotted_key.partition(".")
    for section in settings if isinstance(settings, list) else [settings]:
        if isinstance(section, dict) and rest:
            yield from _holders(section.get(name), rest)
        elif isinstance(section, dict) and isinstance(section.get(name), str):
            yield section, name
