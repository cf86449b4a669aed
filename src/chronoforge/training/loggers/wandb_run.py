"""Weights & Biases. Nothing that goes wrong here stops a run."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from chronoforge.config.schema import Config, WandbConfig
from chronoforge.errors import notice
from chronoforge.training.loggers.rows import Row, RowLogger
from chronoforge.training.loggers.wandb_login import choose_mode, is_logged_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

CONNECT_SECONDS, FINISH_SECONDS = 20, 90  # finishing must fit between Slurm's warning and its time limit


class WandbRun(RowLogger):
    """One W&B run for a run folder, across restarts: they share an id, and charts are keyed on `step`.

    Lightning's WandbLogger lets an outage end the job, and takes the whole process offline to take one run offline.
    """

    @classmethod
    def of(cls, config: Config, folder: Path, run_id: str, disabled: bool) -> Self:
        settings = config.wandb.but(mode="disabled") if disabled else config.wandb
        return cls(settings, config.for_sharing().model_dump(mode="json"), folder, run_id)

    def __init__(self, settings: WandbConfig, config: dict[str, Any], folder: Path, run_id: str | None) -> None:
        super().__init__()
        self.run: Any = None
        self.started: Any = None  # kept after a failure, so that what was logged until then is still sent
        self.settings, self.config, self.folder, self.run_id = settings, config, folder, run_id
        mode = choose_mode() if settings.mode == "auto" else settings.mode
        if mode == "online" and not is_logged_in():
            notice("W&B has no key here, so it logs offline. Run `wandb login`, and `wandb sync` for this run.")
            mode = "offline"
        if mode == "online":
            with self._guarded("is out of reach, so it logs offline"):
                self._start("online")
        if mode != "disabled" and self.run is None:
            with self._guarded("could not start"):
                if mode == "online":
                    import wandb

                    wandb.teardown()  # or the failed attempt keeps hold of the run's id
                self._start("offline")

    @property
    def experiment(self) -> Any:
        """The `wandb.Run`, under the name that callbacks look for. None if there is none."""
        return self.run

    def _start(self, mode: Any) -> None:
        import wandb

        self.run = self.started = wandb.init(
            id=self.run_id,
            dir=self.folder.resolve(),  # its service may have another working directory
            mode=mode,
            resume="allow",  # offline too, where it has `wandb sync` append each restart to the last
            reinit="create_new",
            project=self.settings.project,
            entity=self.settings.entity,
            name=self.settings.name or self.folder.resolve().name,
            tags=self.settings.tags,
            config=self.config,
            settings=wandb.Settings(
                init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", CONNECT_SECONDS)),
                finish_timeout=FINISH_SECONDS,
                console="off",
                silent=True,
            ),
        )
        self.run.define_metric("*", step_metric="step")
        if mode == "online":
            notice(f"logging to {self.run.url}")

    def write(self, rows: list[Row], to_disk: bool) -> None:
        if self.run:
            with self._guarded("failed"):
                for row in rows:
                    self.run.log(row)

    def add_figure(self, step: int, draw: Callable[[], "Figure"]) -> None:
        if self.run:
            with self._guarded("failed"):
                import wandb

                self.run.log({"step": step, "forecasts": wandb.Image(draw())})

    def add_table(self, name: str, frame: "DataFrame") -> None:
        if self.run:
            with self._guarded("failed"):
                import wandb

                if len(frame) > wandb.Table.MAX_ARTIFACT_ROWS:
                    notice(f"W&B takes only the first {wandb.Table.MAX_ARTIFACT_ROWS:,} rows of {name}.")
                self.run.log({name: wandb.Table(dataframe=frame[: wandb.Table.MAX_ARTIFACT_ROWS])})

    def add_model(self, folder: Path) -> None:
        if self.run:
            with self._guarded("failed"):
                import wandb

                artifact = wandb.Artifact(f"model-{self.run.id}", type="model")
                # Only the card can still change, by gaining a score, so W&B need not keep copies of the rest.
                for file in folder.resolve().iterdir():
                    artifact.add_file(
                        str(file), skip_cache=True, policy="mutable" if file.suffix == ".md" else "immutable"
                    )
                self.run.log_artifact(artifact)

    def close(self) -> None:
        if self.started:
            with self._guarded("could not finish"):
                self.started.finish()

    @contextmanager
    def _guarded(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.run = None
            notice(f"W&B {consequence} ({type(error).__name__}). Work goes on, and metrics.csv has every figure.")
