"""What all parts of a config share: strictness, and the types of their values."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

MAX_CONTEXT = 65_536
MAX_HORIZON = 20_000

Auto = Literal["auto"]
Precision = Literal["auto", "bf16", "fp32"]
Share = Annotated[float, Field(ge=0, le=1)]
Context = Annotated[int, Field(ge=2, le=MAX_CONTEXT)]
Horizon = Annotated[int, Field(ge=1, le=MAX_HORIZON)]
GroupSize = Annotated[int, Field(ge=2, le=1024)]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)]
Text = Annotated[str, BeforeValidator(lambda value: str(value) if hasattr(value, "__fspath__") else value)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
