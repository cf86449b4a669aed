"""Real processes over gloo, under every strategy."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import COMMAND, FINE_TUNED_SHAPE, metrics, model_bytes, sales, wait_for, write_config
from probes import Compiled, GroupsHaveTheTimeout, Poison, named
from safetensors.torch import load_file

from chronoforge import RunError, train
from chronoforge.checkpoint.locate import checkpoints, newest_whole_checkpoint

# Without clipping, so that it cannot hide a wrongly scaled gradient.
PLAIN = {"clip": None, "lr": 1e-3, "checkpoint_every": 1, "keep_checkpoints": 100}
ACCUMULATING = {"device_tokens": 48, "activation_checkpointing": True}


def two_ranks(**changes):
    return {f"train.{key}": value for key, value in ({"devices": 2} | changes).items()}


def moments(run, step):
    return load_file(Path(run) / f"checkpoints/step-{step:08}/optimizer.safetensors")


def assert_same_run(run, expected):
    for column in ("train/loss", "train/grad_norm", "val/loss"):
        np.testing.assert_allclose(metrics(run)[column], metrics(expected)[column], rtol=1e-4)
    ours, theirs = (load_file(Path(folder) / "model/model.safetensors") for folder in (run, expected))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-4)


def rewind(run, step):
    """Leave a finished run as if it had been killed after `step`."""
    for path in [Path(run, "model"), *(path for path in checkpoints(Path(run)) if int(path.name[5:]) > step)]:
        shutil.rmtree(path)


@pytest.mark.parametrize(
    ("optimizer", "changes"),
    [
        ("adamw", {}),
        ("muon", ACCUMULATING),
        ("muon", ACCUMULATING | {"strategy": "zero1"}),
        ("muon", ACCUMULATING | {"strategy": "zero2"}),
        ("muon", ACCUMULATING | {"strategy": "zero3", "devices": 3}),  # 3 divides few of the tensors
    ],
    ids=["ddp", "ddp-accumulating", "zero1", "zero2", "zero3"],
)
def test_ranks_train_as_one_does_and_resume_exactly_or_as_one(optimizer, changes):
    poison = named(Poison, step=6)
    one_rank = train(write_config(train=PLAIN | {"optimizer": optimizer, "callbacks": [poison]}), {"run.dir": "one"})
    ranks = two_ranks(**changes, timeout_minutes=7, callbacks=[poison, named(GroupsHaveTheTimeout)])
    run = train("run.yaml", ranks)
    assert_same_run(run, one_rank)
    assert metrics(run)["train/grad_norm"].isna().sum() == 1
    torch.testing.assert_close(moments(run, 3), moments(one_rank, 3), rtol=1e-3, atol=1e-7)
    assert sorted(os.listdir(run / "model")) == sorted(os.listdir(one_rank / "model"))

    if changes:
        unbroken = model_bytes(run)
        rewind(run, 12)
        assert model_bytes(train("run.yaml", ranks)) == unbroken
    rewind(run, 10)
    assert_same_run(train("run.yaml"), one_rank)


def test_torchrun_launches_muon_and_resumes_a_single_rank_run():
    write_config(train={"checkpoint_every": 1, "keep_checkpoints": 100})
    unbroken, run = train("run.yaml", {"run.dir": "one"}), train("run.yaml")
    rewind(run, 8)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    subprocess.run([*torchrun, *meeting, "-m", "chronoforge", "train", "run.yaml"], check=True, timeout=200)
    assert_same_run(run, unbroken)


@pytest.mark.parametrize(
    ("optimizer", "changes"),
    [
        ("muon", {"callbacks": [named(Compiled)]}),
        ("adamw", {"strategy": "zero1"}),
        ("muon", {"strategy": "zero2"}),
        ("adamw", {"strategy": "zero3"}),
    ],
    ids=["ddp-compiled", "zero1", "zero2", "zero3"],
)
def test_lora_fine_tuning_with_idle_ranks_matches_one_rank(toy_model, optimizer, changes):
    """A step is one univariate window, so one rank has nothing to score and neither uses group attention."""
    sales(600).to_parquet("sales.parquet")
    model = FINE_TUNED_SHAPE | {"init": str(toy_model)}
    settings = {"batch_tokens": 16, "steps": 10, "lora": {"rank": 2}, "lr": 1e-3, "validate_every": 5, "clip": 0.05}
    settings["optimizer"] = optimizer
    expected = train(write_config(model=model, data={"sources": ["sales.parquet"]}, train=settings), {"run.dir": "one"})
    assert metrics(expected)["val/loss"].nunique() == 2
    assert_same_run(train("run.yaml", two_ranks(**changes)), expected)


@pytest.mark.parametrize(
    "changes", ["strategy=ddp", "compile=true", "strategy=zero1", "strategy=zero2", "strategy=zero3"]
)
def test_gpus_train_as_a_cpu_does(gpus, changes):
    count, environment = gpus
    command = [*COMMAND, "train", write_config(), f"train.devices={min(count, 2)}", f"train.{changes}"]
    subprocess.run(command, env=environment, check=True, timeout=600)
    on_cpu = train("run.yaml", {"run.dir": "cpu"})
    np.testing.assert_allclose(metrics("runs/run")["train/loss"], metrics(on_cpu)["train/loss"], rtol=1e-3)


@pytest.mark.parametrize("strategy", ["ddp", "zero3"])
def test_a_diverging_run_stops_on_all_ranks(strategy):
    write_config(train=PLAIN | {"optimizer": "adamw", "lr": 1e30, "steps": 40, "precision": "bf16"})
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
