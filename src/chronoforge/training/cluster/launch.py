"""Starting a run's ranks: in this process, or one process for each local device."""

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import torch

from chronoforge import signals
from chronoforge.config.schema import Config, TrainConfig
from chronoforge.errors import InputError, RunError
from chronoforge.model.gpus import require_working_gpu
from chronoforge.training.cluster.meeting import local_store
from chronoforge.training.cluster.world import World
from chronoforge.training.learning.settings import starting_architecture

# By name, so that only the ranks import them.
TRAIN, CHECK = "chronoforge.training.run.fit:run_rank", "chronoforge.training.check.job:check_rank"
GRACE_SECONDS = 10  # for the other ranks to report, once one has failed


def launch(config: Config, work: str = TRAIN) -> bool:
    """Call `work` on every rank. True in the one process that should report on a new model."""
    train = config.train
    require_strategy(train)
    _require_given_gpus()
    world = World.from_environment()
    if world.launched:
        _require_fit(train, world)
    elif train.nodes > 1:
        raise InputError(f"train.nodes={train.nodes} needs a launcher. Use `chronoforge submit`, srun or torchrun.")
    else:
        devices = _automatic_devices(config) if train.devices == "auto" else train.devices
        if torch.cuda.is_available() and devices > torch.cuda.device_count():
            raise InputError(f"train.devices={devices}, but there are {torch.cuda.device_count()} GPU(s). Use fewer.")
        if devices > 1 or train.strategy != "ddp":
            return _run_local_ranks(config, devices, work)
    return resolve_name(work)(config, world)


def require_strategy(train: TrainConfig) -> None:
    if train.strategy != "ddp" and not find_spec("deepspeed"):
        raise InputError(f"train.strategy={train.strategy} needs DeepSpeed. Install chronoforge's `deepspeed` extra.")


def _require_given_gpus() -> None:
    """Or the job would hold them, and train on the CPU."""
    env = os.environ
    # The first two list indices, among which 0 is a GPU. The third is a count.
    given = env.get("SLURM_JOB_GPUS") or env.get("SLURM_STEP_GPUS") or env.get("SLURM_GPUS_ON_NODE", "").strip("0")
    if given and not torch.cuda.is_available():
        require_working_gpu(torch.device("cuda"), f"Slurm gave this job GPUs on {socket.gethostname()}")


def _require_fit(train: TrainConfig, world: World) -> None:
    """Unless the launcher says how many ranks a node has, any even split may be the true one."""
    told = "LOCAL_WORLD_SIZE" in os.environ or "RANK" not in os.environ
    splits = [world.local_size] if told else [count for count in range(1, world.size + 1) if world.size % count == 0]
    if train.devices != world.size / train.nodes and not any(
        train.devices in ("auto", count) and train.nodes in (1, world.size // count) for count in splits
    ):
        raise InputError(
            f"train.devices={train.devices} and train.nodes={train.nodes} do not fit the {world.size} launched ranks"
            f"{f', {world.local_size} on each node' * told}. Change them, or leave them out."
        )


def _automatic_devices(config: Config) -> int:
    """Every GPU. On a CPU one rank, or several where a narrow model runs long enough to repay starting them."""
    train = config.train
    if torch.cuda.is_available():
        return torch.cuda.device_count()
    if train.strategy != "ddp" or train.steps * train.batch_tokens < 2**21 or starting_architecture(config).width > 256:
        return 1
    return max(1, min(torch.get_num_threads(), train.batch_tokens // 1024))


def _run_local_ranks(config: Config, count: int, work: str) -> bool:
    """Unlike Lightning's launcher, this does not run the caller's script again, so it works from any Python."""
    store = local_store()
    environment = {**os.environ, "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count))}
    environment |= {"MASTER_ADDR": store.host, "MASTER_PORT": str(store.port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
    environment |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count))
    # The ranks find users' modules wherever this process would.
    environment["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
    with tempfile.TemporaryDirectory() as folder, signals.noting(*signals.STOP_SIGNALS):
        exchange = Path(folder)
        (exchange / "config.json").write_text(config.model_dump_json(), encoding="utf-8")
        ranks = [
            subprocess.Popen(
                [sys.executable, "-P", "-m", "chronoforge.training.cluster.rank", folder, work],
                env=environment | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
                stdin=subprocess.PIPE,
            )
            for rank in range(count)
        ]
        try:
            failed = _wait(ranks)
        finally:
            for process in ranks:
                process.kill()
                process.communicate()
        if failed and not (exchange / str(failed[0])).exists():
            raise RunError(
                f"Rank {failed[0]} died with status {ranks[failed[0]].returncode}, so the others were stopped. "
                "Run the same command to resume from the last checkpoint."
            )
        files = [exchange / str(rank) for rank in failed or [0]]
        outcomes = [pickle.loads(file.read_bytes()) for file in files if file.exists()]
    # Ranks that only lost contact with the one that met the cause may have ended sooner.
    outcome = min(outcomes, key=lambda outcome: isinstance(outcome, RunError))
    if isinstance(outcome, BaseException):
        raise outcome
    return bool(outcome)


def _wait(ranks: list[subprocess.Popen]) -> list[int]:
    """Pass signals on until the ranks end, and return those that failed, in the order that they did."""
    failed: list[int] = []
    deadline, running = float("inf"), True
    while running and time.monotonic() < deadline:
        time.sleep(0.05)
        while signals.received:
            number = signals.received.pop()
            for process in ranks:
                process.send_signal(number)
        statuses = [process.poll() for process in ranks]
        # A killed rank, whose status is negative, is the cause of the others' failure.
        failed += [rank for _, rank in sorted((s, rank) for rank, s in enumerate(statuses) if s and rank not in failed)]
        if failed:
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        running = None in statuses
    return failed
