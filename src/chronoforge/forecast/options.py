"""The options of a forecast, shared by Python and the command line."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from chronoforge.checkpoint.folder import Notes
from chronoforge.config.loading import validated
from chronoforge.config.section import Horizon, Names
from chronoforge.config.tables import Grouping, TableSpec


class Options(Grouping):
    horizon: Horizon
    quantiles: Annotated[tuple[float, ...], Field(min_length=1)] = (0.1, 0.5, 0.9)
    context: Annotated[int, Field(ge=1)] | None = None
    allow_negative: bool = False
    total: bool = False
    calibrate: bool = False
    group_rows: Annotated[int, Field(ge=2, le=4096)] = 128
    routing: Names = []
    resample: str | None = None
    aggregate: Literal["sum", "mean"] | None = None

    @model_validator(mode="after")
    def _aggregate_is_stated(self) -> Self:
        if (self.resample is None) != (self.aggregate is None):
            raise ValueError(
                "--resample goes with --aggregate sum (sales, counts) or --aggregate mean (prices, levels)"
            )
        return self


def split_options(given: Mapping[str, Any], notes: Notes) -> tuple[TableSpec, Options]:
    """Check keyword options, where None means not given. A fine-tuned model's notes fill in what is not."""
    given = {"targets" if name == "target" else name: value for name, value in given.items() if value is not None}
    columns = {name: given.pop(name) for name in TableSpec.model_fields if name in given}
    # Naming any one grouping option replaces the whole remembered grouping.
    regrouped = "group_by" in columns or given.keys() & {"together", "similar", "examples"}
    if notes.columns:
        group_by = [] if regrouped else notes.columns.group_by
        columns = _defaults(notes.columns, columns) | {"group_by": group_by} | columns
    if notes.grouping and not regrouped:
        given = notes.grouping.model_dump(exclude={"season"}) | given
    spec, options = validated(TableSpec, columns, "options"), validated(Options, given, "options")
    return spec, options.but(together=options.together or bool(spec.group_by))


def _defaults(remembered: TableSpec, given: Mapping[str, Any]) -> dict[str, Any]:
    """What is remembered, less the columns that have been given another role."""
    stated = validated(
        TableSpec, {role: given[role] for role in ("targets", "known", "past") if role in given}, "options"
    )
    taken = {*(stated.targets or []), *stated.known, *stated.past}

    def free(names: list[str] | None) -> list[str]:
        return [name for name in names or [] if name not in taken]

    known = stated.known if "known" in given else free(remembered.known)
    past = stated.past if "past" in given else free(remembered.past)
    return {
        "id": None if remembered.id in ([], ["id"]) else remembered.id,
        "time": remembered.time,
        "absent": remembered.absent,
        "targets": free(remembered.targets) or None,
        "known": known,
        "past": past,
        "categorical": [name for name in remembered.categorical if name in known + past],
    }
