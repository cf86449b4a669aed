"""`chronoforge submit`: check a config, write its batch script, and queue it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from lightning import Callback
from lightning.pytorch.loggers import Logger

from chronoforge.config.loading import dump_config, load_config, parse_overrides
from chronoforge.config.schema import Config
from chronoforge.data.corpus.preparing import prepare_sources
from chronoforge.errors import InputError, RunError, notice
from chronoforge.model.gpus import REMEDY, is_cpu_build
from chronoforge.training.callbacks.scoring import Tasks, scores_while_training
from chronoforge.training.cluster.container import caches, container_words, image_file
from chronoforge.training.cluster.job import Job
from chronoforge.training.cluster.launch import require_strategy
from chronoforge.training.cluster.world import World
from chronoforge.training.learning.export import input_records
from chronoforge.training.run.folder import RunFolder

_SECRET = re.compile(r"(WANDB_API_KEY|HF_TOKEN)=[\"']?\w|wandb\s+login\s+\w")
_RUN_RANKS = Path(__file__).parents[2] / "slurm" / "run_ranks.sh"


def submit(name: str, overrides: Sequence[str], job: Job, dry_run: bool) -> None:
    overrides = [*overrides, f"train.nodes={job.nodes}"]
    if job.node_tasks:
        overrides.append(f"train.devices={job.node_tasks}")
    config = load_config(name, parse_overrides(overrides))
    tasks = 1 if config.train.devices == "auto" else config.train.devices
    script = batch_script(config, [name, *overrides], job, tasks)
    _require_software(config, job, dry_run)

    # The login node has the network that compute nodes may lack, and its time costs no allocation.
    folder = RunFolder(config)
    stores = prepare_sources(config, fetch=not dry_run, begun_with=folder.digests())
    if scores_while_training(config.run) and not (dry_run or job.image):
        Tasks(str(config.run.score_on))
    world = World(size=job.nodes * tasks, local_size=tasks)
    if folder.examine(config, None if dry_run else input_records(config, stores), world) is None:
        print(f"{folder.path} is finished, so nothing is queued. Raise train.steps to extend it.", file=sys.stderr)
    elif dry_run:
        print(script, end="")
    else:
        for path in [folder.path, *(caches(config).values() if job.image else ())]:
            path.mkdir(parents=True, exist_ok=True)
        _queue(config, folder.path.absolute(), job, tasks)


def _require_software(config: Config, job: Job, dry_run: bool) -> None:
    """A dry run may be for another machine, so it is not held to this one's build, image or Slurm."""
    lacking = ""
    if not job.image:
        require_strategy(config.train)
        for key, base in (("callbacks", Callback), ("loggers", Logger)):
            for spec in getattr(config.train, key):
                spec.checked_class(f"train.{key}", base)
        if job.has_gpus and is_cpu_build():
            lacking = f"The job asks for GPUs, but torch {torch.__version__} is a CPU build, with no CUDA. {REMEDY}"
    # An absolute path may lead to the nodes' own disks.
    elif (image := image_file(job)) and not image.exists() and not job.image.startswith("/"):
        lacking = f"There is no image {image}. Build it, or correct --image."
    if lacking and dry_run:
        notice(lacking)
    elif lacking:
        raise InputError(lacking)
    if not dry_run and not shutil.which("sbatch"):
        raise InputError("There is no sbatch here. Run this on the cluster's login node, or add --dry-run.")


def _queue(config: Config, folder: Path, job: Job, tasks: int) -> None:
    """The job gets a copy of the config, out of reach of later edits. It is private, as a logger may be given a key."""
    with tempfile.NamedTemporaryFile(prefix="submitted-", suffix=".yaml", dir=folder, delete=False) as copy:
        copy.write(dump_config(config).encode())
    script = batch_script(config, [copy.name], job, tasks)
    command, pipe = ["sbatch", *["--wait"] * job.check], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as sbatch:
        assert sbatch.stdin and sbatch.stdout and sbatch.stderr
        with suppress(BrokenPipeError), sbatch.stdin:
            sbatch.stdin.write(script)
        print(receipt := sbatch.stdout.readline(), end="", flush=True)  # at once, as a check may queue for long
        complaint = sbatch.stderr.read().strip()
    number = re.search(r"\d+", receipt)
    if job.check or (sbatch.returncode and not number):
        Path(copy.name).unlink()
    if job.check and number and (log := folder / f"slurm-{number[0]}.log").exists():
        print(log.read_text(errors="replace"), end="", file=sys.stderr)
    if sbatch.returncode and number:
        raise RunError(f"Job {number[0]} failed with status {sbatch.returncode}; its log says why.")
    if sbatch.returncode:
        raise InputError(f"Slurm refused the job. {complaint}")


def batch_script(config: Config, arguments: Sequence[str], job: Job, tasks: int) -> str:
    folder = Path(config.run.dir).expanduser().absolute()
    options = {
        "job-name": "check-" * job.check + folder.name,
        **job.options(tasks),
        "chdir": Path.cwd(),
        "output": f"{str(folder).replace('%', '%%')}/slurm-%j.log",
        "open-mode": "append",
    }
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    program = [sys.executable, "-P", "-m", "chronoforge"]
    if job.image:
        program = [*container_words(job, config, arguments[0]), "chronoforge"]
    command = shlex.join([*program, "check" if job.check else "train", "--", *arguments])
    directives = [_directive(flag) for flag in [*flags, *job.last_flags()]]
    running = _RUN_RANKS.read_text().split("\n", 2)[2]  # without its heading
    script = "\n".join(["#!/bin/bash", *directives, "", *job.setup, f"set -- {command}", running])
    keys = [key for name in ("WANDB_API_KEY", "HF_TOKEN") if len(key := os.environ.get(name, "")) > 8]
    if _SECRET.search(script) or any(key in script for key in keys):
        raise InputError(
            "A key would be written into the batch script, which Slurm stores. Leave it out: "
            "jobs inherit this shell's environment, and `wandb login` works across a shared home."
        )
    return script


def _directive(flag: str) -> str:
    name, equals, value = (flag if flag.startswith("-") else f"--{flag}").partition("=")
    if not re.fullmatch(r"--[a-z][a-z-]*", name) or not flag.isprintable():
        raise InputError(f"Cannot pass {flag!r} to sbatch. Write one long flag on one line, like --sbatch=--qos=high.")
    if re.search(r"[^\w@%+=:,./-]", value):
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return f"#SBATCH {name}{equals}{value}"
