"""Real processes over gloo, under every strategy."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import COMMAND, FINE_TUNED_SHAPE, metrics, model_bytes, sales, wait_for, write_config
from safetensors.torch import load_file

from chronoforge import InputError, RunError, train
from chronoforge.checkpoint.locate import checkpoints, newest_whole_checkpoint

ZERO = ["zero1", "zero2", "zero3"]
# Without clipping, so that neither it nor Adam hides a wrongly scaled gradient.
PLAIN = {"optimizer": "adamw", "clip": None, "lr": 1e-3, "checkpoint_every": 1, "keep_checkpoints": 100}


def two_ranks(**changes):
    return {f"train.{key}": value for key, value in ({"devices": 2} | changes).items()}


def gradient_sum(run, step):
    """Adam's running mean of the gradients. Sorted, as ZeRO flattens and pads it."""
    files = (Path(run) / f"checkpoints/step-{step:08}").glob("optimizer*")
    means = [tensor.flatten() for file in files for name, tensor in load_file(file).items() if name.startswith("mean")]
    values = torch.cat(means).sort().values
    return torch.cat([values[:5000], values[-5000:]])


def assert_same_run(run, expected):
    for column in ("train/loss", "train/grad_norm", "val/loss"):
        np.testing.assert_allclose(metrics(run)[column], metrics(expected)[column], rtol=1e-4)
    ours, theirs = (load_file(Path(folder) / "model/model.safetensors") for folder in (run, expected))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-4)


def rewind(run, step):
    """Leave a finished run as if it had been killed after `step`."""
    for path in [Path(run, "model"), *sorted(Path(run).glob("checkpoints/*"))[step:]]:
        path.rename(f"{path.name}-of-{Path(run).name}")


@pytest.fixture
def one_rank():
    return train(write_config(train=PLAIN), {"run.dir": "one"})


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"device_tokens": 48, "activation_checkpointing": True},
        *({"strategy": strategy, "device_tokens": 48, "activation_checkpointing": True} for strategy in ZERO),
    ],
    ids=["ddp", "ddp-accumulating", *ZERO],
)
def test_two_ranks_train_as_one_does_and_resume_exactly(one_rank, changes):
    run = train("run.yaml", two_ranks(**changes))
    assert_same_run(run, one_rank)
    torch.testing.assert_close(gradient_sum(run, 3), gradient_sum(one_rank, 3), rtol=1e-4, atol=1e-9)
    assert sorted(os.listdir(run / "model")) == sorted(os.listdir(one_rank / "model"))

    unbroken = model_bytes(run)
    rewind(run, 12)
    if not changes:
        assert_same_run(train("run.yaml"), one_rank)  # on one rank
        return
    if changes.get("strategy") == "zero2":
        with pytest.raises(InputError, match="ZeRO state for 2 ranks, and this job has 1"):
            train("run.yaml", two_ranks(**changes, devices=1))
    assert model_bytes(train("run.yaml", two_ranks(**changes))) == unbroken


def test_torchrun_launches_muon_and_resumes_a_single_rank_run():
    write_config(train={"checkpoint_every": 1, "keep_checkpoints": 100})
    unbroken, run = train("run.yaml", {"run.dir": "one"}), train("run.yaml")
    rewind(run, 8)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run(
        [*torchrun, f"--master-port={port}", "-m", "chronoforge", "train", "run.yaml"], check=True, timeout=200
    )
    assert_same_run(run, unbroken)


@pytest.mark.parametrize("strategy", ["ddp", *ZERO])
def test_lora_fine_tuning_with_idle_ranks_matches_one_rank(toy_model, strategy):
    """A step is one univariate window, so one rank has nothing to score and neither uses group attention."""
    sales(600).to_parquet("sales.parquet")
    model = FINE_TUNED_SHAPE | {"init": str(toy_model)}
    settings = {"batch_tokens": 16, "steps": 10, "lora": {"rank": 2}, "lr": 1e-3, "validate_every": 5, "clip": 0.05}
    expected = train(write_config(model=model, data={"sources": ["sales.parquet"]}, train=settings), {"run.dir": "one"})
    assert metrics(expected)["val/loss"].nunique() == 2
    assert_same_run(train("run.yaml", two_ranks(strategy=strategy)), expected)


@pytest.mark.parametrize("strategy", ["ddp", "zero3"])
def test_a_diverging_run_stops_on_all_ranks(strategy):
    write_config(train=PLAIN | {"lr": 1e30, "steps": 40, "precision": "bf16"})
    with pytest.raises(RunError, match="not finite in 10 steps in a row"):
        train("run.yaml", two_ranks(strategy=strategy))


@pytest.mark.parametrize(
    ("number", "status", "message"),
    [(signal.SIGKILL, 1, "died with status -9"), (signal.SIGTERM, 143, "Stopped by SIGTERM and saved")],
)
def test_a_signal_to_one_rank_never_hangs_the_other(number, status, message):
    command = [*COMMAND, "train", write_config(train={"steps": 10**6, "devices": 2, "device_tokens": 48})]
    job = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        wait_for(lambda: any(Path("runs/run").glob("checkpoints/step-*")))
        psutil.Process(job.pid).children()[-1].send_signal(number)
        errors = job.communicate(timeout=60)[1]
    finally:
        job.kill()
    assert (job.returncode, message in errors, "Traceback" in errors) == (status, True, False), errors
    assert newest_whole_checkpoint(Path("runs/run")) == checkpoints(Path("runs/run"))[-1]
