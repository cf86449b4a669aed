"""The training objective."""

from torch import Tensor


def pinball(quantiles: Tensor, labels: Tensor, levels: Tensor) -> Tensor:
    """Twice the pinball loss, averaged over levels: (token, quantile, step) -> as `labels`. NaN labels give 0."""
    error = labels.nan_to_num(0.0)[..., None, :] - quantiles
    slope = levels[:, None] - (error < 0).float()
    return (error * slope).sum(dim=-2) * (~labels.isnan() * (2 / len(levels)))
