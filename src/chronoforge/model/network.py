"""Chronos-2: patches in, quantiles out. This is the only forward pass, for training and forecasting."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Self

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from chronoforge.batch import Batch
from chronoforge.config.architecture import Architecture
from chronoforge.model.attention import GroupAttention, Rotation, TimeAttention
from chronoforge.model.block import Block, Execution
from chronoforge.model.crew import Crew
from chronoforge.model.layers import Projection, ResidualMLP, RMSNorm


class Network(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        """Weights are left unset: use `fresh`, or load a checkpoint."""
        super().__init__()
        self.architecture = architecture
        self.execution = Execution()
        self.crew: Crew | None = None
        width, hidden, size = architecture.width, architecture.feed_forward, architecture.patch_size
        self.embed = ResidualMLP(3 * size, hidden, width)
        self.reg = nn.Parameter(torch.zeros(width))
        self.blocks = nn.ModuleList(Block(architecture, index) for index in range(architecture.blocks))
        self.final_norm = RMSNorm(width, architecture.norm_eps)
        self.head = ResidualMLP(width, hidden, len(architecture.quantiles) * size)

    @classmethod
    @torch.no_grad()
    def fresh(cls, architecture: Architecture, seed: int, neutral: bool = True) -> Self:
        """With `neutral`, feed-forward layers start by adding nothing, and the head as a standard normal forecast."""
        network, generator = cls(architecture), torch.Generator().manual_seed(seed)
        for name, layer in network.projections().items():
            if neutral and name.endswith((".wo", "head.output_layer", "head.residual_layer")):
                layer.weight.zero_()
            else:
                # Attention starts out passing values on: from zero, the use of covariates is learned much later.
                gain = 0.7 if name.endswith(".o") else 1
                layer.weight.normal_(std=gain * layer.weight.shape[1] ** -0.5, generator=generator)
        # Alike Q and K start RoPE attention out local, and a bias gives empty future patches a query to begin with.
        for attention in network.modules():
            if isinstance(attention, TimeAttention):
                attention.k.weight.mul_(0.5).add_(attention.q.weight, alpha=0.85)
        network.embed.output_layer.bias = nn.Parameter(torch.randn(architecture.width, generator=generator) / 2)
        _, values, mask = network.embed.residual_layer.weight.chunk(3, dim=1)
        values *= 2  # the mask is nearly always 1, and would otherwise drown the values
        mask *= 0.3
        network.embed.hidden_layer.weight[:, -architecture.patch_size :] *= 0.3
        network.reg.normal_(generator=generator)
        normal = torch.special.ndtri(torch.tensor(architecture.quantiles)).asinh()
        network.head.output_layer.bias = nn.Parameter(normal.repeat_interleave(architecture.patch_size))
        return network

    @property
    def is_blank(self) -> bool:
        """Whether the weights are still unset."""
        return bool(self.reg.numel() and not self.reg.any())

    def forward(self, batch: Batch, streams: list[Tensor] | None = None) -> Tensor:
        """Scaled quantiles of the scored rows' future patches: (output, quantile, step).

        Each block's output is appended to `streams`.
        """
        return self.read_quantiles(self.encode(self.embed_patches(batch), batch, streams))

    def embed_patches(self, batch: Batch) -> Tensor:
        """A token for each patch, and REG between each row's past and future: (token, width)."""
        return self.execution.stage(Network._tokens)(self, batch.patches, batch.positions, self.execution.dtype)

    def encode(self, x: Tensor, batch: Batch, streams: list[Tensor] | None = None) -> Tensor:
        """Through all blocks: (token, width) -> (output, width)."""
        run = self.execution
        rotation = Rotation.at(batch.positions, self.architecture, run.dtype)
        for block, mode in zip(self.blocks, self.architecture.modes, strict=True):
            if run.recompute and torch.is_grad_enabled():
                x = checkpoint(block, x, batch, rotation, mode, run, use_reentrant=False, determinism_check="none")
            else:
                x = block(x, batch, rotation, mode, run)
            if streams is not None:
                streams.append(x)
        return x

    def read_quantiles(self, x: Tensor) -> Tensor:
        quantiles = self.execution.stage(Network._head)(self, x, self.execution.dtype)
        return rearrange(quantiles, "token (quantile step) -> token quantile step", step=self.architecture.patch_size)

    def features(self, patches: Tensor, positions: Tensor) -> Tensor:
        size = patches.shape[1]
        first_step = (positions - (positions > 0).long()) * size
        time = (first_step[:, None] + torch.arange(size, device=first_step.device)) / self.architecture.time_scale
        # The mask is a feature so that the model can tell a gap from a value at the mean.
        return torch.cat([time, patches.nan_to_num(0.0), (~patches.isnan()).float()], dim=1)

    def _tokens(self, patches: Tensor, positions: Tensor, dtype: torch.dtype) -> Tensor:
        return torch.where(positions[:, None] == 0, self.reg, self.embed(self.features(patches, positions).to(dtype)))

    def _head(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return self.head(self.final_norm(x, dtype))

    def rerouted(self, rules: Sequence[str]) -> Self:
        """The same weights, with group attention routed by `rules`."""
        network = copy(self)
        network.architecture = self.architecture.rerouted(rules)
        return network

    def projections(self) -> dict[str, Projection]:
        return {name: layer for name, layer in self.named_modules() if isinstance(layer, Projection)}

    def add_adapters(self, rank: int, alpha: float, seed: int) -> None:
        """Freeze the network and train low-rank updates of its matrices instead."""
        self.requires_grad_(False)
        generator = torch.Generator().manual_seed(seed)
        for layer in self.projections().values():
            layer.add_adapter(rank, alpha, generator)

    def merged(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """This network's `weights` with any adapters folded in."""
        merged = dict(weights)
        for name, layer in self.projections().items():
            if layer.up is not None:
                update = merged.pop(f"{name}.up") @ merged.pop(f"{name}.down")
                merged[f"{name}.weight"] = merged[f"{name}.weight"] + layer.adapter_scale * update
        return merged

    def freeze(self, device: torch.device, execution: Execution) -> Self:
        """Make ready for forecasting: matrices are converted once instead of on every call."""
        self.requires_grad_(False).to(device)
        self.execution = execution
        for layer in self.modules():  # each attention comes before the projections that it reads
            if isinstance(layer, GroupAttention | Projection):
                layer.freeze(execution.dtype)
        return self
