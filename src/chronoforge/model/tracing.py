"""Looking inside a network's blocks, by hooks on their own forward pass."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import Tensor, nn

from chronoforge.batch import Batch
from chronoforge.model.attention import Rotation
from chronoforge.model.layers import RMSNorm
from chronoforge.model.network import Network

# In a block's order: the layers that read each sublayer's normalised stream, and the one that writes back.
SUBLAYERS = {"time": (("q", "k", "v"), "o"), "group": (("q", "k", "v"), "o"), "mlp": (("wi",), "wo")}


class _Reached(Exception):
    """Ends a pass early, with the tensor that it was run for."""


@dataclass(frozen=True)
class Sublayer:
    block: int
    name: str
    norm: RMSNorm
    layers: nn.Module
    before: Tensor  # the residual stream, (token, width)
    after: Tensor
    run_block: Callable[[], Tensor]

    def weight(self, layer: str) -> Tensor:
        return self.layers.get_parameter(f"{layer}.weight")

    def units(self, normalised: Tensor) -> Tensor:
        """What the writing layer would read, if this were the normalised stream."""

        def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            raise _Reached(inputs[0])

        writer = self.layers.get_submodule(SUBLAYERS[self.name][1])
        try:
            with self.norm.register_forward_hook(lambda *_: normalised), writer.register_forward_pre_hook(stop):
                self.run_block()
        except _Reached as reached:
            return reached.args[0]
        raise AssertionError(f"a block's pass skipped its {self.name} sublayer")


def traced_sublayers(network: Network, batch: Batch) -> Iterator[Sublayer]:
    """Each on all tokens, even in the last block."""
    run = replace(network.execution, join_lone=False)
    x, rotation = network.embed_patches(batch), Rotation.at(batch.positions, network.architecture, run.dtype)
    block: Any
    for index, (block, mode) in enumerate(zip(map(copy, network.blocks), network.architecture.modes, strict=True)):
        block.last = False
        norms = [block.get_submodule(f"{name}_norm") for name in SUBLAYERS]
        run_block = partial(block, x, batch, rotation, mode, run)
        *streams, x = _inputs_and_result(norms, run_block)
        for name, norm, before, after in zip(SUBLAYERS, norms, streams, [*streams[1:], x], strict=True):
            yield Sublayer(index, name, norm, block.get_submodule(name), before, after, run_block)


def _inputs_and_result(layers: list[nn.Module], run: Callable[[], Tensor]) -> list[Tensor]:
    seen: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])))
        result = run()
    return [*seen, result]
