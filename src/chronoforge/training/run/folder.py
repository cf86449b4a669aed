"""The run folder: claiming it, and deciding where a run starts."""

import errno
import fcntl
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from chronoforge.checkpoint.folder import read_architecture
from chronoforge.checkpoint.locate import checkpoints, newest_whole_checkpoint
from chronoforge.config.architecture import Architecture
from chronoforge.config.loading import dump_config, flattened, validated
from chronoforge.config.record import Record, read_record, settings_from_here
from chronoforge.config.schema import Config
from chronoforge.config.sources import SourceRecord
from chronoforge.config.stored import CONFIG, RECORD, read_settings
from chronoforge.errors import InputError, notice
from chronoforge.files import remove, write_text
from chronoforge.training.cluster.world import World
from chronoforge.training.learning.settings import automatic_choices, chosen, starting_architecture
from chronoforge.training.loggers.wandb_run import choose_mode
from chronoforge.training.run.saving import can_resume, read_progress
from chronoforge.training.run.sweep import trial_id

METRICS, MODEL = "metrics.csv", "model"

# These say where and how fast a run goes, not what it learns.
FREE_KEYS = (
    "run.dir",
    "run.score_on",
    "run.score_every",
    "data.cache",
    "train.strategy",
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
# Each job settles these for its own hardware, where they are `auto`.
MACHINE_KEYS = ("train.devices", "train.workers", "train.device_tokens", "train.compile")
PRECISION = "train.precision"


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
        if start.checkpoint and (was := self._stored_config().train.precision) != start.config.train.precision:
            notice(f"on this device the run goes on in {start.config.train.precision}, after {was}.")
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
        return _start(config, choices, world, architecture, record, None)

    def digests(self) -> list[str | None]:
        """Of the data that a stored run began with."""
        return [source.digest for source in read_record(self.path).sources] if (self.path / RECORD).exists() else []

    def release(self) -> None:
        if self._lock:
            self._lock.close()

    def _continued(
        self, config: Config, sources: Sequence[SourceRecord] | None, world: World, finished: bool
    ) -> Start | None:
        record, before = read_record(self.path), self._stored_config()
        done = finished and config.train.steps <= before.train.steps
        checkpoint = (
            self.path / MODEL if done else newest_whole_checkpoint(self.path, partial(can_resume, config=before))
        )
        if checkpoint is None:
            raise InputError(
                f"{self.path} has no whole checkpoint to continue from. Choose another run.dir; "
                "model.init can start it from a finished model."
            )
        # An earlier release kept the starting model's context, whatever history it trained on.
        architecture = read_architecture(checkpoint).but(context=before.data.longest_history)
        # The precision that suited one kind of device is slow on another.
        afresh = {PRECISION} & set(record.automatic) if record.device != world.device.type else set()
        stored, kept = flattened(before.model_dump()), set(record.automatic) - afresh - set(MACHINE_KEYS)
        choices = {key: stored[key] if key in kept else x for key, x in _choices(config, architecture, world).items()}
        start = _start(config, choices, world, architecture, record, checkpoint)

        changes = _differences(before, start.config, afresh | self._same_inputs(config, record, sources))
        if sources is not None and not changes:
            changed = [new for old, new in zip(record.sources, sources, strict=True) if old.digest != new.digest]
            changes = [f"the contents of {source.source} have changed" for source in changed]
        if changes:
            raise InputError(
                f"{self.path} holds a run that differs: {'; '.join(changes[:6])}. "
                "Undo that to continue it, or choose another run.dir."
            )
        return None if done else start

    def _same_inputs(self, config: Config, record: Record, sources: Sequence[SourceRecord] | None) -> set[str]:
        """The keys whose paths, however they are spelled, lead to the run's own files or to copies of them."""
        old, new = flattened(settings_from_here(self.path)), flattened(config.model_dump())
        # In the order of the records.
        keys = [*(f"data.sources.{number}.path" for number in range(len(config.data.sources))), "train.teacher"]
        copies = [key for key, a, b in zip(keys, record.sources, sources or (), strict=False) if a.digest == b.digest]
        return {
            key
            for key in [*keys, "model.init"]
            if old.get(key) and new.get(key) and (key in copies or _place(old[key]) == _place(new[key]))
        }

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


def _choices(config: Config, architecture: Architecture, world: World) -> dict[str, Any]:
    wandb = {"wandb.mode": choose_mode()} if config.wandb.mode == "auto" else {}
    return automatic_choices(config, architecture, world) | wandb


def _start(
    config: Config,
    choices: dict[str, Any],
    world: World,
    architecture: Architecture,
    record: Record,
    checkpoint: Path | None,
) -> Start:
    given = flattened(config.model_dump())
    choices = choices | {"train.devices": world.local_size, "train.nodes": world.nodes}
    for_machine = {key: choices[key] for key in (*MACHINE_KEYS, PRECISION) if given[key] == "auto"}
    record = record.but(working_folder=str(Path.cwd()), device=world.device.type, for_machine=for_machine)
    size = {} if config.fine_tuning else {"model.size": config.model.size or "small"}
    return Start(chosen(config, choices | size), architecture, record, checkpoint)


def _place(path: str) -> Path:
    return Path(path).expanduser().resolve()


def _differences(before: Config, now: Config, excused: set[str]) -> list[str]:
    """The changes that would alter the result. Raising `train.steps` is not one."""
    old, new = flattened(before.model_dump()), flattened(now.model_dump())
    if now.train.steps >= before.train.steps:
        old["train.steps"] = now.train.steps
    return [
        f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
        for key in dict.fromkeys([*old, *new])
        if old.get(key) != new.get(key) and not key.startswith(FREE_KEYS) and key not in excused
    ]
