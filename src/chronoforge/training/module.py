"""Chronos-2 as a LightningModule: it runs under any Trainer, with a `Chronos2DataModule`."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import lightning
import torch
from torch import Tensor

from chronoforge.batch import Batch
from chronoforge.checkpoint.folder import Notes, require_exportable
from chronoforge.config.architecture import Architecture
from chronoforge.config.loading import as_config, validated
from chronoforge.config.schema import Config
from chronoforge.errors import InputError
from chronoforge.model.loss import pinball
from chronoforge.training.cluster.world import World
from chronoforge.training.datamodule import Chronos2DataModule
from chronoforge.training.learning.export import model_notes, save_model
from chronoforge.training.learning.layout import Layout
from chronoforge.training.learning.objective import Objective, StepTotals, means_by_kind, sums_by_kind
from chronoforge.training.learning.optimizer import MuonAdamW
from chronoforge.training.learning.schedule import RunLength, WarmupStableDecay, align_with_steps
from chronoforge.training.learning.settings import settled, starting_architecture
from chronoforge.training.learning.shares import MicroBatch
from chronoforge.training.learning.start import execution_for, starting_network, under_trainer
from chronoforge.training.learning.teacher import Teacher, cut_from_teacher


class Chronos2Module(lightning.LightningModule):
    """The config gives the model, the optimiser and the schedule; the Trainer gives ranks, accumulation and length."""

    def __init__(self, config: Config | Mapping[str, Any], stored_shape: Mapping[str, Any] | None = None) -> None:
        """Lightning passes `stored_shape` from a checkpoint, whose weights then replace the starting model's."""
        super().__init__()
        self.config = config = as_config(config)
        self.save_hyperparameters({"config": config.for_sharing().model_dump(mode="json")})
        shape = validated(Architecture, stored_shape, "the checkpoint") if stored_shape else None
        self.network = starting_network(config, shape or starting_architecture(config), blank=bool(shape))
        self.levels = torch.tensor(self.network.architecture.quantiles)  # not a buffer, which DDP would broadcast
        self.notes: Notes | None = None
        self.basis: Tensor | None = None  # of a pruned student, in its teacher's stream
        self.optimizer: MuonAdamW | None = None
        self.logs_steps = True  # off where a callback sends every step's figures to the loggers

    def forward(self, batch: Batch, streams: list[Tensor] | None = None) -> Tensor:
        """Scaled quantiles of the scored rows' future patches: (token, quantile, step)."""
        # Each patch of 16 or so steps becomes a token, and the learned REG token parts a row's past from its future.
        tokens = self.network.embed_patches(batch)
        # Each block attends along the row (time), then across the rows of its group, and feeds forward.
        future = self.network.encode(tokens, batch, streams)
        return self.network.read_quantiles(future)

    def loss(self, quantiles: Tensor, actuals: Tensor) -> Tensor:
        """The quantile loss of each forecast step: (token, quantile, step) and (token, step) -> (token, step).

        Override this for another loss. Values are scaled, and `self.levels` has each quantile's level.
        """
        return pinball(quantiles, actuals, self.levels)

    def training_step(self, micro: MicroBatch, index: int) -> Tensor:
        if micro.first:
            self.totals = StepTotals(self.world, micro)
        streams: list[Tensor] = []
        with self._own_precision():
            quantiles = self(micro.batch, streams if micro.for_teacher else None)
            losses = self._scored_losses(quantiles, micro.batch.labels)
            self.totals.add(micro, losses)
            return self.objective.of_pass(micro, quantiles, losses, streams, self.totals.scored_steps())

    def validation_step(self, micro: MicroBatch, index: int) -> Tensor:
        batch = micro.batch
        with self._own_precision():
            quantiles = self(batch)
            below_p10 = batch.labels < self.objective.p10 @ quantiles
            sums = sums_by_kind(batch, self._scored_losses(quantiles, batch.labels), below_p10)
        self._validation_sums.append(sums)
        return quantiles

    def configure_optimizers(self) -> Any:
        train, trained = self.config.train, [parameter for parameter in self.parameters() if parameter.requires_grad]
        zero_stage = getattr(self.trainer.strategy, "zero_stage", 0)
        self.optimizer = MuonAdamW(
            trained,
            lr=float(train.lr),
            weight_decay=train.weight_decay,
            clip=None if self.trainer.gradient_clip_val else train.clip,
            muon_dtype=self.network.execution.dtype if train.optimizer == "muon" else None,
            layout=Layout([parameter.shape for parameter in trained], self.world.rank, self.world.size, zero_stage),
        )
        schedule = WarmupStableDecay(self.optimizer, train.but(steps=self.length.planned))
        return {"optimizer": self.optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def save_pretrained(self, folder: str | Path) -> None:
        """Write a Chronos-2 folder, with any adapters merged in. Only the first rank writes."""
        if self.config.model.pruned and self.network.is_blank:
            raise InputError("A pruned model has no weights until a Trainer has set it up. Fit it first.")
        notes = self.notes or model_notes(self.config, Chronos2DataModule(self.config).stores)
        save_model(Path(folder).expanduser(), self.network, notes, writes=self.global_rank == 0)

    # Lightning's hooks, in the order that it calls them.

    def setup(self, stage: str) -> None:
        self.world, architecture = World.of(self.trainer), self.network.architecture
        self.config = settled(under_trainer(self.config, self.trainer), architecture, self.world)
        self.length = RunLength.of(self.config.train, self.trainer)
        self.levels = self.levels.to(self.world.device)
        require_exportable(self.network)
        if self.config.model.pruned and self.network.is_blank:
            self.basis = cut_from_teacher(self.network, self._data().sampler, self.world)
        self.network.execution = execution_for(self.config.train, architecture, self.world.device)
        self.objective = Objective(self.config.train, architecture, self.world)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint["chronoforge"]
        self.notes, self.basis = stored["notes"] and Notes.model_validate(stored["notes"]), stored["basis"]
        if self._trainer:
            align_with_steps(checkpoint["loops"]["fit_loop"], self.trainer.accumulate_grad_batches)

    def on_fit_start(self) -> None:
        data, teacher = self._data(), self.config.train.teacher
        self.notes = model_notes(self.config.but(data=data.config.data), data.stores, self.notes)
        if teacher:
            self.objective.teacher = Teacher(teacher, self.network, self.world.device, self.basis)

    def on_train_start(self) -> None:
        self.trainer.should_stop |= self.global_step >= self.length.last  # resumed at its end

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        # DeepSpeed comes here after every pass, and a subclass's own training_step keeps no totals.
        if not (hasattr(self, "totals") and self.totals.complete):
            return
        loss, step = self.totals.over_ranks(), self.global_step + 1
        self.log("train/loss", loss, logger=self.logs_steps)
        if self.optimizer:
            self.log("train/grad_norm", self.optimizer.gradient_norm, logger=self.logs_steps)
        # This also has Lightning log and validate at the last step, wherever its intervals fall.
        self.trainer.should_stop |= step >= self.length.last
        # Not `prog_bar=True`, which waits for the device at every step.
        interval = max(self.trainer.log_every_n_steps, 1)  # type: ignore[attr-defined]
        if self.trainer.progress_bar_callback and (step == 1 or step % interval == 0 or self.trainer.should_stop):
            self.trainer.progress_bar_metrics["train/loss"] = loss.item()

    def on_validation_epoch_start(self) -> None:
        self._validation_sums: list[Tensor] = []

    def on_validation_epoch_end(self) -> None:
        if not self._validation_sums:
            return
        sums = self.world.total(torch.stack(self._validation_sums).sum(dim=0))
        self.scores = means_by_kind(sums.tolist(), "val/loss", "val/below_p10")
        for name, value in self.scores.items():
            self.log(name, value, prog_bar=name == "val/loss", sync_dist=True)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Plain values only, so that the file opens with `weights_only`."""
        checkpoint["hyper_parameters"]["stored_shape"] = asdict(self.network.architecture)
        checkpoint["chronoforge"] = {"notes": self.notes and self.notes.model_dump(mode="json"), "basis": self.basis}

    def _scored_losses(self, quantiles: Tensor, labels: Tensor) -> Tensor:
        """0 where a step has no label."""
        losses = self.loss(quantiles, labels.nan_to_num(0.0))
        if losses.shape != labels.shape:
            raise InputError(
                f"{type(self).__name__}.loss gave the shape {tuple(losses.shape)}. Return a loss for each step, "
                f"{tuple(labels.shape)}: the module leaves out missing steps, and takes the mean over all ranks."
            )
        return losses.masked_fill(labels.isnan(), 0.0)

    def _own_precision(self) -> torch.autocast:
        """The network casts for itself, after scaling, so every strategy computes alike."""
        return torch.autocast(self.world.device.type, enabled=False)

    def _data(self) -> Chronos2DataModule:
        data = getattr(self.trainer, "datamodule", None)
        return data if isinstance(data, Chronos2DataModule) else Chronos2DataModule(self.config)
