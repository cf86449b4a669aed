"""How a table is read, and how its series are grouped: the same keys for a forecast and for a training source."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from chronoforge.config.section import MAX_HORIZON, Names, Section


class TableSpec(Section):
    """How to read a table: the role of each column, and its calendar."""

    id: Names | None = None  # None: `id`, if there is such a column
    time: str = "timestamp"
    targets: Names | None = None  # None: `target`, or every numeric series of a corpus
    known: Names = []
    past: Names = []
    categorical: Names = []
    group_by: Names = []
    freq: str | None = None
    absent: Literal["missing", "zero"] | None = None
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        if self.targets == []:
            raise ValueError("name at least one target column")
        names = [*(self.id or []), self.time, *self.target_names, *self.known, *self.past]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"column {repeated[0]!r} has two roles; name it once")
        if stray := [name for name in self.categorical if name not in self.known + self.past]:
            raise ValueError(f"categorical column {stray[0]!r} must also be named as known or past")
        return self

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
