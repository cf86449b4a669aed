"""Batch scripts, and jobs on a real two-node Slurm cluster."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import torch
import yaml
from helpers import ROOT, metrics, model_bytes, wait_for, write_config, write_examples
from mock_hub import serving
from mock_wandb import SweepServer

from chronoforge import train
from chronoforge.cli import main

pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture(scope="module")
def cluster():
    if not shutil.which("sbatch") and not os.environ.get("CI"):
        pytest.skip("Slurm is not installed")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        try:
            subprocess.run([ROOT / "scripts/local_slurm.sh", "start", folder], check=True)
            yield
        finally:
            subprocess.run([ROOT / "scripts/local_slurm.sh", "stop", folder], check=True)


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def state(job):
    return slurm("squeue", "--noheader", "--states=all", "--format=%T", "--jobs", job)


def newest_step(run):
    return max((int(path.name[5:]) for path in run.glob("checkpoints/step-*")), default=0)


def restart_when_requeued(job, log):
    """Slurm delays a requeued job, and may delay or hold it again if it is started too soon."""
    wait_for(lambda: state(job) == "PENDING")
    starts = log.read_text().count("set up")

    def started():
        time.sleep(1)
        if state(job) == "PENDING":
            for nudge in (["release", job], ["update", f"JobId={job}", "StartTime=now"]):
                subprocess.run(["scontrol", *nudge], check=False, capture_output=True)  # it may have just started
        return log.read_text().count("set up") > starts

    wait_for(started)


def finish(job):
    wait_for(lambda: state(job) not in ("PENDING", "RUNNING", "COMPLETING"))
    return state(job)


def test_a_two_node_job_survives_the_time_limit_and_preemption(cluster, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_examples(ROOT / "docs/extending.md")
    own = {"callbacks": [{"class_path": "my_callbacks.WeightNorm", "init_args": {"every": 1}}]}
    sources = [{"synthetic": "mixed"}, {"synthetic": "my_series.sawtooth"}]
    write_config(data={"sources": sources}, train={"steps": 500, "checkpoint_every": 10, "validate_every": 250} | own)
    run, name = Path("my run's $HOME 5%j"), "a'; touch hacked; \"$(touch hacked)"
    overrides = [f"run.dir={run}", f"wandb.name={name}", "wandb.mode=offline"]
    assert main(["submit", "run.yaml", "--nodes", "2", "--time", "30", "--setup", "echo set up", *overrides]) == 0
    job = capsys.readouterr().out.split()[-1]
    log_file = run / f"slurm-{job}.log"
    Path("run.yaml").rename("as_submitted.yaml")  # the job and its restarts go by what was submitted
    write_config(train={"steps": 3})

    wait_for(lambda: newest_step(run))
    slurm("scancel", "--signal=USR1", job)
    restart_when_requeued(job, log_file)
    warned_at = newest_step(run)
    wait_for(lambda: newest_step(run) > warned_at)
    urgent = slurm("sbatch", "--parsable", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")
    restart_when_requeued(job, log_file)
    assert (finish(urgent), finish(job)) == ("COMPLETED", "COMPLETED")

    log = log_file.read_text()
    assert [log.count(text) for text in ("set up", "resuming from step")] == [3, 2], log
    assert "Stopped by SIGUSR1" in log and "Stopped by SIGTERM" in log
    assert metrics(run)["step"].tolist() == list(range(1, 501))
    assert metrics(run)["weights/norm"].notna().all()
    assert yaml.safe_load((run / "config.yaml").read_text())["wandb"]["name"] == name
    assert not Path("hacked").exists()
    assert len({path.name for path in run.glob("wandb/offline-run-*/*.wandb")}) == 1
    assert model_bytes(run) == model_bytes(train("as_submitted.yaml", {"train.devices": 2}))


def test_submit_check_waits_for_the_nodes_and_leaves_only_its_log(cluster, capsys):
    assert main(["submit", write_config(), "--nodes", "2", "--time", "12:00:00", "--check"]) == 0
    said = capsys.readouterr()
    job = said.out.split()[-1]
    assert "2 ranks reach each other" in said.err and "The check passed" in said.err
    assert os.listdir("runs/run") == [f"slurm-{job}.log"]
    assert "TimeLimit=00:15:00" in slurm("scontrol", "show", "job", job)


@pytest.mark.skipif(bool(torch.version.cuda), reason="it takes a CPU build")
@pytest.mark.parametrize(
    "flags", [["--sbatch=--gres=gpu:2"], ["--sbatch=--gpus-per-task=1", "--sbatch=--ntasks-per-node=2", "--check"]]
)
def test_a_job_that_cannot_use_its_gpus_fails_on_each_rank_with_the_remedy(cluster, capsys, monkeypatch, flags):
    command = ["submit", write_config(), "--nodes", "1", "--cpus-per-task", "1", *flags]
    assert main(command) == 2
    assert "is a CPU build" in capsys.readouterr().err and not Path("runs").exists()

    monkeypatch.setattr("chronoforge.training.cluster.slurm.is_cpu_build", lambda: False)  # replaced while it is queued
    assert main(command) == ("--check" in flags)
    job = capsys.readouterr().out.split()[-1]
    assert finish(job) == "FAILED"
    log = Path(f"runs/run/slurm-{job}.log").read_text()
    assert (log.count("Slurm gave this job GPUs"), log.count("TORCH_BUILD")) == (2, 2), log
    assert not Path("runs/run/run.json").exists()


def test_a_shipped_script_runs_and_a_failure_is_reported(cluster, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    Path("slurm").symlink_to(ROOT / "slurm")
    script = Path("slurm/finetune.sbatch").read_text()
    Path("no_gpu.sbatch").write_text(script.replace("#SBATCH --gpus-per-node=1\n", ""))
    submit = ["sbatch", "--parsable", "--cpus-per-task=1", "no_gpu.sbatch", write_config()]
    jobs = slurm(*submit), slurm(*submit, "train.stpes=1")
    assert [finish(job) for job in jobs] == ["COMPLETED", "FAILED"]
    assert len(metrics("runs/run")) == 20


def test_the_shipped_sweep_runs_as_an_array_of_agents_with_a_folder_for_each_trial(cluster, monkeypatch):
    sweep = yaml.safe_load((ROOT / "configs/sweeps/quickstart.yaml").read_text())
    sweep["command"] += ["train.steps=3", "train.batch_tokens=256", "train.validation_tokens=256", "run.score_on=null"]
    Path("sweep.sbatch").write_text((ROOT / "slurm/sweep.sbatch").read_text().replace("#SBATCH --gpus", "# --gpus"))
    server = SweepServer(sweep)
    with serving(server.handler()) as url:
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        monkeypatch.setenv("WANDB_BASE_URL", url)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        slurm("sbatch", "--wait", "--array=1-2", "--cpus-per-task=1", "sweep.sbatch", "team/shop/sweep1")

    assert sorted(os.listdir("runs/sweep")) == ["trial0", "trial1"]
    for run in Path("runs/sweep").iterdir():
        settings = yaml.safe_load((run / "config.yaml").read_text())["train"]
        assert {f"train.{key}": settings[key] for key in ("lr", "weight_decay")} == server.trials[run.name]
        assert (server.runs[run.name]["sweep"], server.runs[run.name]["project"]) == ("sweep1", "shop")
        heard = [row[sweep["metric"]["name"]] for row in server.history[run.name] if "val/loss" in row]
        assert heard[-1] == pytest.approx(metrics(run)["val/loss"].iloc[-1])


@pytest.mark.parametrize(
    "script", sorted(set(ROOT.glob("slurm/*.sbatch")) - {ROOT / "slurm/sweep.sbatch"}), ids=lambda path: path.name
)
def test_shipped_scripts_are_valid_and_ask_for_the_warning(script):
    subprocess.run(["bash", "-n", script], check=True)
    assert "#SBATCH --signal=USR1@180\n#SBATCH --requeue" in script.read_text()


def test_dry_run_prints_the_script_and_changes_nothing(capsys):
    options = ["--nodes", "4", "--gpus-per-node", "8", "--partition", "gpu", "--account", "a b", "--sbatch=--qos=high"]
    assert main(["submit", "pretrain-small", *options, "--image", "x.sqsh", "--runtime", "pyxis", "--dry-run"]) == 0
    script = capsys.readouterr().out
    for flag in ("nodes=4", "ntasks-per-node=8", "gpus-per-node=8", "partition=gpu", 'account="a b"', "qos=high"):
        assert f"\n#SBATCH --{flag}\n" in script
    assert f"set -- --container-image={Path.cwd()}/x.sqsh " in script
    assert not os.listdir()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train.stpes=1"], "train.steps"),
        (["data.sources=[gone.csv]"], "gone.csv"),
        (["--partition", "a\ntouch hacked"], "one line"),
        (["--setup", "export WANDB_API_KEY=abc123"], "A key would be written"),
    ],
)
def test_submit_checks_before_queueing(capsys, arguments, message):
    assert main(["submit", write_config(), "--nodes", "1", "--dry-run", *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("limit", "seconds"), [("3", 60), ("1:30", 30), ("00:06:00", 120), ("0-2", 180), ("2:00:00", 180)]
)
def test_a_short_job_is_warned_later(capsys, limit, seconds):
    assert main(["submit", write_config(), "--nodes", "1", "--time", limit, "--dry-run"]) == 0
    assert f"--signal=USR1@{seconds}\n" in capsys.readouterr().out
