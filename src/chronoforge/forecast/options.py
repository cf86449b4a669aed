"""The options of a forecast, shared by Python and the command line."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypedDict

from pydantic import Field

from chronoforge.checkpoint.folder import Notes
from chronoforge.config.loading import validated
from chronoforge.config.section import Horizon, Names
from chronoforge.config.tables import Grouping, TableSpec
from chronoforge.errors import InputError, suggestion

_SPEC_NAMES = {"target": "targets", "as_of": "until"}


class Options(Grouping):
    horizon: Horizon
    quantiles: Annotated[tuple[float, ...], Field(min_length=1)] = (0.1, 0.5, 0.9)
    context: Annotated[int, Field(ge=1)] | None = None
    allow_negative: bool = False
    total: bool = False
    calibrate: bool = False
    explain: bool = False
    sum_by: Names = []
    group_rows: Annotated[int, Field(ge=2, le=4096)] = 128
    routing: Names = []


Columns: TypeAlias = str | Sequence[str] | None


class Keywords(TypedDict, total=False):
    """The options of `chronoforge forecast`, with `_` for `-`. None is the same as leaving one out."""

    id: Columns
    time: Columns
    target: Columns
    known: Columns
    past: Columns
    categorical: Columns
    freq: str | None
    absent: Literal["missing", "zero"] | None
    repeats: Literal["once", "sum"] | None
    as_of: str | datetime.date | int | None
    resample: str | None
    aggregate: Literal["sum", "mean"] | None
    holidays: str | None
    date_format: str | None
    decimal: Literal[".", ","] | None
    group_by: Columns
    together: bool | None
    similar: int | None
    examples: int | None
    aligned: bool | None
    season: int | None
    group_rows: int | None
    routing: Columns
    quantiles: Sequence[float] | None
    context: int | None
    allow_negative: bool | None
    total: bool | None
    calibrate: bool | None
    explain: bool | None
    sum_by: Columns


def split_options(given: Mapping[str, Any], notes: Notes) -> tuple[TableSpec, Options]:
    """Check keyword options, where None means not given. A fine-tuned model's notes fill in what is not."""
    given = {_SPEC_NAMES.get(name, name): value for name, value in given.items() if value is not None}
    if unknown := sorted(given.keys() - TableSpec.model_fields.keys() - Options.model_fields.keys()):
        raise InputError(f"Unknown option {unknown[0]}.{suggestion(unknown[0], Keywords.__annotations__, cutoff=0)}")
    columns = {name: given.pop(name) for name in TableSpec.model_fields if name in given}
    # Naming any one grouping option replaces the whole remembered grouping.
    regrouped = "group_by" in columns or given.keys() & {"together", "similar", "examples"}
    if notes.columns:
        group_by = [] if regrouped else notes.columns.group_by
        columns = _defaults(notes.columns, columns) | {"group_by": group_by} | columns
    if notes.grouping and not regrouped:
        given = notes.grouping.model_dump() | given
    elif notes.grouping:
        given = {"season": notes.grouping.season} | given
    columns["holidays"] = columns.get("holidays") or None
    if columns.get("resample") == "":
        columns |= {"resample": None, "aggregate": None}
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
        **remembered.model_dump(include={"absent", "repeats", "resample", "aggregate", "holidays"}),
        "targets": free(remembered.targets) or None,
        "known": known,
        "past": past,
        "categorical": [name for name in remembered.categorical if name in known + past],
    }
