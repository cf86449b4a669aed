"""A few real steps, a validation and a checkpoint, written beside the run, and what they say of the whole job."""

import math
import resource
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning
import pandas as pd
import torch
from lightning.pytorch.loggers.logger import DummyLogger
from tqdm import tqdm

from chronoforge.checkpoint.locate import checkpoints
from chronoforge.config.stored import RECORD
from chronoforge.data.corpus.store import Store
from chronoforge.model.acceleration import has_varlen
from chronoforge.model.hardware import keeping_freed_memory
from chronoforge.training.callbacks.base import RunCallback, RunState
from chronoforge.training.callbacks.checkpoints import Checkpoints
from chronoforge.training.callbacks.divergence import WORSE
from chronoforge.training.callbacks.steps import StepMeter, WriteLogs
from chronoforge.training.callbacks.stopping import StopOnSignal
from chronoforge.training.callbacks.validation import KeepScores
from chronoforge.training.check import kernels, surroundings
from chronoforge.training.check.report import Finding, size_text
from chronoforge.training.cluster.world import World
from chronoforge.training.learning.settings import chosen
from chronoforge.training.loggers.rows import Row
from chronoforge.training.run.fit import fit, restored
from chronoforge.training.run.folder import Start
from chronoforge.training.run.saving import read_progress

STEPS, SECONDS = 20, 30  # whichever is reached first


class _Watch(RunCallback):
    """Keeps each step's figures, and ends the rehearsal on a slow machine. The first step compiles, so is not timed."""

    def on_train_start(self, *_: Any) -> None:
        self.rows: list[Row] = []
        self.deadline, self.any_rank = math.inf, self.run.world.host_maximum(self.run.config.train)

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        if self.run.module.totals.complete:
            trainer.should_stop |= bool(self.any_rank(int(time.monotonic() > self.deadline)))
            self.deadline = min(self.deadline, time.monotonic() + SECONDS)

    def between_steps(self, trainer: lightning.Trainer, final: bool) -> None:
        self.rows += self.run.rows


def rehearse(start: Start, stores: Sequence[Store | None], scratch: Path, world: World) -> Iterator[Finding]:
    """Users' callbacks and loggers are left out, as they may write or send anywhere."""
    train = start.config.train
    done = read_progress(start.checkpoint).step if start.checkpoint else 0
    # A short schedule, so that a new run goes through every stage of its data.
    short = {"train.steps": done + min(STEPS, max(1, train.steps - done)), "train.patience": None}
    short |= dict.fromkeys(("train.validate_every", "train.checkpoint_every"), short["train.steps"])
    # It says how the checkpoint's optimiser state is laid out.
    world.together(lambda: (scratch / RECORD).write_text(start.record.model_dump_json()), first_only=True)
    run = restored(replace(start, config=chosen(start.config, short)), world)
    run.data.stores, meter, watch = list(stores), StepMeter(run), _Watch(run)
    with keeping_freed_memory(every_size=True), ExitStack() as handlers:
        saving = Checkpoints(run, scratch, start.checkpoint, [])
        fit(
            run, [KeepScores(run), WriteLogs(meter), watch, saving, StopOnSignal(run, handlers), meter], [DummyLogger()]
        )

    steps = pd.DataFrame(watch.rows)
    yield _loss(steps, run)
    yield from _speed(steps, max(0, train.steps - done))
    yield _memory(world)
    yield world.together(
        lambda: surroundings.disk_space(
            start.config, scratch.parent, sum(file.stat().st_size for file in checkpoints(scratch)[-1].iterdir())
        ),
        first_only=True,
    )
    yield from _kernels(run)


def _loss(steps: pd.DataFrame, run: RunState) -> Finding:
    if not steps["train/grad_norm"].map(math.isfinite).iloc[-3:].any():
        return Finding("FAIL", "training", "the gradient is not finite. Lower train.lr, or set train.precision=fp32.")
    before, after = run.progress.first.get("val/loss", math.inf), run.module.scores["val/loss"]
    if after > WORSE * before:  # only a warning, as the job warms up for longer
        return Finding("warn", "training", f"val/loss went from {before:.3g} to {after:.3g}. Try a lower train.lr.")
    text = (
        f"{len(steps)} steps, a validation and a checkpoint ran; the last loss was {steps['train/loss'].iloc[-1]:.3f}"
    )
    return Finding("ok", "training", text)


def _speed(steps: pd.DataFrame, left: int) -> Iterator[Finding]:
    """Medians, by stage of the data, pass over the steps that compile."""
    steps = steps[min(1, len(steps) - 1) :]
    step_seconds = steps["train/tokens"] / steps["speed/tokens_per_second"]
    seconds = step_seconds.groupby(steps["train/context"]).transform("median").mean()
    rate, share, wait = (
        steps["train/tokens"].mean() / seconds,
        steps["speed/mfu"].median(),
        steps["speed/data_wait"].median(),
    )
    text = f"{rate:,.0f} tokens/s, {share:.0%} of the matrix rate, {wait:.0%} of a step spent waiting for data"
    yield Finding("ok", "speed", text)
    projected = tqdm.format_interval(left * seconds)
    yield Finding(
        "ok", "time", f"projected {projected} ([h:]min:s) for {left:,} steps, besides validations and checkpoints"
    )


def _memory(world: World) -> Finding:
    host = max(world.gathered(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024))
    text = f"peak of {size_text(host)} of host memory for a rank, besides its loader workers"
    if world.device.type == "cuda":
        text += f", and {size_text(max(world.gathered(torch.cuda.max_memory_reserved(world.device))))} on a GPU"
    return Finding("ok", "memory", text)


def _kernels(run: RunState) -> list[Finding]:
    """Each rank's own, since one bad GPU spoils a run."""
    train, device, network = run.config.train, run.world.device, run.module.network
    found = network.execution
    wanted = replace(found, varlen=has_varlen(device, found.dtype), compiler="inductor" if train.compile else None)
    findings = [kernels.parity(network.architecture, device), *kernels.fast_paths(wanted, found)]
    if device.type == "cuda" and train.strategy == "ddp" and not train.lora:  # or the whole model may not fit
        tokens = min(int(train.device_tokens), train.batch_tokens // run.world.size)
        findings.append(kernels.steady_steps(network.architecture, found, device, tokens, train.optimizer == "muon"))
    by_topic = zip(*run.world.gathered(findings), strict=True)
    return [next((finding for finding in of_ranks if finding.verdict != "ok"), of_ranks[0]) for of_ranks in by_topic]
