"""Several devices, and a real Ray cluster of two nodes on loopback, give the forecast of one process."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import sales

from chronoforge import Forecaster
from chronoforge.forecast import engine, replicas
from chronoforge.model.hardware import choose_devices

ON_RAY = """
import sys, pandas as pd, ray
from ray.cluster_utils import Cluster
from chronoforge import Forecaster
from chronoforge.forecast import engine, inference

node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
try:
    cluster.add_node(**node)
    ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
    assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
    engine.CHUNK_ACTIVATIONS["cpu"] = 2**10
    forecaster, table = Forecaster.load(sys.argv[1], precision="fp32"), pd.read_parquet("sales.parquet")
    options = {"horizon": 5, "calibrate": True, "absent": "zero"}
    local = forecaster.predict(table, **options)
    inference.predict_windows = None  # the driver must make no pass itself
    blocks = ray.data.from_pandas([table[start::3] for start in range(3)])
    result = forecaster.predict(blocks, **options)
    assert isinstance(result, ray.data.Dataset)
    pd.testing.assert_frame_equal(result.to_pandas(), local, check_dtype=False)
    actors = [actor for actor in ray._private.state.actors().values() if actor["ActorClassName"] == "RayWorker"]
    assert len(actors) == len({actor["Address"]["NodeID"] for actor in actors}) == 2, actors
    assert forecaster.predict(ray.data.from_pandas(table[:0]), horizon=5).count() == 0
finally:
    ray.shutdown()
    cluster.shutdown()
"""


def test_a_ray_dataset_gives_the_local_forecast_with_one_model_on_each_node(toy_model):
    pytest.importorskip("ray")
    # In a network of its own, which has loopback and nothing else.
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("this needs iproute2, and the right to make network namespaces")
    Path("ray_bootstrap_config.yaml").write_text("{}")  # without one, Ray asks around which cloud it is in
    sales(60, "abcdefghijkl").sample(frac=0.9, random_state=0).to_parquet("sales.parquet")
    local = {"HOME": str(Path.cwd()), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    subprocess.run(
        [*isolated, sys.executable, "-c", ON_RAY, toy_model], env=os.environ | local, check=True, timeout=300
    )


def test_several_devices_share_the_passes_and_give_one_devices_forecast(toy_model, toy, monkeypatch):
    table, options = sales(60, "abcdefghijkl"), {"horizon": 5, "examples": 1, "routing": "uniform"}
    monkeypatch.setitem(engine.CHUNK_ACTIVATIONS, "cpu", 2**10)
    networks, both_busy, work = set(), threading.Barrier(2, timeout=60), replicas._work

    def noted(network, *job):
        if network not in networks:
            networks.add(network)
            both_busy.wait()
        return work(network, *job)

    monkeypatch.setattr(replicas, "_work", noted)
    shared = Forecaster.load(toy_model, precision="fp32", device="cpu,cpu").predict(table, **options)
    pd.testing.assert_frame_equal(shared, toy.predict(table, **options), check_exact=True)
    assert len(networks) == 2


def test_all_means_every_gpu_or_else_the_cpu(monkeypatch):
    assert choose_devices("all") == [torch.device("cpu")]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert list(map(str, choose_devices("all"))) == ["cuda:0", "cuda:1", "cuda:2"]
