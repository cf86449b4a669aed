import os

# Before torch loads: test workers share the cores, and one thread makes results repeat bit for bit.
os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", WANDB_ERROR_REPORTING="false")
for name in ("WANDB_API_KEY", "WANDB_MODE"):
    os.environ.pop(name, None)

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
