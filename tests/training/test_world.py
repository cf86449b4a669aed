"""Ranks under launchers that say little, on devices that do not work, and when one of them fails."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from helpers import metrics, write_config

from chronoforge import InputError, RunError, train
from chronoforge.cli import main
from chronoforge.model.gpus import require_working_gpu
from chronoforge.training.cluster.meeting import Member, local_places, local_store
from chronoforge.training.cluster.world import _is_of_network

# Each rank trains once for each override in turn. `destroy_process_group` never returns after a failure, as under NCCL.
PROGRAM = """
import os, sys, time, torch.distributed as dist
from lightning import Callback
from chronoforge.cli import main

class Fails(Callback):
    def on_train_batch_end(self, trainer, *_):
        dist.destroy_process_group = lambda: time.sleep(1000)
        if trainer.global_rank:
            raise ValueError("the cause")

for overrides in sys.argv[1:]:
    print("status", main(["train", "run.yaml", *overrides.replace("RANK", os.environ["RANK"]).split()]), flush=True)
"""


def test_ranks_under_a_bare_launcher_compare_configs_train_and_end_when_one_raises():
    write_config(train={"devices": 2, "steps": 5})
    # The port stays bound, so nothing else is given it, but the first rank may still listen on it.
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(held.getsockname()[1]), "WORLD_SIZE": "2"}
    runs = ["run.seed=RANK", "", 'run.dir=fails train.callbacks=[{"class_path":"__main__.Fails"}]']
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", PROGRAM, *runs],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank, "CUDA_VISIBLE_DEVICES": ""},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in "01"
    ]
    try:
        first, second = (rank.communicate(timeout=200)[0] for rank in ranks)
    finally:
        held.close()
        for rank in ranks:
            rank.kill()
    assert [line for line in first.splitlines() if line.startswith("status")] == [f"status {n}" for n in (2, 0, 1)], (
        first
    )
    assert "in run.seed." in first and "lost contact" in first
    assert (ranks[0].returncode, ranks[1].returncode, "ValueError: the cause" in second) == (0, 1, True), second
    settled = yaml.safe_load(Path("runs/run/config.yaml").read_text())["train"]
    assert (settled["devices"], settled["nodes"], len(metrics("runs/run"))) == (2, 1, 5)


def test_the_port_of_local_ranks_is_held_before_they_start():
    store = local_store()
    with pytest.raises(OSError, match="in use"):
        socket.create_server((store.host, store.port))
    torch.distributed.TCPStore(store.host, store.port).set("key", "value")
    assert store.get("key") == b"value"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("[third_party/gloo/gloo/transport/tcp/pair.cc:547] Connection closed by peer", True),
        ("Application timeout caused pair closure", True),
        ("mat1 and mat2 shapes cannot be multiplied", False),
    ],
)
def test_a_lost_peer_is_told_from_other_errors(message, expected):
    assert _is_of_network(RuntimeError(message)) == expected


def members(*ranks):
    """Each as (host, local rank, the GPUs that it sees)."""
    return [Member(host, host, False, local_rank, list(gpus)) for host, local_rank, gpus in ranks]


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([("a", 0, "pq"), ("a", 1, "pq"), ("b", 0, "rs"), ("b", 1, "rs")], ([0, 1, 0, 1], 2)),
        ([("a", None, "pq"), ("b", None, "rs"), ("a", None, "pq"), ("b", None, "rs")], ([0, 0, 1, 1], 2)),
        ([("a", 0, "p"), ("a", 1, "q"), ("b", 0, "r"), ("b", 1, "s")], ([0, 0, 0, 0], 1)),
        ([("a", 0, ""), ("a", 1, ""), ("b", 0, "")], ([0, 0, 0], 1)),
    ],
    ids=["all GPUs seen", "no LOCAL_RANK", "--gpus-per-task=1", "uneven CPU hosts"],
)
def test_each_rank_gets_a_device_of_its_own(ranks, expected):
    assert local_places(members(*ranks)) == expected


@pytest.mark.parametrize(
    ("ranks", "message"),
    [([("a", 0, "p"), ("a", 1, "p")], "share one GPU"), ([("a", 0, "p"), ("b", 0, "")], "on b has no GPU")],
)
def test_ranks_that_lack_a_gpu_of_their_own_are_refused(ranks, message):
    with pytest.raises(InputError, match=message):
        local_places(members(*ranks))


@pytest.mark.parametrize("command", ["train", "check"])
@pytest.mark.parametrize("given", ["SLURM_JOB_GPUS=0", "SLURM_STEP_GPUS=2,3", "SLURM_GPUS_ON_NODE=10"])
def test_a_job_with_gpus_never_falls_back_to_the_cpu(monkeypatch, capsys, command, given):
    monkeypatch.setenv(*given.split("="))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    assert main([command, write_config()]) == 2
    assert "TORCH_BUILD" in capsys.readouterr().err and os.listdir() == ["run.yaml"]


def test_a_job_with_no_gpus_trains_on_the_cpu(monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "0")
    assert len(metrics(train(write_config(train={"steps": 2})))) == 2


def test_a_gpu_that_runs_no_kernel_is_refused_with_torchs_reason(monkeypatch):
    def as_on_a_v100(*_, **__):
        raise torch.AcceleratorError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", as_on_a_v100)
    with pytest.raises(InputError, match=r"no kernel image.*cu126"):
        require_working_gpu(torch.device("cuda"), "There is a GPU")


def test_running_out_of_memory_names_the_key_to_lower(monkeypatch):
    def too_large(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("chronoforge.training.module.Chronos2Module.training_step", too_large)
    with pytest.raises(RunError, match=r"out of memory with train\.device_tokens"):
        train(write_config())
