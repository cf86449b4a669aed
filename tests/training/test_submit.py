"""What `submit` asks Slurm for and mounts, and the shell around a job, with stand-ins for the cluster's commands."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT, sales, write_config

from chronoforge import load_config
from chronoforge.cli import main
from chronoforge.config.loading import BUILT_IN, dump_config


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    def write(name, body):
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return write


def program(script):
    return shlex.split(re.search(r"^set -- (.*)", script, re.MULTILINE)[1])


@pytest.mark.parametrize(
    ("flags", "tasks", "added"),
    [
        ("--gres=gpu:4", 4, None),
        ("--gres=tmp:10G,gpu:a100:2", 2, None),
        ("--gres=gpu", 1, None),
        ("--gpus-per-node=h100:8", 8, None),
        ("--gpus=8", 4, "gpus-per-node=4"),
        ("--gpus=a100:8", 4, "gpus-per-node=a100:4"),
        ("--gpus-per-task=1 --ntasks-per-node=4", 4, "gpu-bind=none"),
        ("--gpus-per-task=1 --ntasks=6", 3, "gpu-bind=none"),
    ],
)
def test_each_way_to_ask_for_gpus_gives_a_rank_for_each(capsys, flags, tasks, added):
    passed = [f"--sbatch={flag}" for flag in flags.split()]
    assert main(["submit", write_config(), "--nodes", "2", "--image", "x.sif", "--dry-run", *passed]) == 0
    script = capsys.readouterr().out
    assert set(re.findall(r"--ntasks-per-node=(\d+)", script)) == {str(tasks)}
    assert {"--nv", f"train.devices={tasks}"} <= set(program(script))
    ours = set(re.findall(r"#SBATCH (--gpu.*)", script)) - set(flags.split())
    assert ours == ({f"--{added}"} if added else set())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--gpus-per-node 2 --sbatch=--gres=gpu:4", "2 and 4 GPUs"),
        ("--sbatch=--gpus=3", "does not divide"),
        ("--sbatch=--nodes=3", "differs from --nodes 2"),
        ("--image gone.sif", "no image"),
        ("--image docker://x data.cache=/tmp/a,b", "comma"),
    ],
)
def test_options_that_cannot_work_are_refused(capsys, options, message):
    assert main(["submit", write_config(), "--nodes", "2", *options.split()]) == 2
    assert message in capsys.readouterr().err
    assert os.listdir() == ["run.yaml"]


@pytest.mark.parametrize("runtime", ["apptainer", "pyxis"])
def test_a_first_job_in_an_image_has_all_that_it_reads_mounted(stand_in, tmp_path, monkeypatch, runtime):
    for folder in ("work", "configs", "scratch", "home", "table"):
        Path(folder).mkdir()
    sales().to_csv("scratch/sales.csv")
    Path("table/sales.csv").symlink_to(tmp_path / "scratch/sales.csv")
    Path("work/data").symlink_to(tmp_path / "table")
    Path("home/.netrc").write_text("machine api.wandb.ai login user password hush")
    Path("work/x.sqsh").touch()
    logger = {"class_path": "elsewhere.Logger", "init_args": {"key": "hush"}}
    config = write_config(tmp_path / "configs/run.yaml", data={"sources": ["data"]}, train={"loggers": [logger]})
    monkeypatch.setenv("NETRC", str(tmp_path / "home/.netrc"))
    monkeypatch.setenv("CHRONOFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path / "hub"))
    monkeypatch.chdir("work")
    stand_in("sbatch", "cat >script; echo Submitted batch job 1")
    assert main(["submit", config, "--nodes=1", "--image=x.sqsh", f"--runtime={runtime}", "run.dir=../out"]) == 0

    script = Path("script").read_text()
    words = program(script)
    mounts = [Path(pair.split(":")[0]) for pair in re.search(r"(?:--bind |mounts=)(\S+)", script)[1].split(",")]
    assert all(mount.exists() for mount in mounts) and tmp_path not in mounts
    for needed in ("work", "out", "cache", "hub", "table", "scratch/sales.csv", "home/.netrc", words[-1]):
        assert any((tmp_path / needed).resolve().is_relative_to(mount) for mount in mounts), needed
    assert f"NETRC={tmp_path}/home/.netrc" in words and f"{tmp_path}/work/x.sqsh" in script
    assert load_config(words[-1]) == load_config(config, {"run.dir": "../out"})
    assert "hush" not in script and Path(words[-1]).stat().st_mode & 0o077 == 0


def test_an_image_in_a_registry_keeps_its_name(capsys):
    image = "nvcr.io#team/chronoforge:1"
    assert main(["submit", write_config(), "--nodes=1", f"--image={image}", "--runtime=pyxis", "--dry-run"]) == 0
    assert program(capsys.readouterr().out)[0] == f"--container-image={image}"


@pytest.mark.parametrize("name", [path.stem for path in BUILT_IN.glob("*.yaml")])
def test_the_copy_that_a_job_gets_is_the_config_that_was_checked(name):
    config = load_config(name, {"data.sources": ["sales.csv"]} if name in ("finetune", "continue-pretraining") else {})
    Path("copy.yaml").write_text(dump_config(config))
    assert load_config("copy.yaml") == config


def test_a_job_that_slurm_refuses_leaves_no_copy(stand_in, capsys):
    stand_in("sbatch", "echo invalid partition >&2; exit 1")
    assert main(["submit", write_config(), "--nodes=1"]) == 2
    assert "invalid partition" in capsys.readouterr().err and not os.listdir("runs/run")


def test_the_shipped_pyxis_script_finds_its_image_and_an_address_where_nodes_are_private(stand_in):
    stand_in("scontrol", "echo Node n1 not found; exit 1")
    stand_in("srun", 'echo "$MASTER_ADDR" "$@"')
    Path("slurm").symlink_to(ROOT / "slurm")
    Path("x.sqsh").touch()
    environment = os.environ | {"IMAGE": "x.sqsh", "SLURMD_NODENAME": "n1", "SLURM_JOB_ID": "7"}
    command = ["bash", "-eo", "pipefail", "slurm/pretrain-container.sbatch"]
    words = subprocess.check_output(command, env=environment, text=True).split()
    assert words[0] == os.uname().nodename and f"--container-image={Path.cwd()}/x.sqsh" in words


@pytest.mark.parametrize(
    ("resources", "build", "installed"), [("(null)", "", "+cpu"), ("gpu:a100:4", "", ""), ("(null)", "cu126", "+cu126")]
)
def test_setup_on_a_login_node_installs_torch_for_the_clusters_gpus(stand_in, resources, build, installed):
    shutil.copytree(ROOT / "scripts", "scripts")
    Path(".venv/bin").mkdir(parents=True)
    for name in (".venv/bin/activate", ".venv/bin/python", "pyproject.toml"):
        Path(name).touch(0o755)
    tools = {"nvidia-smi": "exit 9", "sinfo": f"echo '{resources}'", "pip": 'echo "$@" >>asked', "uv": ""}
    for name, body in (tools | {"python": "grep -qs torch asked"}).items():
        stand_in(name, body)
    subprocess.run(["bash", "scripts/setup.sh"], env=os.environ | {"TORCH_BUILD": build}, check=True)
    assert re.findall(r"torch==[\d.]+(\S*)", Path("asked").read_text()) == [installed]
