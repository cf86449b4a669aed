"""How a table is read, and how its series are grouped: the same keys for a forecast and for a training source."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from chronoforge.config.section import MAX_HORIZON, Names, Section


def _one_or_two(names: Any) -> Any:
    if isinstance(names, list | tuple) and len(names) not in (1, 2):
        raise ValueError("name one time column, or a date's column and then a time of day's")
    return names[0] if isinstance(names, list | tuple) and len(names) == 1 else names


Time = Annotated[str | list[str], BeforeValidator(_one_or_two)]
Moment = Annotated[str, BeforeValidator(str)]  # dates, Timestamps and step numbers are read as they print


class TableSpec(Section):
    """How to read a table: the role of each column, and its calendar."""

    id: Names | None = None  # None: `id`, if there is such a column
    time: Time = "timestamp"  # or a date's column and a time of day's
    targets: Names | None = None  # None: `target`, or every numeric series of a corpus
    known: Names = []
    past: Names = []
    categorical: Names = []
    group_by: Names = []
    freq: str | None = None
    absent: Literal["missing", "zero"] | None = None
    repeats: Literal["once", "sum"] | None = None
    until: Moment | None = None
    resample: str | None = None
    aggregate: Literal["sum", "mean"] | None = None
    holidays: str | None = None
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        if self.targets == []:
            raise ValueError("name at least one target column")
        names = [*(self.id or []), *self.time_names, *self.target_names, *self.known, *self.past]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"column {repeated[0]!r} has two roles; name it once")
        if stray := [name for name in self.categorical if name not in self.known + self.past]:
            raise ValueError(f"categorical column {stray[0]!r} must also be named as known or past")
        return self

    @model_validator(mode="after")
    def _aggregate_is_stated(self) -> Self:
        if (self.resample is None) != (self.aggregate is None):
            raise ValueError(
                "--resample goes with --aggregate sum (sales, counts) or --aggregate mean (prices, levels)"
            )
        return self

    @property
    def order_lines(self) -> bool:
        """Whether each row is a sale, at any time."""
        return self.repeats == self.aggregate == "sum"

    @property
    def time_names(self) -> list[str]:
        return [self.time] if isinstance(self.time, str) else list(self.time)

    @property
    def target_names(self) -> list[str]:
        return self.targets or ["target"]


class Grouping(Section):
    """What joins a series' own columns in its group."""

    together: bool = False  # the other series; with `group_by`, those that share its values
    similar: Annotated[int, Field(ge=0, le=255)] = 0
    examples: Annotated[int, Field(ge=0, le=63)] = 0
    aligned: bool = False
    season: Annotated[int, Field(ge=1, le=MAX_HORIZON)] | None = None

    @model_validator(mode="after")
    def _something_to_align(self) -> Self:
        if self.aligned and not self.examples:
            raise ValueError("aligned sets the phase of examples; give a number of examples too")
        return self
