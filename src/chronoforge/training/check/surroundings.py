"""Findings about what a job needs around it: the network, the run folder, disk space and W&B."""

import errno
import fcntl
import os
import shutil
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from socket import gethostname
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import torch
import torch.distributed as dist

from chronoforge.checkpoint.locate import checkpoints
from chronoforge.config.schema import Config
from chronoforge.errors import InputError
from chronoforge.training.check.kernels import device_name
from chronoforge.training.check.report import Finding, size_text
from chronoforge.training.cluster.world import World
from chronoforge.training.loggers.wandb_login import choose_mode, is_logged_in, server

SENT_BYTES, ROUNDS, WANDB_SECONDS = 2**25, 3, 10


def devices(world: World) -> Finding:
    found = Counter(world.gathered(f"{device_name(world.device)} on {gethostname()}"))
    return Finding("ok", "devices", "; ".join(f"{count} x {name}" for name, count in found.items()))


def bandwidth(world: World) -> Finding:
    if world.size == 1:
        return Finding("ok", "ranks", "1 rank, so nothing is sent")
    values, seconds = torch.zeros(SENT_BYTES // 4, device=world.device), []
    for _ in range(1 + ROUNDS):  # the first also connects
        began = time.perf_counter()
        world.total(values)[0].item()
        seconds.append(time.perf_counter() - began)
    rate = size_text(SENT_BYTES / min(seconds[1:]))
    text = f"{world.size} ranks reach each other over {dist.get_backend()}, with an all-reduce bandwidth of {rate}/s"
    return Finding("ok", "ranks", text)


def locking(folder: Path, scratch: Path, world: World) -> Finding:
    """The run's own lock is only looked at, so a job that starts now is not turned away."""
    with ExitStack() as held:

        def lock() -> None:
            try:
                fcntl.lockf(held.enter_context((scratch / "lock").open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                in_use = _is_locked(folder / ".lock")
            except OSError as error:
                raise InputError(
                    f"Cannot lock a file in run.dir {folder}: {error.strerror}. Choose a file system with POSIX locks."
                ) from None
            if in_use:
                raise InputError(f"Another job is using {folder}. Stop it, or choose another run.dir.")

        world.together(lock, first_only=True)
        seen = world.gathered(world.is_first or _is_locked(scratch / "lock"))
    if not all(seen):
        return Finding(
            "warn", "run folder", f"{folder} has locks that other hosts do not see. Start no second job on it."
        )
    return Finding("ok", "run folder", f"{folder} is {'shared, ' * (world.size > 1)}writable and lockable")


def _is_locked(file: Path) -> bool:
    try:
        with file.open("rb") as opened:
            os.lockf(opened.fileno(), os.F_TEST, 0)
    except OSError as error:
        return error.errno in (errno.EAGAIN, errno.EACCES)
    return False


def disk_space(config: Config, folder: Path, checkpoint_bytes: int) -> Finding:
    """A new checkpoint is whole before the oldest goes, and the finished model takes less than one."""
    train = config.train
    kept = min(train.keep_checkpoints, len(range(0, train.steps, train.checkpoint_every)))
    needed = checkpoint_bytes * max(1, kept + 1 - len(checkpoints(folder)))
    free = shutil.disk_usage(folder).free
    text = (
        f"checkpoints of {size_text(checkpoint_bytes)} need {size_text(needed)} of space, and {size_text(free)} is free"
    )
    if needed > free:
        return Finding("FAIL", "disk", f"{text}. Free some, lower train.keep_checkpoints, or choose another run.dir.")
    return Finding("ok", "disk", text)


def tracking(config: Config) -> Finding:
    """No key is sent and no run is made. W&B never stops a job, so this is a warning at worst."""
    mode = choose_mode() if config.wandb.mode == "auto" else config.wandb.mode
    if mode != "online":
        return Finding("ok", "W&B", f"{mode}, so no server is needed")
    if not is_logged_in():
        return Finding("warn", "W&B", "there is no key here, so the job would log offline. Run `wandb login`.")
    request = Request(
        f"{server().rstrip('/')}/graphql", b'{"query": "{viewer {id}}"}', {"Content-Type": "application/json"}
    )
    try:
        urlopen(request, timeout=WANDB_SECONDS).close()
    except (OSError, ValueError) as error:
        if not (isinstance(error, HTTPError) and error.code in (401, 403)):  # which is an answer, to one with no key
            remedy = "Set https_proxy, or wandb.mode=offline and use `wandb sync`."
            return Finding(
                "warn", "W&B", f"{server()} is out of reach ({error}), so the job would log offline. {remedy}"
            )
    return Finding("ok", "W&B", f"{server()} is reachable")
