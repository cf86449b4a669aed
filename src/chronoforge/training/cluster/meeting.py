"""The ranks' first contact: each learns where the others are, which a launcher need not have told it."""

import json
import os
import socket
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from ipaddress import ip_address
from typing import NamedTuple

import torch
import torch.distributed as dist

from chronoforge.errors import InputError
from chronoforge.model.hardware import gpu_count

INTERFACE_REMEDY = (
    "Set GLOO_SOCKET_IFNAME to the network interface that joins the hosts (`ip address` lists them), as in "
    "--setup 'export GLOO_SOCKET_IFNAME=eth0'. Ranks use gloo even on GPUs, where NCCL_SOCKET_IFNAME may be needed too."
)


class Member(NamedTuple):
    host: str
    address: str  # from which it reaches the first rank
    offers_loopback: bool  # to its gloo peers
    local_rank: int | None
    gpus: list[str]


def local_store() -> dist.TCPStore:
    """Where the ranks of one host meet. It listens on loopback alone, and holds its port before any rank starts."""
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    return dist.TCPStore(host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())


def meet(rank: int, local_rank: int | None, timeout: timedelta) -> tuple[dist.Store, list[Member]]:
    """A store for this run alone, and every rank's account of itself."""
    if not (os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT")):
        raise InputError("Set MASTER_ADDR and MASTER_PORT, as the scripts of `chronoforge submit` do.")
    shared, _, size = next(dist.rendezvous("env://", timeout=timeout))
    # torchrun's store outlives a run, and a restart.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store = dist.PrefixStore(f"chronoforge/{attempt}/{shared.add(f'meetings/{attempt}/{rank}', 1)}", shared)
    gpus = [str(torch.cuda.get_device_properties(index).uuid) for index in range(gpu_count())]
    store.set(
        f"member/{rank}", json.dumps(Member(socket.gethostname(), _address(), _offers_loopback(), local_rank, gpus))
    )
    members = [Member(*json.loads(text)) for text in store.multi_get([f"member/{other}" for other in range(size)])]
    # The first rank holds the store, so it must not fail over what it has read before the others have read it too.
    store.set(f"read/{rank}", "")
    if rank == 0:
        store.wait([f"read/{other}" for other in range(size)])
    return store, members


def require_routes(members: list[Member]) -> None:
    """gloo would fail on one side only, and leave the other waiting."""
    hidden = [member.host for member in members if member.offers_loopback]
    if hidden and len({member.address for member in members}) > 1:
        raise InputError(
            f"Other hosts cannot reach {hidden[0]}, as its name or interface leads to a loopback address. "
            + INTERFACE_REMEDY
        )


def local_places(members: list[Member]) -> tuple[list[int], int]:
    """Each rank's local rank, which is also its GPU's index, and the number of ranks on a node."""
    hosts = [(member.host, member.address) for member in members]
    places = [
        hosts[:rank].count(hosts[rank]) if member.local_rank is None else member.local_rank
        for rank, member in enumerate(members)
    ]
    count, fewest_gpus = max(places) + 1, min(len(member.gpus) for member in members)
    if not fewest_gpus and any(member.gpus for member in members):
        bare = next(member.host for member in members if not member.gpus)
        raise InputError(f"A rank on {bare} has no GPU that torch can use, and others have. Check `nvidia-smi` there.")
    # Under --gpus-per-task a rank sees only its own GPU. Lightning then takes each rank for a node.
    if 0 < fewest_gpus < count or set(Counter(places).values()) != {len(places) / count}:
        places, count = [0] * len(places), 1
    users = Counter((member.host, member.gpus[at]) for member, at in zip(members, places, strict=True) if member.gpus)
    for (host, _), ranks in users.items():
        if ranks > 1:
            raise InputError(
                f"{ranks} ranks on {host} would share one GPU. Start one rank for each GPU, and as many on every node."
            )
    return places, count


def _address() -> str:
    for family, kind, _, _, first in socket.getaddrinfo(
        os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"], type=socket.SOCK_DGRAM
    ):
        with suppress(OSError), socket.socket(family, kind) as route:
            route.connect(first)  # sends nothing
            return route.getsockname()[0]
    return ""


def _offers_loopback() -> bool:
    """Without an interface, gloo listens where the host's name leads, and on loopback if that is nowhere."""
    if interface := os.environ.get("GLOO_SOCKET_IFNAME"):
        return interface == "lo"
    try:
        return ip_address(socket.getaddrinfo(socket.gethostname(), None)[0][4][0]).is_loopback
    except OSError:
        return True
