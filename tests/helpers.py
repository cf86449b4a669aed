import torch

from chronoforge.config.schema import Architecture
from chronoforge.model.network import Network

TOY = Architecture(width=32, feed_forward=64, blocks=2, heads=2, head_dim=12, patch_size=8, context=512, time_scale=512)


@torch.no_grad()
def random_network(architecture=TOY):
    """A network in which every weight matters, unlike a fresh one, whose blocks are the identity."""
    network = Network.fresh(architecture, seed=0)
    generator = torch.Generator().manual_seed(1)
    for parameter in network.parameters():
        parameter += 0.05 * torch.randn(parameter.shape, generator=generator)
    return network
