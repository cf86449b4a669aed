"""Every config key, with its default. docs/configuration.md describes them for users."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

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
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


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


class Source(TableSpec, Grouping):
    path: Text | None = None
    hub: str | None = None
    name: str | None = None
    revision: str | None = None
    synthetic: str | None = None
    package: Literal["m1"] | None = None
    weight: PositiveFloat = 1.0
    mixup: Share = 0.0
    allow_benchmark: bool = False
    credit: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(origin is not None for origin in (self.path, self.hub, self.synthetic, self.package)) != 1:
            raise ValueError("give exactly one of path, hub, synthetic and package")
        if self.hub and not self.name:
            raise ValueError(f"add name: the config or subset of {self.hub} to read")
        return self

    @property
    def label(self) -> str:
        origin = self.path or self.hub or self.package or f"synthetic {self.synthetic}"
        return f"{origin}:{self.name}" if self.name else origin

    @property
    def table_spec(self) -> TableSpec:
        return TableSpec(**self.model_dump(include=set(TableSpec.model_fields)))

    @property
    def grouping(self) -> Grouping:
        return Grouping(**self.model_dump(include=set(Grouping.model_fields)))


class SourceRecord(Section):
    """One thing that a model was trained on."""

    source: str
    digest: str | None = None
    benchmarks: list[str] = []
    last_time: str | None = None


class RunConfig(Section):
    dir: Text = "runs/run"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    score_on: Literal["m3_monthly"] | None = None


class ModelConfig(Section):
    size: Literal["tiny", "small", "base"] | None = None  # None: small, or the shape of `init`
    init: Text | None = None
    width: PositiveInt | None = None
    feed_forward: PositiveInt | None = None
    blocks: PositiveInt | None = None
    heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    patch_size: PositiveInt | None = None
    quantiles: tuple[float, ...] | None = None
    routing: Names = []
    pruned: bool = False

    @model_validator(mode="after")
    def _routing_can_be_trained(self) -> Self:
        if any(rule.startswith("shuffled") for rule in self.routing):
            raise ValueError("shuffled routing is for forecasts only; train with identity, uniform or learned")
        return self

    @property
    def dimensions(self) -> dict[str, Any]:
        return self.model_dump(exclude={"size", "init", "routing", "pruned"}, exclude_none=True)


class KindWeights(Section):
    univariate: NonNegativeFloat = 0.4
    cross_learning: NonNegativeFloat = 0.1
    multivariate: NonNegativeFloat = 0.1
    covariate: NonNegativeFloat = 0.4


class FirstStage(Section):
    share: Share = 0.8
    context: Context = 2048
    horizon: Horizon = 256
    min_horizon: Horizon | None = None  # None, here and below: as in `data`
    kinds: KindWeights | None = None
    max_group: GroupSize | None = None


class DataConfig(Section):
    sources: Annotated[list[Source], Field(min_length=1)]
    context: Context = 2048
    horizon: Horizon = 64
    min_context: Context | None = 24
    min_horizon: Horizon | None = 16
    first_stage: FirstStage | None = None
    kinds: KindWeights | None = KindWeights()
    max_group: GroupSize = 12
    augment: bool = True
    cache: Text | None = None


class Lora(Section):
    rank: PositiveInt = 8
    alpha: PositiveFloat = 16.0


class TrainConfig(Section):
    steps: PositiveInt = 1000
    batch_tokens: Annotated[int, Field(ge=16, le=2**24)] = 4096
    device_tokens: PositiveInt | Auto = "auto"
    optimizer: Literal["muon", "adamw"] = "muon"
    lr: PositiveFloat | Auto = "auto"
    weight_decay: NonNegativeFloat = 0.05
    warmup_steps: NonNegativeInt = 50
    decay_share: Share = 0.6
    clip: PositiveFloat | None = 1.0
    relative_loss: bool = False
    lora: Lora | None = None
    teacher: Text | None = None
    teacher_share: Share = 0.8
    precision: Precision = "auto"
    strategy: Literal["ddp", "zero1", "zero2", "zero3"] = "ddp"
    devices: PositiveInt | Auto = "auto"
    nodes: PositiveInt = 1
    workers: NonNegativeInt | Auto = "auto"
    activation_checkpointing: bool = False
    compile: bool | Auto = "auto"
    timeout_minutes: PositiveFloat = 30.0
    checkpoint_every: PositiveInt = 500
    keep_checkpoints: Annotated[int, Field(ge=2)] = 2
    validate_every: PositiveInt | Auto = "auto"
    validation_tokens: PositiveInt = 16_384
    patience: PositiveInt | None = None

    @model_validator(mode="after")
    def _compiling_needs_whole_weights(self) -> Self:
        if self.compile is True and self.strategy == "zero3":
            raise ValueError("train.compile does not work with train.strategy=zero3; turn it off, or use zero2")
        return self

    @model_validator(mode="after")
    def _muon_needs_whole_matrices(self) -> Self:
        if self.optimizer == "muon" and self.strategy != "ddp":
            raise ValueError(
                f"Muon needs whole matrices, and train.strategy={self.strategy} splits them between ranks; "
                "set train.optimizer=adamw or train.strategy=ddp"
            )
        return self


class WandbConfig(Section):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str = "chronoforge"
    entity: str | None = None
    name: str | None = None
    tags: Names = []


class Config(Section):
    run: RunConfig = RunConfig()
    model: ModelConfig = ModelConfig()
    data: DataConfig
    train: TrainConfig = TrainConfig()
    wandb: WandbConfig = WandbConfig()

    @model_validator(mode="after")
    def _starting_weights_exist(self) -> Self:
        if self.train.lora and not self.fine_tuning:
            raise ValueError("train.lora adapts a trained model; set model.init or remove train.lora")
        if self.model.pruned and (self.fine_tuning or not self.train.teacher):
            raise ValueError("model.pruned starts from the teacher's weights; set train.teacher, and no model.init")
        return self

    @property
    def fine_tuning(self) -> bool:
        return self.model.init is not None
