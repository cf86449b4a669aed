"""Training workloads: `chronoforge.train` beside `Chronos2Pipeline.fit`, on the same windows."""

import os
import tempfile
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from chronos import Chronos2Pipeline
from chronos.chronos2.dataset import Chronos2Dataset
from torch.optim.optimizer import register_optimizer_step_post_hook
from turns import DEVICE, Lap, Side, peer_attention

from chronoforge import train
from chronoforge.batch import Windows, row_tokens
from chronoforge.config.loading import load_config
from chronoforge.data.corpus.preparing import prepare_sources
from chronoforge.data.opening import open_sampler

ROWS, PATCH, DRAWN_STEPS = 256, 16, 40


@dataclass(frozen=True)
class Workload:
    groups: tuple[int, ...]  # rows in each; every size gets as many tokens
    history: int
    horizon: int = 32
    ragged: bool = False
    rows: int = ROWS
    peer_rows: int = 16  # on a CPU the peer is fastest when it accumulates passes of this many rows
    settings: dict[str, Any] = field(default_factory=dict)


WORKLOADS = {
    "mix": Workload((1, 1, 2, 4, 8, 12), 2048, ragged=True),
    "mix-large-passes": Workload((1, 1, 2, 4, 8, 12), 2048, ragged=True, peer_rows=128),
    "univariate": Workload((1,), 512, peer_rows=64),
    "groups-of-8": Workload((8,), 512, peer_rows=64),
    "one-group": Workload((500,), 256, rows=500, peer_rows=500),
    "history-8192": Workload((1,), 8192, rows=32, peer_rows=2),
    "short": Workload((1, 3), 96, horizon=16, ragged=True, peer_rows=128),
}


def fine_tuning(table: Path) -> Workload:
    source = {
        "path": str(table),
        "targets": "units",
        "known": ["price", "rival_price", "deal", "feat"],
        "past": "profit",
    }
    return Workload((), 2048, 8, peer_rows=256, settings={"model.init": "amazon/chronos-2", "data.sources": [source]})


def sides(workload: Workload, model: Path, precision: str, folder: Path, changes: dict[str, Any]) -> dict[str, Side]:
    """With the precision `default`, neither side is tuned."""
    settings = {"model.init": str(model), "data.context": workload.history, "data.horizon": workload.horizon}
    settings["data.sources"] = [_corpus(workload, size, folder) for size in workload.groups]
    settings |= {"data.cache": str(folder), "wandb.mode": "disabled", "train.validation_tokens": 1}
    settings |= workload.settings
    rows, tokens = _sizes(_draw(settings))
    if precision != "default":
        settings |= {"train.precision": precision, "train.batch_tokens": round(workload.rows * tokens / rows)}
    windows = _draw(settings := settings | changes)
    return {
        "ours": partial(_ours, settings, _sizes(windows)[0] / DRAWN_STEPS / workload.rows),
        "peer": partial(_peer, workload, settings["model.init"], precision, windows),
    }


def _corpus(workload: Workload, size: int, folder: Path) -> dict[str, Any]:
    rng, path = np.random.default_rng(0), folder / f"{size}x{workload.history}{'r' * workload.ragged}.parquet"
    count, longest = max(2, 600 // size), workload.history
    # A window ends at two thirds of its series on average, and never in the first third.
    lengths = np.geomspace(64, 2 * longest, count) if workload.ragged else np.full(count // 8 + 1, 5 * longest)
    series = [rng.normal(size=(size, int(length))).cumsum(axis=1).astype(np.float32) for length in lengths]
    table = {"item_id": list(map(str, range(len(series)))), "target": [list(values) for values in series]}
    pyarrow.parquet.write_table(pa.table(table), path)
    return {"path": str(path)}


def _draw(settings: dict[str, Any]) -> list[Windows]:
    config = load_config("finetune", settings)
    sampler = open_sampler(config, prepare_sources(config), PATCH)
    return [sampler.build(draw) for step in range(DRAWN_STEPS) for draw in sampler.plan(step)]


def _sizes(windows: list[Windows]) -> tuple[int, int]:
    tokens = [row_tokens(part.history - _starts(part), part.horizon, PATCH) for part in windows]
    return sum(map(len, tokens)), int(sum(map(np.sum, tokens)))


def _starts(part: Windows) -> np.ndarray:
    return np.isnan(part.values).argmin(axis=1)


def _ours(settings: dict[str, Any], work_in_a_step: float, lap: Lap) -> None:
    register_optimizer_step_post_hook(lambda *_: lap(work_in_a_step))
    train("finetune", settings | {"run.dir": _scratch(), "train.devices": 1})


def _peer(workload: Workload, model: str, precision: str, windows: list[Windows], lap: Lap) -> None:
    """It gets the windows that our sampler drew, and is held to cutting each at its end."""
    inputs, rows, cut = [], [], Chronos2Dataset._construct_slice
    for part in windows:
        for group in np.unique(part.groups):
            members = part.select(part.groups == group)
            inputs.append(_as_input(members, _starts(members).min()))
    if isinstance(inputs[0], dict):  # it refuses a list in which some windows lack a covariate that never varied
        most = max(len(entry["past_covariates"]) for entry in inputs)
        inputs = [entry for entry in inputs if len(entry["past_covariates"]) == most]

    def cut_at_the_end(dataset: Chronos2Dataset, index: int) -> tuple:
        count, length = dataset.inputs[index]["context"].shape
        dataset.min_past = length - workload.horizon
        rows.append(count)
        return cut(dataset, index)

    def after_step(*_: Any) -> None:
        steps.append(sum(rows))
        lap(max(steps[-1] - steps[-2], 1) / workload.rows)

    steps = [0]
    Chronos2Dataset._construct_slice = cut_at_the_end
    register_optimizer_step_post_hook(after_step)
    loading, options = {}, {}
    if precision != "default":
        size = workload.peer_rows if DEVICE == "cpu" else min(workload.rows, 2**20 // workload.history)
        loading = {"dropout_rate": 0.0, "attn_implementation": peer_attention(precision)}
        options = {"batch_size": size, "gradient_accumulation_steps": max(1, workload.rows // size)}
        options |= {"bf16": precision == "bf16", "tf32": False}
    pipeline = Chronos2Pipeline.from_pretrained(model, device_map=DEVICE, **loading)
    pipeline.fit(inputs, workload.horizon, min_past=1, output_dir=_scratch(), **options)


def _as_input(group: Windows, start: int) -> np.ndarray | dict[str, Any]:
    values = group.values[:, start:].astype(np.float32)
    if group.scored.all():
        return values
    return {
        "target": values[group.scored],
        "past_covariates": {str(row): values[row] for row in np.flatnonzero(~group.scored)},
        "future_covariates": {str(row): None for row in np.flatnonzero(group.known)},
    }


def _scratch() -> str:
    return tempfile.mkdtemp(dir=Path(os.environ["BENCHMARK_LOG"]).parent)
