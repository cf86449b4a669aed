"""Fitting a layer's matrix by least squares, on all of its inputs or on the most useful ones."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from chronoforge.model.products import product

CUTTING_ROUNDS = 5


class Regression(NamedTuple):
    """The normal equations."""

    gram: Tensor  # (input, input)
    cross: Tensor  # (input, output)

    @classmethod
    def of(cls, inputs: Tensor, outputs: Tensor, prior: Tensor, weights: Tensor, ridge: float = 0.02) -> Self:
        """`weights` scale each token's error. The ridge pulls towards the matrix `prior` where tokens say little."""
        inputs = inputs * weights
        gram, cross = product(inputs.T, inputs), product(inputs.T, outputs * weights)
        pull = ridge * gram.diag().lerp(gram.diag().mean(), 0.3) + 1e-12
        return cls(gram + pull.diag(), cross + pull[:, None] * prior.T)

    def on(self, inputs: Tensor) -> Self:
        return type(self)(self.gram[inputs][:, inputs], self.cross[inputs])

    def matrix(self) -> Tensor:
        """(output, input)."""
        return torch.cholesky_solve(self.cross, torch.linalg.cholesky(self.gram)).T.contiguous()

    def cut(self, count: int, run: int = 1) -> tuple[Tensor, Tensor]:
        """The `count` runs of `run` inputs that are missed most if the others are refitted, and their matrix.

        This is Optimal Brain Surgeon, in a few rounds, so that inputs which stand in for each other do not all go.
        """
        kept = torch.arange(len(self.gram), device=self.gram.device).view(-1, run)
        for size in np.unique(np.geomspace(count, len(kept), CUTTING_ROUNDS + 1).round().astype(int))[-2::-1]:
            gram, cross = self.on(kept.ravel())
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
            solution = product(inverse, cross).unflatten(0, kept.shape)
            own = torch.einsum("rirj->rij", inverse.reshape(*kept.shape, *kept.shape))
            harm = (solution * torch.linalg.solve(own, solution)).sum(dim=(1, 2))
            kept = kept[harm.topk(int(size)).indices.sort().values]
        return kept.ravel(), self.on(kept.ravel()).matrix()
