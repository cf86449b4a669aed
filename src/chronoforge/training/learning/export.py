"""From a network in training to a Chronos-2 folder, with notes on what it learned from."""

import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TypeVar

from torch import Tensor

from chronoforge.checkpoint.folder import CONFIG, WEIGHTS, Notes, read_architecture, read_notes, write_model
from chronoforge.checkpoint.locate import is_hub_id, locate_model
from chronoforge.config.schema import Config
from chronoforge.config.sources import LocalSpec, RealSpec, SourceRecord
from chronoforge.config.tables import TableSpec
from chronoforge.data.corpus.preparing import source_records
from chronoforge.data.corpus.store import Store
from chronoforge.errors import InputError
from chronoforge.files import checksum, publish
from chronoforge.model.network import Network

Value = TypeVar("Value")
# How one file spells its dates, how often it has rows, or where it was cut off, says nothing about the next.
_OF_ONE_FILE = dict.fromkeys(["freq", "date_format", "decimal", "until"])


def without_paths(config: Config) -> Config:
    """As a model tells of it, since models are passed on: each local file and folder goes by its name alone."""

    def named(model: str | None) -> str | None:
        return model if not model or is_hub_id(model) else Path(model).name

    run, data = config.run, config.data
    sources = [each.but(path=Path(each.path).name) if isinstance(each, LocalSpec) else each for each in data.sources]
    return config.but(
        run=run.but(dir=f"runs/{Path(run.dir).name}", score_on=run.score_on and Path(run.score_on).name),
        model=config.model.but(init=named(config.model.init)),
        data=data.but(sources=sources, cache=None),
        train=config.train.but(teacher=named(config.train.teacher)),
    )


def input_records(config: Config, stores: Sequence[Store | None]) -> list[SourceRecord]:
    """What a run learns from: its sources, and any teacher's weights."""
    records = source_records(config, stores)
    if teacher := config.train.teacher:
        records.append(SourceRecord(source=f"teacher {teacher}", digest=checksum(locate_model(teacher) / WEIGHTS)))
    return records


def model_notes(config: Config, stores: Sequence[Store | None], so_far: Notes | None = None) -> Notes:
    """`so_far` are the notes of a checkpoint that training goes on from."""
    init, shown = config.model.init, without_paths(config)
    labels = [*(source.label for source in shown.data.sources), f"teacher {shown.train.teacher}"]
    records = [
        # A benchmark's copy is known by its folder too.
        record.but(source="/".join(Path(record.source).parts[-2:]) if record.benchmarks else label)
        for record, label in zip(input_records(config, stores), labels, strict=False)
    ]
    if so_far:
        known = {record.digest or record.source for record in so_far.sources}  # a file may go by another path now
        return so_far.but(sources=so_far.sources + [new for new in records if (new.digest or new.source) not in known])
    parents = [read_notes(locate_model(model)) for model in (init, config.train.teacher) if model]
    inherited = [source for parent in parents for source in parent.sources]
    sources = inherited + [record for record in records if record not in inherited]
    if init is None:
        return Notes(sources=sources)
    tables = [TableSpec(**store.description["table"]) for store in stores if store and "table" in store.description]
    return Notes(
        init=shown.model.init,
        sources=sources,
        columns=_agreed([table.model_copy(update=_OF_ONE_FILE) for table in tables]),
        grouping=_agreed([source.grouping for source in config.data.sources if isinstance(source, RealSpec)]),
    )


def _agreed(values: list[Value]) -> Value | None:
    return values[0] if values and values.count(values[0]) == len(values) else None


def whole_weights(network: Network, keep: bool) -> dict[str, Tensor]:
    """A copy of all weights on the CPU, for the rank that `keep`s it. Under ZeRO 3, every rank must call this."""
    weights = {}
    for name, parameter in network.named_parameters():
        with _gathered(parameter):
            if keep:
                weights[name] = parameter.detach().to("cpu", copy=True)
    return weights


def _gathered(parameter: Tensor) -> AbstractContextManager:
    if not hasattr(parameter, "ds_id"):  # as ZeRO 3 marks what it has split
        return nullcontext()
    from deepspeed.runtime.zero.partition_parameters import GatheredParameters

    return GatheredParameters([parameter])


def save_model(folder: Path, network: Network, notes: Notes, writes: bool) -> None:
    """Replace any model in `folder`, and leave its other files."""
    weights = whole_weights(network, writes)
    if not writes:
        return
    if (folder / CONFIG).exists():
        try:
            read_architecture(folder)
        except InputError:
            raise InputError(f"{folder} holds a {CONFIG} that is not a Chronos-2 model's. Choose another.") from None
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as staged:
        write_model(Path(staged), network.architecture, network.merged(weights), notes)
        for file in list(Path(staged).iterdir()):
            publish(file, folder / file.name)
