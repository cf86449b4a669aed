"""The options of a forecast, shared by Python and the command line."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from chronoforge.config.loading import validated
from chronoforge.config.schema import MAX_HORIZON, Horizon, Section, TableSpec

_ROLES = ("targets", "known", "past")


class Options(Section):
    horizon: Horizon
    quantiles: Annotated[tuple[float, ...], Field(min_length=1)] = (0.1, 0.5, 0.9)
    context: Annotated[int, Field(ge=1)] | None = None
    allow_negative: bool = False
    total: bool = False
    calibrate: bool = False
    season: Annotated[int, Field(ge=1, le=MAX_HORIZON)] | None = None
    resample: str | None = None
    aggregate: Literal["sum", "mean"] | None = None

    @model_validator(mode="after")
    def _aggregate_is_stated(self) -> Self:
        if (self.resample is None) != (self.aggregate is None):
            raise ValueError(
                "--resample goes with --aggregate sum (sales, counts) or --aggregate mean (prices, levels)"
            )
        return self


def split_options(given: Mapping[str, Any], remembered: TableSpec | None) -> tuple[TableSpec, Options]:
    """Check keyword options, where None means not given. A fine-tuned model's roles fill in what is not."""
    given = {"targets" if name == "target" else name: value for name, value in given.items() if value is not None}
    columns = {name: given.pop(name) for name in TableSpec.model_fields if name in given}
    if remembered:
        stated = validated(TableSpec, {name: columns[name] for name in _ROLES if name in columns}, "options")
        taken = {*(stated.targets or []), *stated.known, *stated.past}
        defaults = remembered.model_dump(exclude={"id"} if remembered.id in ([], ["id"]) else None)
        for role in _ROLES:
            defaults[role] = [name for name in defaults[role] or [] if name not in taken] or (
                None if role == "targets" else []
            )
        covariates = [*stated.known, *stated.past, *(n for r in _ROLES[1:] if r not in columns for n in defaults[r])]
        defaults["categorical"] = [name for name in remembered.categorical if name in covariates]
        columns = defaults | columns
    return validated(TableSpec, columns, "options"), validated(Options, given, "options")
