"""A frozen network on a device, and the same one elsewhere: in another process, on other GPUs, or on a Ray cluster."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from safetensors.torch import load, save

from chronoforge.batch import Windows
from chronoforge.config.architecture import Architecture
from chronoforge.forecast.inference import predict_windows
from chronoforge.model.acceleration import has_varlen, verified
from chronoforge.model.attention import GroupAttention
from chronoforge.model.block import Execution
from chronoforge.model.crew import Crew, Worker
from chronoforge.model.hardware import choose_device
from chronoforge.model.network import Network
from chronoforge.model.products import prepacked

WORKER_CORES = 4  # more workers would be a little faster, but each holds the weights


def frozen(network: Network, device: torch.device, dtype: torch.dtype) -> Network:
    wanted = Execution(dtype, varlen=has_varlen(device, dtype))
    return network.freeze(device, verified(wanted, network.architecture, device, False))


class Portable(NamedTuple):
    """The weights themselves, as a worker may not see their folder. Packed ones cannot be pickled."""

    architecture: Architecture
    dtype: torch.dtype
    weights: bytes
    joined: bytes  # made from weights that had not yet been rounded

    @classmethod
    def of(cls, network: Network) -> Self:
        joined = {name: layer.joined for name, layer in network.named_modules() if isinstance(layer, GroupAttention)}
        return cls(network.architecture, network.execution.dtype, _as_bytes(network.state_dict()), _as_bytes(joined))

    def on(self, device: torch.device) -> Network:
        network = Network(self.architecture)
        network.load_state_dict(load(self.weights))
        network = frozen(network, device, self.dtype)
        for name, product in load(self.joined).items():
            network.get_submodule(name).joined = prepacked(product.to(device), self.dtype)
        return network


def _as_bytes(tensors: Mapping[str, Any]) -> bytes:
    return save({name: tensor.to_dense().cpu().contiguous() for name, tensor in tensors.items()})


def _work(network: Network, architecture: Architecture, windows: Windows) -> np.ndarray:
    routed, device = copy(network), network.reg.device
    routed.architecture = architecture
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        return predict_windows(routed, windows)


def local_crew(network: Network, others: Sequence[torch.device]) -> Crew:
    def hire(report: Callable[[Worker], None]) -> None:
        portable = Portable.of(network)
        for replica in [network, *map(portable.on, others)]:
            report(partial(_work, replica))

    return Crew(1 + len(others), network.reg.device.type, hire)


class RayWorker:
    def __init__(self, portable: Portable, device: str) -> None:
        self.network = portable.on(choose_device(device))

    def work(self, architecture: Architecture, windows: Windows) -> np.ndarray:
        return _work(self.network, architecture, windows)


@contextmanager
def on_ray(network: Network, use_gpus: bool) -> Iterator[Network]:
    """The network, with an actor for each GPU of the cluster, or else for every few cores."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    needs = [{"num_gpus": 1, "num_cpus": 0} for node in nodes for _ in range(int(node.get("GPU", 0)) * use_gpus)]
    device = "cuda" if needs else "cpu"
    for cores in [] if needs else [int(node.get("CPU", 0)) for node in nodes]:
        count = math.ceil(cores / WORKER_CORES)
        needs += [{"num_cpus": cores // count} for _ in range(count)]
    actors: list[Any] = []

    def ask(actor: Any, architecture: Architecture, windows: Windows) -> np.ndarray:
        return ray.get(actor.work.remote(architecture, windows))

    def hire(report: Callable[[Worker], None]) -> None:
        weights, kind = ray.put(Portable.of(network)), ray.remote(RayWorker)
        for need in needs:
            actor = kind.options(**need, max_restarts=2, max_task_retries=2).remote(weights, device)
            actors.append(actor)
            # One that waits for a busy node gets no work meanwhile.
            actor.__ray_ready__.remote().future().add_done_callback(lambda _, actor=actor: report(partial(ask, actor)))

    shared = copy(network)
    shared.crew = Crew(len(needs), device, hire) if needs else None
    try:
        yield shared
    finally:
        for actor in actors:
            ray.kill(actor)
