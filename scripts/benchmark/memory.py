"""Seconds and peak resident memory of each command on a generated table, whose rows come in date order.

python scripts/benchmark memory [--series 3000 30000] [--steps 1900] [--freq D] [--horizon 28] [--format csv]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

WRITERS = {"parquet": pyarrow.parquet.ParquetWriter, "csv": pyarrow.csv.CSVWriter}


def write_table(path: str, series: int, steps: int, freq: str) -> None:
    rng, ids = np.random.default_rng(0), pa.array([f"item-{number}" for number in range(series)])
    rates, dates = rng.lognormal(0.5, 1, series), pd.date_range("2015-01-04", periods=steps, freq=freq).date
    schema = pa.schema({"id": pa.string(), "timestamp": pa.date32(), "target": pa.int64()})
    with WRITERS[path.rpartition(".")[2]](path, schema) as writer:
        for days in np.array_split(dates, series * steps // 2**21 + 1):
            which, when = np.tile(np.arange(series), len(days)), np.arange(len(days)).repeat(series)
            columns = [ids.take(which), pa.array(days).take(when), rng.poisson(rates[which])]
            writer.write_table(pa.table(columns, schema=schema))


def measured(words: list[str]) -> str:
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "chronoforge", *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"chronoforge {words[0]} failed.")
    seconds, of_cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    return f"{seconds:.0f} s, {of_cpu:.0f} s of CPU, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--series", type=int, nargs="+", default=[3000, 30_000])
    parser.add_argument("--steps", type=int, default=1900)
    parser.add_argument("--freq", default="D")
    parser.add_argument("--horizon", default="28")
    parser.add_argument("--format", choices=WRITERS, default="parquet")
    parser.add_argument("--model", default="mini")
    parser.add_argument("--context", help="a short one saves the model's time; the table is read all the same")
    parser.add_argument("--commands", nargs="+", default=["forecast", "backtest", "prepare"])
    given = parser.parse_args()
    for series in given.series:
        with tempfile.TemporaryDirectory() as folder:
            write_table(table := f"{folder}/table.{given.format}", series, given.steps, given.freq)
            shared = [given.model, table, "--horizon", given.horizon]
            shared += ["--context", given.context] if given.context else []
            commands = {
                "forecast": ["forecast", *shared, "--out", f"{folder}/forecast.parquet"],
                "backtest": ["backtest", *shared, "--windows", "2", "--out", f"{folder}/backtest"],
                "prepare": ["data", "prepare", "finetune", f"data.sources=[{table}]", f"data.cache={folder}"],
            }
            for name in given.commands:
                print(f"{series:,} x {given.steps:,}, {name}: {measured(commands[name])}", flush=True)
