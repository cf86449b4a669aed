import re
import shlex
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from chronoforge.config.architecture import Architecture
from chronoforge.model.network import Network

TOY = Architecture(width=32, feed_forward=64, blocks=2, heads=2, head_dim=12, patch_size=8, context=512, time_scale=512)


@torch.no_grad()
def random_network(architecture=TOY):
    """A network in which every weight matters, unlike a fresh one, whose head ignores its blocks."""
    network = Network.fresh(architecture, seed=0)
    generator = torch.Generator().manual_seed(1)
    for parameter in network.parameters():
        parameter += 0.05 * torch.randn(parameter.shape, generator=generator)
    return network


ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared data is not beside this checkout")
COMMAND = [sys.executable, "-m", "chronoforge"]

TOY_RUN = {
    "model": {"size": "tiny", "width": 32, "feed_forward": 64, "blocks": 2, "heads": 2, "head_dim": 8},
    "data": {"sources": [{"synthetic": "mixed"}], "context": 128, "horizon": 32},
    "train": {"steps": 20, "batch_tokens": 256, "validation_tokens": 256, "precision": "fp32", "checkpoint_every": 5},
    "wandb": {"mode": "disabled"},
}


FINE_TUNED_SHAPE = dict.fromkeys(TOY_RUN["model"])  # the starting model has its own


def write_config(path="run.yaml", **sections):
    """The toy run, with the given keys of each section changed."""
    settings = {name: TOY_RUN.get(name, {}) | sections.get(name, {}) for name in {*TOY_RUN, *sections}}
    Path(path).write_text(yaml.safe_dump(settings))
    return str(path)


def sales(days=140, ids=("a",), start="2024-01-01", freq="D", seed=0):
    rng = np.random.default_rng(seed)
    pattern = 100 + 25 * np.sin(2 * np.pi * np.arange(days) / 7)
    times = pd.date_range(start, periods=days, freq=freq)
    parts = [{"id": name, "timestamp": times, "target": (pattern + rng.normal(0, 5, days)).round(1)} for name in ids]
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def metrics(run):
    """The rows of the training steps, which follow that of step 0."""
    return pd.read_csv(Path(run) / "metrics.csv", skiprows=lambda line: line == 1)


def model_bytes(run):
    return (Path(run) / "model" / "model.safetensors").read_bytes()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def write_examples(page):
    """The page's blocks that begin with a file's name."""
    for block in blocks(page, "python") + blocks(page, "yaml"):
        if named := re.match(r"# (\w+\.\w+)\n", block):
            Path(named[1]).write_text(block)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result
