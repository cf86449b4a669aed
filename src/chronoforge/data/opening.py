"""From a config's sources to the sampler that draws from them."""

from collections.abc import Sequence

from chronoforge.config.schema import Config
from chronoforge.config.sources import CustomSpec, GeneratorSpec, Source
from chronoforge.data.corpus.store import Store
from chronoforge.data.custom import SOURCES_KEY, CustomSource, SeriesSource
from chronoforge.data.draws import DrawSource
from chronoforge.data.real import RealSource
from chronoforge.data.sampler import Sampler
from chronoforge.data.synthetic.source import SyntheticSource
from chronoforge.errors import notice


def check_sources(config: Config) -> None:
    """Refuse a wrong name among the sources that need no preparing."""
    for source in config.data.sources:
        if isinstance(source, GeneratorSpec):
            SyntheticSource(source)
        elif isinstance(source, CustomSpec):
            source.checked_class(SOURCES_KEY, SeriesSource)


def open_sampler(config: Config, stores: Sequence[Store | None], patch_size: int) -> Sampler:
    if config.data.kinds is None and any(isinstance(source, GeneratorSpec) for source in config.data.sources):
        notice(
            "without data.kinds a generator gives univariate groups only, and a model can forget the other kinds. "
            "The config continue-pretraining keeps all four."
        )
    sources = [_opened(source, store, config) for source, store in zip(config.data.sources, stores, strict=True)]
    return Sampler(config, sources, patch_size)


def _opened(source: Source, store: Store | None, config: Config) -> DrawSource:
    if isinstance(source, GeneratorSpec):
        return SyntheticSource(source)
    if isinstance(source, CustomSpec):
        return CustomSource(source, config.data)
    assert store
    return RealSource.of(source, store, config)
