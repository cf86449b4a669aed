"""From a config's sources to the sampler that draws from them."""

from collections.abc import Sequence

from chronoforge.config.schema import Config
from chronoforge.config.sources import GeneratorSpec, Source
from chronoforge.data.corpus.store import Store
from chronoforge.data.draws import DrawSource
from chronoforge.data.real import RealSource
from chronoforge.data.sampler import Sampler
from chronoforge.data.synthetic.source import SyntheticSource


def check_sources(config: Config) -> None:
    """Refuse a wrong name among the sources that need no preparing."""
    for source in config.data.sources:
        if isinstance(source, GeneratorSpec):
            SyntheticSource(source)


def open_sampler(config: Config, stores: Sequence[Store | None], patch_size: int) -> Sampler:
    sources = [_opened(source, store, config) for source, store in zip(config.data.sources, stores, strict=True)]
    return Sampler(config, sources, patch_size)


def _opened(source: Source, store: Store | None, config: Config) -> DrawSource:
    if isinstance(source, GeneratorSpec):
        return SyntheticSource(source)
    assert store
    return RealSource.of(source, store, config)
