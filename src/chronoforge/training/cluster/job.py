"""What `chronoforge submit` asks Slurm for, read from its own options and from the flags that it passes on."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from chronoforge.errors import InputError

WARNING_SECONDS, CHECK_SECONDS = 180, 15 * 60
_GPU_FLAGS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")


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
    check: bool = False

    @cached_property
    def passed(self) -> dict[str, str]:
        """The values of the flags, which sbatch's own variables override."""
        pairs = (flag.lstrip("-").partition("=") for flag in self.flags)
        variables = {name: os.environ.get(f"SBATCH_{name.upper().replace('-', '_')}") for name in _GPU_FLAGS}
        return {name: value for name, _, value in pairs} | {name: value for name, value in variables.items() if value}

    @cached_property
    def node_gpus(self) -> int:
        """0 unless some flag counts the GPUs of a node."""
        gres = [part for part in self.passed.get("gres", "").split(",") if re.match(r"(gres[:/])?gpu(:|$)", part)]
        counts = {self.gpus_per_node, _count(",".join(gres)), _count(self.passed.get("gpus-per-node", ""))}
        counts = (counts | {self._of_node("gpus")}) - {0}
        if len(counts) > 1 or min(counts, default=0) < 0:
            raise InputError(
                f"The options ask for {' and '.join(map(str, sorted(counts)))} GPUs a node. Give one count."
            )
        return max(counts, default=0)

    @property
    def has_gpus(self) -> bool:
        return bool(self.node_gpus or _count(self.passed.get("gpus-per-task", "")) or "gpus-per-socket" in self.passed)

    @property
    def node_tasks(self) -> int:
        """0 if the options leave it to the config."""
        if self.passed.get("nodes", str(self.nodes)) != str(self.nodes):
            raise InputError(f"--sbatch=--nodes={self.passed['nodes']} differs from --nodes {self.nodes}. Remove it.")
        stated = _count(self.passed.get("ntasks-per-node", "")) or self._of_node("ntasks")
        return stated or self.node_gpus // (_count(self.passed.get("gpus-per-task", "")) or 1)

    def options(self, tasks: int) -> dict[str, object]:
        """Of sbatch, to come before the flags that are passed on. None leaves one out."""
        counted = "gpu" in self.passed.get("gres", "") or "gpus-per-node" in self.passed
        kind = "".join(self.passed.get("gpus", "").rpartition(":")[:2])  # Slurm wants it in both flags, or neither
        cores = None if "cpus-per-gpu" in self.passed else 8 if self.has_gpus else 1
        limit = _seconds(self.passed.get("time", self.time))
        return {
            "nodes": self.nodes,
            "ntasks-per-node": tasks,
            "gpus-per-node": f"{kind}{self.node_gpus}" if self.node_gpus and not counted else None,
            # Where a task is confined to its GPU, NCCL cannot use the direct links to the others.
            "gpu-bind": "none" if "gpus-per-task" in self.passed else None,
            "cpus-per-task": self.cpus_per_task or cores,
            "partition": self.partition,
            "account": self.account,
            "time": self.time,
            # A short job must get to train before it is warned.
            "signal": None if self.check else f"USR1@{min(WARNING_SECONDS, limit // 3) or WARNING_SECONDS}",
        }

    def last_flags(self) -> list[str]:
        """A check asks for little time, so that it starts soon."""
        if not self.check:
            return ["--requeue", *self.flags]
        seconds = min(_seconds(self.passed.get("time", self.time)) or CHECK_SECONDS, CHECK_SECONDS)
        return [*self.flags, f"--time={seconds // 60}:{seconds % 60:02}", "--no-requeue"]

    def _of_node(self, flag: str) -> int:
        each, left = divmod(_count(self.passed.get(flag, "")), self.nodes)
        if left:
            raise InputError(f"--{flag}={self.passed[flag]} does not divide over {self.nodes} nodes. Change one.")
        return each


def _count(request: str) -> int:
    """Slurm reads `4`, `a100:4` and `gpu:a100:4`, takes no number for one, and adds up a list."""
    ends = [part.rpartition(":")[2] for part in request.split(",") if part]
    return sum(int(end) if end.isdecimal() else 1 for end in ends)


def _seconds(limit: str | None) -> int:
    """Slurm reads M, M:S, H:M:S, and D-H with :M and :S. 0 is no limit."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit or "")
    if not match:
        return 0
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return 86_400 * int(match[1] or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))
