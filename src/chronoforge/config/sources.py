"""The kinds of training source. The key that names its origin tells which one is meant."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, NonNegativeFloat, PositiveFloat, Tag, field_validator

from chronoforge.config.section import Section, Share, Text
from chronoforge.config.tables import Grouping, TableSpec
from chronoforge.config.user_code import ClassSpec

Period = Annotated[int, Field(ge=2, le=16_384)]


class _Weighted(Section):
    weight: PositiveFloat = 1.0
    first_weight: NonNegativeFloat | None = None  # in `data.first_stage`; None: as `weight`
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
    periods: tuple[Period, Period] | None = None  # the shortest and the longest; None: those of real calendars
    decoys: bool = False

    @field_validator("periods")
    @classmethod
    def _ordered(cls, periods: tuple[int, int] | None) -> tuple[int, int] | None:
        return periods and (min(periods), max(periods))

    @property
    def label(self) -> str:
        periods = f", periods {self.periods[0]} to {self.periods[1]}" if self.periods else ""
        return f"synthetic {self.synthetic}{periods}" + ", decoys" * self.decoys


class CustomSpec(ClassSpec, _Weighted):
    @property
    def label(self) -> str:
        return self.class_path


ORIGINS: dict[str, type[Section]] = {
    "path": LocalSpec,
    "hub": HubSpec,
    "package": PackageSpec,
    "synthetic": GeneratorSpec,
    "class_path": CustomSpec,
}


def origin_of(source: Any) -> str | None:
    keys = dict(source) if isinstance(source, Section | dict) else {}
    named = [origin for origin in ORIGINS if origin in keys and keys[origin] is not None]
    return named[0] if len(named) == 1 else None


def stray_keys(source: dict[str, Any]) -> list[str]:
    """Its keys that belong to other kinds of source."""
    origin = origin_of(source)
    return [key for key in source if origin and (takers := _takers(key)) and origin not in takers]


def _takers(key: str) -> list[str]:
    return [origin for origin, spec in ORIGINS.items() if key in spec.model_fields]


def _applicable(source: Any) -> Any:
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        return {"path": source}
    stray = stray_keys(source) if isinstance(source, dict) else []
    for key in stray:
        if source[key] is not None:  # null is how an override takes a key away
            raise ValueError(
                f"{key} does not apply to a source with `{origin_of(source)}`, only to one with "
                f"{' or '.join(f'`{origin}`' for origin in _takers(key))}; remove it"
            )
    return {key: source[key] for key in source if key not in stray} if stray else source


Source = Annotated[
    Annotated[LocalSpec, Tag("by-path")]
    | Annotated[HubSpec, Tag("by-hub")]
    | Annotated[PackageSpec, Tag("by-package")]
    | Annotated[GeneratorSpec, Tag("by-synthetic")]
    | Annotated[CustomSpec, Tag("by-class_path")],
    Discriminator(
        lambda source: (origin := origin_of(source)) and f"by-{origin}",
        custom_error_type="origin",
        custom_error_message=f"give exactly one of {', '.join(ORIGINS)}",
    ),
    BeforeValidator(_applicable),
]


class SourceRecord(Section):
    """One thing that a model was trained on."""

    source: str
    digest: str | None = None
    benchmarks: list[str] = []
    last_time: str | None = None
