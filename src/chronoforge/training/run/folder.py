"""The run folder: claiming it, and deciding where a run starts."""

import errno
import fcntl
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from chronoforge.checkpoint.folder import read_architecture
from chronoforge.checkpoint.locate import checkpoints, newest_whole_checkpoint
from chronoforge.config.architecture import Architecture
from chronoforge.config.loading import dump_config, flattened, validated
from chronoforge.config.schema import Config
from chronoforge.config.section import Section
from chronoforge.config.sources import SourceRecord
from chronoforge.config.stored import CONFIG, RECORD, read_settings
from chronoforge.errors import InputError, notice
from chronoforge.files import remove, write_text
from chronoforge.training.cluster.world import World
from chronoforge.training.learning.settings import automatic_choices, chosen, starting_architecture
from chronoforge.training.loggers.wandb_run import choose_mode
from chronoforge.training.run.saving import read_progress
from chronoforge.training.run.sweep import trial_id

FORMAT = 1
METRICS, MODEL = "metrics.csv", "model"

# These say where and how fast a run goes, not what it learns.
FREE_KEYS = (
    "run.dir",
    "run.score_on",
    "run.score_every",
    "data.cache",
    "train.devices",
    "train.nodes",
    "train.workers",
    "train.device_tokens",
    "train.activation_checkpointing",
    "train.compile",
    "train.timeout_minutes",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.log_every",
    "train.callbacks",
    "train.loggers",
    "wandb.",
)


class Record(Section):
    """What a run keeps besides its config."""

    format: int = FORMAT
    id: str
    automatic: list[str]  # the keys that were `auto` at the start
    sources: list[SourceRecord]


@dataclass(frozen=True)
class Start:
    config: Config  # with nothing left `auto`
    architecture: Architecture
    record: Record
    checkpoint: Path | None


class RunFolder:
    def __init__(self, config: Config) -> None:
        self.path = Path(config.run.dir).expanduser()
        self._lock: IO[str] | None = None

    def begin(self, config: Config, sources: Sequence[SourceRecord], world: World) -> Start | None:
        """Claim the folder and make it ready to train in; None if the run is finished."""
        self._claim()
        start = self.examine(config, sources, world)
        if start is None:
            return None
        step = read_progress(start.checkpoint).step if start.checkpoint else 0
        for path in [*self.path.glob(".partial-*"), *self.path.glob("checkpoints/.partial-*")]:
            remove(path)
        for newer in checkpoints(self.path):
            if int(newer.name[5:]) > step:  # damaged, or it would have been chosen
                remove(newer)
        if (self.path / MODEL).exists():
            steps = self._stored_config().train.steps
            remove(self.path / f"model-{steps}-steps")  # the same model, if an earlier attempt got this far
            (self.path / MODEL).rename(self.path / f"model-{steps}-steps")
            notice(f"extending {self.path}; its finished model is kept as model-{steps}-steps.")
        write_text(self.path / RECORD, start.record.model_dump_json(indent=1))
        write_text(self.path / CONFIG, dump_config(start.config))
        return start

    def examine(self, config: Config, sources: Sequence[SourceRecord] | None, world: World) -> Start | None:
        """Where this config would start, changing nothing. Without `sources`, the data is not compared."""
        finished = (self.path / MODEL).exists()
        if not (self.path / RECORD).exists():
            if taken := [name for name in (MODEL, CONFIG, METRICS, "checkpoints") if (self.path / name).exists()]:
                raise InputError(f"{self.path} is not a run, but holds {taken[0]}. Choose another run.dir.")
        elif finished or checkpoints(self.path):
            return self._continued(config, sources, world, finished)
        architecture = starting_architecture(config)
        choices = _choices(config, architecture, world)
        record = Record(id=trial_id() or secrets.token_hex(6), automatic=list(choices), sources=list(sources or []))
        return Start(_resolved(config, choices, world), architecture, record, None)

    def digests(self) -> list[str | None]:
        """Of the data that a stored run began with."""
        return [source.digest for source in self._stored_record().sources] if (self.path / RECORD).exists() else []

    def release(self) -> None:
        if self._lock:
            self._lock.close()

    def _continued(
        self, config: Config, sources: Sequence[SourceRecord] | None, world: World, finished: bool
    ) -> Start | None:
        record, before = self._stored_record(), self._stored_config()
        done = finished and config.train.steps <= before.train.steps
        checkpoint = self.path / MODEL if done else newest_whole_checkpoint(self.path)
        if checkpoint is None:
            raise InputError(
                f"{self.path} has no whole checkpoint to continue from. Choose another run.dir; "
                "model.init can start it from a finished model."
            )
        # An earlier release kept the starting model's context, whatever history it trained on.
        architecture = read_architecture(checkpoint).but(context=before.data.longest_history)
        kept = {key: value for key, value in flattened(before.model_dump()).items() if key in record.automatic}
        choices = _choices(config, architecture, world)
        config = _resolved(config, {key: kept.get(key, value) for key, value in choices.items()}, world)

        changes = _differences(before, config)
        if sources is not None and not changes:
            changed = [new for old, new in zip(record.sources, sources, strict=True) if old.digest != new.digest]
            changes = [f"the contents of {source.source} have changed" for source in changed]
        if changes:
            raise InputError(
                f"{self.path} holds a run that differs: {'; '.join(changes[:6])}. "
                "Undo that to continue it, or choose another run.dir."
            )
        if done:
            return None
        if config.train.strategy != "ddp" and (ranks := read_progress(checkpoint).ranks) != world.size:
            raise InputError(
                f"{checkpoint} holds ZeRO state for {ranks} ranks, and this job has {world.size}. Resume it on "
                f"{ranks} ranks, or start another run.dir with model.init={self.path}."
            )
        return Start(config, architecture, record, checkpoint)

    def _claim(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = (self.path / ".lock").open("a")
            # A POSIX lock works over NFS, is not inherited by loader workers, and dies with its process.
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if self._lock and error.errno in (errno.EAGAIN, errno.EACCES):
                raise InputError(f"Another job is using {self.path}. Stop it, or choose another run.dir.") from None
            raise InputError(f"Cannot use run.dir {self.path}: {error.strerror}. Choose another.") from None

    def _stored_config(self) -> Config:
        return validated(Config, read_settings(self.path / CONFIG), str(self.path / CONFIG))

    def _stored_record(self) -> Record:
        try:
            stored: dict[str, Any] = json.loads((self.path / RECORD).read_bytes())
        except (ValueError, RecursionError):
            raise InputError(f"{self.path / RECORD} is damaged. Restore it, or choose another run.dir.") from None
        if stored.get("format", FORMAT) > FORMAT:
            raise InputError(f"{self.path} was written by a newer chronoforge. Upgrade to continue it.")
        return validated(Record, stored, str(self.path / RECORD))


def _choices(config: Config, architecture: Architecture, world: World) -> dict[str, Any]:
    wandb = {"wandb.mode": choose_mode()} if config.wandb.mode == "auto" else {}
    return automatic_choices(config, architecture, world) | wandb


def _resolved(config: Config, choices: dict[str, Any], world: World) -> Config:
    size = {} if config.fine_tuning else {"model.size": config.model.size or "small"}
    return chosen(config, choices | size | {"train.devices": world.local_size, "train.nodes": world.nodes})


def _differences(before: Config, now: Config) -> list[str]:
    """The changes that would alter the result. Raising `train.steps` is not one."""
    old, new = flattened(before.model_dump()), flattened(now.model_dump())
    if now.train.steps >= before.train.steps:
        old["train.steps"] = now.train.steps
    return [
        f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
        for key in dict.fromkeys([*old, *new])
        if old.get(key) != new.get(key) and not key.startswith(FREE_KEYS)
    ]
