import os
import subprocess
import sys

# Before torch loads: test workers share the cores, and one thread makes results repeat bit for bit.
os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", WANDB_ERROR_REPORTING="false")
# Tests compare with a CPU, and start more ranks than a host may have GPUs. Those that want GPUs ask for `gpus`.
os.environ.setdefault("HIDDEN_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
os.environ.update(CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu")
for name in list(os.environ):  # nor are they part of the Slurm job that may be running them
    if name in ("WANDB_API_KEY", "WANDB_MODE") or name.startswith("SLURM_"):
        del os.environ[name]

import pytest
from helpers import TOY, random_network
from hypothesis import settings

from chronoforge import Forecaster
from chronoforge.checkpoint.folder import Notes, write_model

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    home = tmp_path_factory.mktemp("caches")
    for name in ("CHRONOFORGE_CACHE", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR", "NETRC"):
        os.environ[name] = str(home / name.lower())


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WANDB_SERVICE", raising=False)  # or subprocesses would share an earlier test's service


@pytest.fixture(scope="session")
def gpus():
    """How many GPUs the host has, and the environment of a process that sees them."""
    environment = {name: x for name, x in os.environ.items() if name not in ("CUDA_VISIBLE_DEVICES", "DS_ACCELERATOR")}
    if os.environ["HIDDEN_GPUS"] != "all":
        environment["CUDA_VISIBLE_DEVICES"] = os.environ["HIDDEN_GPUS"]
    counting = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    if not (count := int(subprocess.check_output(counting, env=environment))):
        pytest.skip("there is no GPU")
    return count, environment


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    write_model(folder, TOY, random_network().state_dict(), Notes())
    return folder


@pytest.fixture(scope="session")
def toy(toy_model):
    return Forecaster.load(toy_model, precision="fp32")


@pytest.fixture(scope="session")
def published_forecaster():
    return Forecaster.load("amazon/chronos-2", precision="fp32")
