"""Two hosts, made of network namespaces that a veth pair joins."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest
from helpers import COMMAND, metrics, sales, wait_for, write_config

from chronoforge.checkpoint.locate import checkpoints, newest_whole_checkpoint

NUMBERS = count()


def ip(line):
    subprocess.run(["ip", *line.split()], check=True, capture_output=True)


class Hosts:
    """Their only link leads to each other."""

    def __init__(self, cleanup):
        self.cleanup, self.names = cleanup, [f"chronoforge-{os.getpid()}-{next(NUMBERS)}" for _ in range(2)]
        for name in self.names:
            ip(f"netns add {name}")
            cleanup.callback(ip, f"netns delete {name}")
        ip(f"-n {self.names[0]} link add wire type veth peer name wire netns {self.names[1]}")
        for rank, name in enumerate(self.names):
            for line in (f"address add 192.0.2.{rank + 1}/24 dev wire", "link set wire up", "link set lo up"):
                ip(f"-n {name} {line}")

    def start(self, *arguments, second_sees=(), interface="wire"):
        """`second_sees` is (a path, what the second host has there). The hosts' name leads to loopback."""
        environment = os.environ | {"MASTER_ADDR": "192.0.2.1", "MASTER_PORT": "29500", "WORLD_SIZE": "2"}
        environment |= {"GLOO_SOCKET_IFNAME": interface, "CUDA_VISIBLE_DEVICES": ""}
        self.ranks = []
        for rank, name in enumerate(self.names):
            mount = "mount --bind {1} {0} && ".format(*second_sees) if rank and second_sees else ""
            shell = ["unshare", "--uts", "sh", "-c", f'hostname localhost && {mount}exec "$@"', "sh"]
            with Path(f"{name}.log").open("w") as log:
                process = subprocess.Popen(
                    ["ip", "netns", "exec", name, *shell, *COMMAND, *arguments],
                    env={key: value for key, value in environment.items() if value or "CUDA" in key}
                    | {"RANK": str(rank)},
                    stdout=log,
                    stderr=log,
                )
            self.cleanup.callback(process.wait)
            self.cleanup.callback(process.kill)
            self.ranks.append(process)
        return self

    def both_end(self, status, message):
        for process, name in zip(self.ranks, self.names, strict=True):
            ended, log = process.wait(240), Path(f"{name}.log").read_text()
            assert (ended, message in log, "Traceback" in log) == (status, True, False), log


@pytest.fixture
def new_hosts():
    with ExitStack() as cleanup:
        trial = ["unshare", "--net", "--mount", "--uts", "ip", "link", "add", "type", "veth"]
        if (
            not (shutil.which("ip") and shutil.which("unshare"))
            or subprocess.run(trial, capture_output=True).returncode
        ):
            pytest.skip("this needs iproute2, and the right to make network namespaces")
        yield lambda: Hosts(cleanup)


def test_every_strategy_stops_by_its_timeout_when_the_link_is_cut(new_hosts):
    """One test, so that the timeouts run out side by side."""
    write_config(train={"steps": 10**6, "optimizer": "adamw", "timeout_minutes": 0.4})
    jobs = {}
    for strategy in ("ddp", "zero1", "zero2", "zero3"):
        hosts = jobs[strategy] = new_hosts().start(
            "train", "run.yaml", f"train.strategy={strategy}", f"run.dir={strategy}"
        )
        wait_for(lambda: checkpoints(Path(strategy)))  # noqa: B023
        ip(f"-n {hosts.names[1]} link set wire down")
    for strategy, hosts in jobs.items():
        hosts.both_end(1, "lost contact with another rank")
        assert newest_whole_checkpoint(Path(strategy)) and len(metrics(strategy)) >= 5


def test_hosts_with_other_data_at_one_path_are_refused(new_hosts):
    sales(seed=0).to_csv("sales.csv")
    sales(seed=1).to_csv("other.csv")
    hosts = new_hosts().start(
        "train", write_config(data={"sources": ["sales.csv"]}), second_sees=("sales.csv", "other.csv")
    )
    hosts.both_end(2, "sales.csv. Give every host the same files")
    assert not Path("runs").exists()


@pytest.mark.parametrize("command", ["train", "check"])
def test_a_run_folder_that_hosts_do_not_share_is_refused(new_hosts, command):
    for folder in ("runs", "local"):
        Path(folder).mkdir()
    new_hosts().start(command, write_config(), second_sees=("runs", "local")).both_end(2, "is not shared")
    assert os.listdir("runs") == os.listdir("local") == []


def test_a_host_name_that_leads_to_loopback_is_named_with_the_remedy(new_hosts):
    new_hosts().start("train", write_config(), interface=None).both_end(2, "Set GLOO_SOCKET_IFNAME")
