"""Forecasting workloads: `Forecaster.predict` and the command beside `predict_df`, from the same table."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from chronos import Chronos2Pipeline
from turns import DEVICE, Lap, Side, peer_attention

from chronoforge import Forecaster

DTYPES = {"fp32": "float32", "bf16": "bfloat16", "default": "float32"}
PEER_COMMAND = """
import sys, pandas
from chronos import Chronos2Pipeline
model, table, horizon, dtype, attention, device, rows, out = sys.argv[1:]
pipeline = Chronos2Pipeline.from_pretrained(model, dtype=dtype, attn_implementation=attention, device_map=device)
options = dict(id_column="id", prediction_length=int(horizon), quantile_levels=[0.1, 0.5, 0.9], batch_size=int(rows))
pipeline.predict_df(pandas.read_csv(table, parse_dates=["timestamp"]), **options).to_csv(out, index=False)
"""


class Workload(NamedTuple):
    series: int
    shortest: int
    longest: int
    horizon: int
    peer_rows: int  # its fastest batch size on a CPU
    covariates: int = 0
    size: str = "small"


WORKLOADS = {
    "1": Workload(1, 512, 512, 28, 256),
    "1000": Workload(1000, 256, 256, 28, 256),
    "50000": Workload(50_000, 48, 48, 12, 256, size="tiny"),
    "ragged-covariates": Workload(60, 40, 1000, 48, 16, covariates=2),
}


def sides(workload: Workload, model: Path, precision: str, interface: str, folder: Path) -> dict[str, Side]:
    rows = workload.peer_rows if DEVICE == "cpu" and precision != "default" else 256
    ours = precision.replace("default", "auto")
    if interface == "python":
        return {"ours": partial(_ours, workload, model, ours), "peer": partial(_peer, workload, model, precision, rows)}
    table, out = folder / "table.csv", folder / "forecast.csv"
    _table(workload).to_csv(table, index=False)
    options = "--horizon", workload.horizon, "--precision", ours, "--out", out
    options += tuple(f"--past={name}" for name in _covariates(workload))
    return {
        "ours": partial(_command, "-m", "chronoforge", "forecast", model, table, *options),
        "peer": partial(
            _command,
            "-c",
            PEER_COMMAND,
            model,
            table,
            workload.horizon,
            DTYPES[precision],
            peer_attention(precision),
            DEVICE,
            rows,
            out,
        ),
    }


def mini_beside_chronos_2(workload: Workload) -> dict[str, Side]:
    """Each from Python, at its defaults."""
    peer = partial(_peer, workload, "amazon/chronos-2", "default", 256)
    return {"ours": partial(_ours, workload, "mini", "auto"), "peer": peer}


def _covariates(workload: Workload) -> list[str]:
    return [f"x{index}" for index in range(workload.covariates)]


def _table(workload: Workload) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    lengths = rng.permutation(np.geomspace(workload.shortest, workload.longest, workload.series).round().astype(int))
    days_back = np.concatenate([np.arange(length, 0, -1) for length in lengths])
    table = {"id": np.repeat(np.arange(workload.series), lengths), "timestamp": np.datetime64("2025-01-01") - days_back}
    return pd.DataFrame(
        table | {name: rng.gamma(3, 9, len(days_back)).round(2) for name in ["target", *_covariates(workload)]}
    )


def _ours(workload: Workload, model: Path | str, precision: str, lap: Lap) -> None:
    predict = partial(Forecaster.load(model, precision).predict, horizon=workload.horizon, past=_covariates(workload))
    _repeat(predict, workload, lap)


def _peer(workload: Workload, model: Path | str, precision: str, rows: int, lap: Lap) -> None:
    pipeline = Chronos2Pipeline.from_pretrained(
        model, dtype=DTYPES[precision], attn_implementation=peer_attention(precision), device_map=DEVICE
    )
    options = {"prediction_length": workload.horizon, "quantile_levels": [0.1, 0.5, 0.9], "batch_size": rows}
    _repeat(partial(pipeline.predict_df, id_column="id", **options), workload, lap)


def _repeat(predict: partial, workload: Workload, lap: Lap) -> None:
    table, calls = _table(workload), 20 if workload.series == 1 else 1
    predict(table[table["id"] < 200])
    while True:
        lap(calls)
        for _ in range(calls):
            predict(table)


def _command(*words: object) -> None:
    *arguments, lap = words
    while True:
        lap(1)
        subprocess.run([sys.executable, *map(str, arguments)], check=True)
