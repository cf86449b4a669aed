"""The kinds of training source. The key that names its origin tells which one is meant."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, PositiveFloat, Tag

from chronoforge.config.section import Section, Share, Text
from chronoforge.config.tables import Grouping, TableSpec


class _Weighted(Section):
    weight: PositiveFloat = 1.0
    credit: str | None = None


class RealSpec(Grouping, _Weighted):
    """Series that are prepared once and stored."""

    mixup: Share = 0.0
    allow_benchmark: bool = False

    @property
    def label(self) -> str:
        raise NotImplementedError

    @property
    def grouping(self) -> Grouping:
        return Grouping(**self.model_dump(include=set(Grouping.model_fields)))


class FilesSpec(RealSpec, TableSpec):
    @property
    def table_spec(self) -> TableSpec:
        return TableSpec(**self.model_dump(include=set(TableSpec.model_fields)))


class LocalSpec(FilesSpec):
    path: Text
    name: str | None = None

    @property
    def label(self) -> str:
        return f"{self.path}:{self.name}" if self.name else self.path


class HubSpec(FilesSpec):
    hub: str
    name: str
    revision: str | None = None

    @property
    def label(self) -> str:
        return f"{self.hub}:{self.name}"


class PackageSpec(RealSpec):
    package: Literal["m1"]

    @property
    def label(self) -> str:
        return self.package


class GeneratorSpec(_Weighted):
    synthetic: str

    @property
    def label(self) -> str:
        return f"synthetic {self.synthetic}"


ORIGINS: dict[str, type[Section]] = {
    "path": LocalSpec,
    "hub": HubSpec,
    "package": PackageSpec,
    "synthetic": GeneratorSpec,
}


def _origin(source: Any) -> str | None:
    keys = type(source).model_fields if isinstance(source, Section) else source if isinstance(source, dict) else ()
    named = [origin for origin in ORIGINS if origin in keys]
    return f"by-{named[0]}" if len(named) == 1 else None


Source = Annotated[
    Annotated[LocalSpec, Tag("by-path")]
    | Annotated[HubSpec, Tag("by-hub")]
    | Annotated[PackageSpec, Tag("by-package")]
    | Annotated[GeneratorSpec, Tag("by-synthetic")],
    Discriminator(
        _origin, custom_error_type="origin", custom_error_message=f"give exactly one of {', '.join(ORIGINS)}"
    ),
    BeforeValidator(lambda value: {"path": value} if isinstance(value, str) or hasattr(value, "__fspath__") else value),
]


class SourceRecord(Section):
    """One thing that a model was trained on."""

    source: str
    digest: str | None = None
    benchmarks: list[str] = []
    last_time: str | None = None
