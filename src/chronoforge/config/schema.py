"""Every config key, with its default. docs/configuration.md describes them for users."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from chronoforge.config.section import Auto, Context, GroupSize, Horizon, Names, Precision, Section, Share, Text
from chronoforge.config.sources import Source
from chronoforge.config.user_code import ClassSpec

M3_MONTHLY = "m3_monthly"
DEFAULT_CONTEXT, MAX_PASSES = 2048, 16_384
Count = Annotated[int, Field(ge=1, le=1024)]


class RunConfig(Section):
    dir: Text = "runs/run"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    score_on: Text | None = None  # M3_MONTHLY, or a fev task file
    score_every: PositiveInt | None = None

    @model_validator(mode="after")
    def _something_to_score(self) -> Self:
        if self.score_every and not self.score_on:
            raise ValueError("run.score_every needs tasks; set run.score_on to a fev task file, or remove it")
        return self


class ModelConfig(Section):
    size: Literal["tiny", "small", "base"] | None = None  # None: small, or the shape of `init`
    init: Text | None = None
    width: Annotated[int, Field(ge=1, le=8192)] | None = None
    feed_forward: PositiveInt | None = None
    blocks: Count | None = None
    heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    patch_size: Count | None = None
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
    min_context: Context | None = None  # None, here and below: as in `data`
    min_horizon: Horizon | None = None
    kinds: KindWeights | None = None
    max_group: GroupSize | None = None
    plain_loss: bool = False


class DataConfig(Section):
    sources: Annotated[list[Source], Field(min_length=1)]
    context: Context | Auto = DEFAULT_CONTEXT
    horizon: Horizon = 64
    min_context: Context | None = 24
    min_horizon: Horizon | None = 16
    first_stage: FirstStage | None = None
    kinds: KindWeights | None = KindWeights()
    max_group: GroupSize = 12
    augment: bool = True
    cache: Text | None = None

    @property
    def longest_history(self) -> int:
        """Training lowers `auto` to what the starting model reads."""
        return DEFAULT_CONTEXT if self.context == "auto" else self.context


class Lora(Section):
    rank: Count = 8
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
    devices: Annotated[int, Field(ge=1, le=256)] | Auto = "auto"
    nodes: PositiveInt = 1
    workers: Annotated[int, Field(ge=0, le=256)] | Auto = "auto"
    activation_checkpointing: bool = False
    compile: bool | Auto = "auto"
    timeout_minutes: PositiveFloat = 30.0
    checkpoint_every: PositiveInt = 500
    keep_checkpoints: Annotated[int, Field(ge=2)] = 2
    validate_every: PositiveInt | Auto = "auto"
    validation_tokens: Annotated[int, Field(ge=1, le=2**24)] = 16_384
    patience: PositiveInt | None = None
    log_every: Count = 10
    callbacks: list[ClassSpec] = []
    loggers: list[ClassSpec] = []

    @model_validator(mode="after")
    def _passes_are_few_enough(self) -> Self:
        if self.device_tokens != "auto" and self.batch_tokens > MAX_PASSES * self.device_tokens:
            raise ValueError(f"a step would take more than {MAX_PASSES:,} passes; raise train.device_tokens")
        return self

    @model_validator(mode="after")
    def _compiling_needs_whole_weights(self) -> Self:
        if self.compile is True and self.strategy == "zero3":
            raise ValueError("train.compile does not work with train.strategy=zero3; turn it off, or use zero2")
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

    def for_sharing(self) -> Self:
        """Without the arguments of loggers, which may be keys."""
        return self.but(train=self.train.but(loggers=[logger.but(init_args={}) for logger in self.train.loggers]))
