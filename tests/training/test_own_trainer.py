"""The module and the data module under Trainers that are not ours."""

import shutil
import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import FINE_TUNED_SHAPE, metrics, sales, write_config
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from safetensors.torch import load_file

from chronoforge import Chronos2DataModule, Chronos2Module, Forecaster, InputError, load_config, train
from chronoforge.config.schema import TrainConfig
from chronoforge.training.learning.schedule import rate_factor

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
QUIET = {"enable_progress_bar": False, "enable_model_summary": False}


def fitted(config, ckpt_path=None, kind=Chronos2Module, **options):
    module = kind(config)
    lightning.Trainer(**QUIET | options).fit(module, datamodule=Chronos2DataModule(config), ckpt_path=ckpt_path)
    return module


def assert_same_weights(module, run):
    if isinstance(module, Chronos2Module):
        module.save_pretrained("saved")
    ours, theirs = (load_file(Path(folder, "model.safetensors")) for folder in ("saved", Path(run, "model")))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


def logged(module):
    return pd.read_csv(Path(module.trainer.logger.log_dir, "metrics.csv"))


@pytest.fixture
def config():
    return load_config(write_config())


@pytest.fixture(scope="module")
def by_command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("command")
    return train(write_config(folder / "run.yaml"), {"run.dir": folder / "run"})


def test_a_bare_trainer_logs_validates_and_saves_with_a_default_config():
    config = load_config("quickstart", {"train.steps": 3, "train.batch_tokens": 256, "train.validation_tokens": 256})
    module, trainer = Chronos2Module(config), lightning.Trainer()
    trainer.fit(module, datamodule=Chronos2DataModule(config))
    assert trainer.global_step == 3
    assert logged(module)[["train/loss", "val/loss"]].count().tolist() == [1, 1]
    assert_same_weights(module, train(config, {"run.score_on": None, "wandb.mode": "disabled"}))
    sources = [record.source for record in Forecaster.load("saved").notes.sources]
    assert sources == ["synthetic mixed", "synthetic trend_season", "m1"]


@pytest.mark.parametrize(
    ("saving", "first", "second"),
    [
        ({}, {}, {}),
        ({"every_n_train_steps": 4}, {"val_check_interval": 4}, {"val_check_interval": 4}),
        (
            {"monitor": "val/loss"},
            {"accumulate_grad_batches": 2, "val_check_interval": 3},
            {"accumulate_grad_batches": 2},
        ),
        ({"save_on_train_epoch_end": True}, {"accumulate_grad_batches": 3}, {"accumulate_grad_batches": 2}),
    ],
    ids=["at-the-stop", "every-4-steps", "within-a-step", "other-accumulation"],
)
def test_a_stopped_and_resumed_trainer_gives_the_weights_of_the_command(config, by_command, saving, first, second):
    checkpoints = ModelCheckpoint("ckpt", **saving | {"save_top_k": -1})
    fitted(config, max_steps=9, logger=CSVLogger("logs"), callbacks=[checkpoints], **first)
    path = max(Path("ckpt").glob("*step=[78].ckpt" if "monitor" in saving else "*.ckpt"))
    if "monitor" in saving:
        assert torch.load(path)["loops"]["fit_loop"]["epoch_loop.batch_progress"]["total"]["ready"] % 2
    module = fitted(config, path, max_steps=20, logger=CSVLogger("logs"), log_every_n_steps=1, **second)
    assert_same_weights(module, by_command)
    log, expected = logged(module), metrics(by_command)
    np.testing.assert_allclose(log["train/loss"].dropna()[-10:], expected["train/loss"][-10:], rtol=1e-4)
    assert log["val/loss"].dropna().iloc[-1] == pytest.approx(expected["val/loss"].iloc[-1], rel=1e-4)


TWO_RANKS = """
import sys, lightning
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from chronoforge import Chronos2DataModule, Chronos2Module, load_config

if __name__ == "__main__":
    config = load_config("run.yaml")
    for steps, path in ((9, None), (20, "ckpt/last.ckpt")):
        module, saving = Chronos2Module(config), ModelCheckpoint("ckpt", save_last=True)
        options = {"devices": 2, "strategy": sys.argv[1], "accumulate_grad_batches": 2}
        trainer = lightning.Trainer(max_steps=steps, logger=CSVLogger("logs"), callbacks=[saving], **options)
        trainer.fit(module, datamodule=Chronos2DataModule(config), ckpt_path=path)
    module.save_pretrained("saved")
"""


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_lightnings_own_two_ranks_stopped_and_resumed_give_the_weights_of_the_command(config, by_command, strategy):
    Path("script.py").write_text(TWO_RANKS)
    subprocess.run([sys.executable, "script.py", strategy], check=True, timeout=250)
    assert_same_weights("saved", by_command)
    assert Forecaster.load("saved").notes.sources


@pytest.mark.parametrize("limit", [{"max_steps": 20}, {"max_epochs": 2}, {"max_epochs": 4, "limit_train_batches": 10}])
def test_a_longer_trainer_stretches_the_schedule_and_never_repeats_a_batch(by_command, limit):
    config = load_config(write_config(train={"steps": 5 if "limit_train_batches" in limit else 10}))
    module = fitted(config, **limit, accumulate_grad_batches=2, callbacks=[LearningRateMonitor()], log_every_n_steps=1)
    assert_same_weights(module, by_command)
    np.testing.assert_allclose(logged(module)["lr-MuonAdamW"].dropna()[::2], metrics(by_command)["train/lr"], rtol=1e-6)


@pytest.mark.parametrize("longer", [{"max_steps": 14}, {"max_epochs": 2}])
def test_a_finished_checkpoint_goes_on_as_an_extended_run_does(longer):
    config = load_config(write_config(train={"steps": 7}))
    path = fitted(config, max_epochs=1).trainer.checkpoint_callback.best_model_path
    train("run.yaml")
    assert_same_weights(fitted(config, path, **longer), train("run.yaml", {"train.steps": 14}))


def test_the_trainers_precision_and_clipping_replace_the_configs(config):
    assert_same_weights(fitted(config, precision="bf16-mixed"), train("run.yaml", {"train.precision": "bf16"}))
    for limit in (0.01, 50.0):
        run = train("run.yaml", {"train.clip": limit, "train.steps": 5, "run.dir": str(limit)})
        short = load_config("run.yaml", {"train.steps": 5, "train.clip": 0.1})
        assert_same_weights(fitted(short, gradient_clip_val=limit), run)
    with pytest.raises(InputError, match="float32 weights"):
        fitted(config, precision="bf16-true")


def test_a_finished_checkpoint_trains_no_further_and_a_subclass_may_bring_its_own_steps(config):
    class Plain(Chronos2Module):
        def training_step(self, micro, index):
            return self.loss(self(micro.batch), micro.batch.labels).mean()

        def validation_step(self, micro, index): ...

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    path = fitted(config, kind=Plain, max_epochs=1).trainer.checkpoint_callback.best_model_path
    trainer = fitted(config, path, kind=Plain).trainer
    assert trainer.global_step == 20 and trainer.current_epoch <= 2


def test_early_stopping_sees_the_validation_loss(config):
    stopping = EarlyStopping("val/loss", min_delta=10, patience=2)
    assert fitted(config, callbacks=[stopping], val_check_interval=3).trainer.global_step == 9


def test_a_lora_checkpoint_loads_and_validates_without_its_starting_model(toy_model):
    shutil.copytree(toy_model, "start")
    sales(300, "ab").rename(columns={"target": "units"}).to_csv("sales.csv", index=False)
    data = {"sources": [{"path": "sales.csv", "targets": "units"}]}
    model, lora = FINE_TUNED_SHAPE | {"init": "start"}, {"lora": {"rank": 2}, "steps": 10}
    config = load_config(write_config(model=model, data=data, train=lora))
    module, run = fitted(config), train("run.yaml")
    shutil.rmtree("start")
    path = module.trainer.checkpoint_callback.best_model_path
    loaded = Chronos2Module.load_from_checkpoint(path, weights_only=True)
    assert_same_weights(loaded, run)
    assert Forecaster.load("saved").notes == Forecaster.load(run).notes
    (scores,) = lightning.Trainer(**QUIET).validate(loaded, datamodule=Chronos2DataModule(config), verbose=False)
    assert scores["val/loss"] == pytest.approx(metrics(run)["val/loss"].iloc[-1], rel=1e-5)


def test_a_pruned_student_is_cut_taught_and_resumed(toy_model):
    student = {"pruned": True, "patch_size": 8, "head_dim": 12, "width": 16}
    config = load_config(write_config(model=student, train={"teacher": str(toy_model), "steps": 6}))
    path = fitted(config, max_steps=3).trainer.checkpoint_callback.best_model_path
    assert_same_weights(fitted(config, path), train("run.yaml"))


def test_an_own_loss_is_what_is_minimised_and_reported(config):
    class Towards3(Chronos2Module):
        def loss(self, quantiles, actuals):
            return (quantiles - 3).square().mean(dim=1)

    class Scalar(Chronos2Module):
        def loss(self, quantiles, actuals):
            return super().loss(quantiles, actuals).mean()

    losses = logged(fitted(config, kind=Towards3, log_every_n_steps=1))["train/loss"].dropna()
    assert losses.iloc[0] > 9 and losses.iloc[-1] < 0.85 * losses.iloc[0]
    with pytest.raises(InputError, match="a loss for each step"):
        fitted(config, kind=Scalar)


@pytest.mark.parametrize("name", ["blocks.0.gate", "blocks.1.time.scale", "blocks.0.mlp.wi.bias"])
def test_a_tensor_that_the_format_cannot_hold_fails_before_the_first_step(config, name):
    module, (owner, _, leaf) = Chronos2Module(config), name.rpartition(".")
    setattr(module.network.get_submodule(owner), leaf, torch.nn.Parameter(torch.ones(64)))
    with pytest.raises(InputError, match=f"no place for the tensor {name}"):
        lightning.Trainer(**QUIET).fit(module, datamodule=Chronos2DataModule(config))


def test_saving_replaces_a_model_and_nothing_else(config):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    for _ in range(2):
        Chronos2Module(config).save_pretrained("mine")
    assert len(list(Path("mine").iterdir())) == 4
    Path("mine/config.json").write_text('{"someone": "else"}')
    with pytest.raises(InputError, match="not a Chronos-2 model"):
        Chronos2Module(config).save_pretrained("mine")


@given(st.integers(1, 500), st.integers(0, 1000), st.integers(0, 100), st.floats(0, 1))
def test_the_rate_is_positive_within_a_run_and_never_negative(steps, step, warmup, decay):
    factor = rate_factor(step, TrainConfig(steps=steps, warmup_steps=warmup, decay_share=decay))
    assert 0 < factor <= 1 if step < steps else factor == 0
