"""`chronoforge submit`: check a config, write its batch script, and queue it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lightning import Callback
from lightning.pytorch.loggers import Logger

from chronoforge.config.loading import load_config, parse_overrides
from chronoforge.config.schema import Config
from chronoforge.data.corpus.preparing import cache_folder, prepare_sources
from chronoforge.errors import InputError
from chronoforge.training.callbacks.scoring import Tasks, scores_while_training
from chronoforge.training.cluster.launch import require_strategy
from chronoforge.training.cluster.world import World
from chronoforge.training.learning.export import input_records
from chronoforge.training.run.folder import RunFolder

WARNING_SECONDS = 180
_SECRET = re.compile(r"(WANDB_API_KEY|HF_TOKEN)=[\"']?\w|wandb\s+login\s+\w")

_RUN_RANKS = Path(__file__).parents[2] / "slurm" / "run_ranks.sh"


@dataclass(frozen=True)
class Job:
    nodes: int
    gpus_per_node: int = 0
    cpus_per_task: int | None = None
    partition: str | None = None
    account: str | None = None
    time: str | None = None
    flags: Sequence[str] = ()
    setup: Sequence[str] = ()
    image: str | None = None
    runtime: str = "apptainer"


def submit(name: str, overrides: Sequence[str], job: Job, dry_run: bool) -> None:
    overrides = [*overrides, f"train.nodes={job.nodes}"]
    if job.gpus_per_node:
        overrides.append(f"train.devices={job.gpus_per_node}")
    config = load_config(name, parse_overrides(overrides))
    tasks = 1 if config.train.devices == "auto" else config.train.devices
    script = batch_script(config, [name, *overrides], job, tasks)
    if not job.image:
        require_strategy(config.train)
        for key, base in (("callbacks", Callback), ("loggers", Logger)):
            for spec in getattr(config.train, key):
                spec.checked_class(f"train.{key}", base)
    if not dry_run and not shutil.which("sbatch"):
        raise InputError("There is no sbatch here. Run this on the cluster's login node, or add --dry-run.")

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
        folder.path.mkdir(parents=True, exist_ok=True)
        queued = subprocess.run(["sbatch"], input=script, text=True, capture_output=True, check=False)
        if queued.returncode:
            raise InputError(f"Slurm refused the job. {queued.stderr.strip()}")
        print(queued.stdout, end="")


def batch_script(config: Config, arguments: Sequence[str], job: Job, tasks: int) -> str:
    folder = Path(config.run.dir).expanduser().absolute()
    options = {
        "job-name": folder.name,
        "nodes": job.nodes,
        "ntasks-per-node": tasks,
        "gpus-per-node": job.gpus_per_node or None,
        "cpus-per-task": job.cpus_per_task or (8 if job.gpus_per_node else 1),
        "partition": job.partition,
        "account": job.account,
        "time": job.time,
        "chdir": Path.cwd(),
        "output": f"{str(folder).replace('%', '%%')}/slurm-%j.log",
        "open-mode": "append",
        "signal": f"USR1@{_warning_seconds(job.time)}",
    }
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    program = ["chronoforge"] if job.image else [sys.executable, "-P", "-m", "chronoforge"]
    command = shlex.join([*_container(job, config, folder), *program, "train", "--", *arguments])
    directives = [_directive(flag) for flag in [*flags, "--requeue", *job.flags]]
    running = _RUN_RANKS.read_text().split("\n", 2)[2]  # without its heading
    script = "\n".join(["#!/bin/bash", *directives, "", *job.setup, f"set -- {command}", running])
    keys = [key for name in ("WANDB_API_KEY", "HF_TOKEN") if len(key := os.environ.get(name, "")) > 8]
    if _SECRET.search(script) or any(key in script for key in keys):
        raise InputError(
            "A key would be written into the batch script, which Slurm stores. Leave it out: "
            "jobs inherit this shell's environment, and `wandb login` works across a shared home."
        )
    return script


def _warning_seconds(limit: str | None) -> int:
    """A short job must get to train before it is warned. Slurm reads M, M:S, H:M:S, and D-H with :M and :S."""
    match = re.fullmatch(r"(?:0+-)?(?:(0+):(?=\d+:))?(\d+)(?::(\d+))?", limit or "")
    if not match or ("-" in match[0] and not match[1]):
        return WARNING_SECONDS
    return min(WARNING_SECONDS, (60 * int(match[2]) + int(match[3] or 0)) // 3) or WARNING_SECONDS


def _directive(flag: str) -> str:
    name, equals, value = (flag if flag.startswith("-") else f"--{flag}").partition("=")
    if not re.fullmatch(r"--[a-z][a-z-]*", name) or not flag.isprintable():
        raise InputError(f"Cannot pass {flag!r} to sbatch. Write one long flag on one line, like --sbatch=--qos=high.")
    if re.search(r"[^\w@%+=:,./-]", value):
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return f"#SBATCH {name}{equals}{value}"


def _container(job: Job, config: Config, run: Path) -> list[str]:
    if not job.image:
        return []
    from huggingface_hub.constants import HF_HOME

    named = [
        config.model.init,
        config.train.teacher,
        config.run.score_on,
        *(getattr(source, "path", None) for source in config.data.sources),
    ]
    paths = [Path.cwd(), run, cache_folder(config), Path(HF_HOME), *(Path(path).expanduser() for path in named if path)]
    mounted = [path.absolute() for path in paths if path.exists() or path == run]
    mounts = ",".join(f"{path}:{path}" for path in dict.fromkeys(mounted))
    caches = ["env", f"CHRONOFORGE_CACHE={cache_folder(config).absolute()}", f"HF_HOME={HF_HOME}"]
    if job.runtime == "pyxis":
        flags = {"image": job.image, "mounts": mounts, "workdir": Path.cwd()}
        return [*(f"--container-{name}={value}" for name, value in flags.items()), *caches]
    return ["apptainer", "exec", *(["--nv"] if job.gpus_per_node else []), "--bind", mounts, job.image, *caches]
