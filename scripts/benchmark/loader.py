"""Data benchmarks, each on generated data in a temporary folder.

python scripts/benchmark loader batches|corpus
"""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from chronoforge.batch import pack
from chronoforge.config.loading import load_config, scratch_architecture
from chronoforge.config.schema import Config
from chronoforge.data.corpus.preparing import prepare_sources
from chronoforge.data.opening import open_sampler
from chronoforge.model.hardware import keeping_freed_memory


def memory_gb(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1e6


def alone(function: Callable, *arguments: object) -> None:
    """In a new process, so that its memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(function, *arguments).result()


def write_corpus(series: int, length: int) -> None:
    rng = np.random.default_rng(0)
    Path("corpus").mkdir()
    for shard, count in enumerate(map(len, np.array_split(range(series), 20))):
        values = rng.standard_normal((count, length), np.float32).cumsum(axis=1)
        target = pa.ListArray.from_arrays(np.arange(count + 1) * length, values.ravel())
        rows = pa.table({"start": [pd.Timestamp("2020-01-01")] * count, "freq": ["H"] * count, "target": target})
        pq.write_table(rows, f"corpus/{shard:02}.parquet", row_group_size=200, use_dictionary=False, compression="none")


def recipe(**overrides: object) -> Config:
    """pretrain-small, with the generated corpus standing in for its real sources."""
    sources = [{"synthetic": "mixed", "weight": 0.6}, {"path": "corpus", "weight": 0.4, "mixup": 0.2}]
    changes = {f"data.{key}": value for key, value in overrides.items()}
    return load_config("pretrain-small", {"data.sources": sources, "data.cache": "cache", **changes})


@keeping_freed_memory()
def feed(label: str, config: Config, steps: int) -> None:
    began, architecture = time.perf_counter(), scratch_architecture(config)
    sampler = open_sampler(config, prepare_sources(config), architecture.patch_size)
    rows = tokens = private = 0
    for step in range(steps):
        batch = pack([sampler.build(draw) for draw in sampler.plan(step)], architecture)
        rows, tokens = rows + len(batch.rows.key_starts) - 1, tokens + len(batch.positions)
        private = max(private, memory_gb("RssAnon"))
        if step == 0:
            first = time.perf_counter() - began
    seconds = time.perf_counter() - began
    print(
        f"{label}: first batch after {first:.2f} s, {rows / seconds:,.0f} rows/s, {tokens / seconds:,.0f} tokens/s, "
        f"{private:.2f} GB private memory"
    )


def batches() -> None:
    write_corpus(2000, 10_000)
    prepare_sources(recipe())
    alone(feed, "history up to 2048", recipe(), 60)
    alone(feed, "every history 2048", recipe(min_context=None), 60)


def corpus() -> None:
    write_corpus(100_000, 10_000)
    began = time.perf_counter()
    (store,) = prepare_sources(config := recipe(sources=["corpus"]))
    print(f"prepared {store.description['values']:,} points in {time.perf_counter() - began:.0f} s")
    with (store.folder / "values.bin").open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # start with nothing cached
    alone(feed, "one worker", config, 100)


def main() -> None:
    benchmarks = {function.__name__: function for function in (batches, corpus)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    chosen = benchmarks[parser.parse_args().benchmark]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        chosen()
