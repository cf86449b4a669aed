"""Callbacks, loggers, generators and sources by import path, and the pages that show them."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import COMMAND, ROOT, TOY_RUN, blocks, metrics, model_bytes, sales, write_config, write_examples

from chronoforge import Forecaster, InputError, train
from chronoforge.cli import main
from chronoforge.errors import Interrupted

PAGE = ROOT / "docs/extending.md"
OWN = """
import signal, lightning, numpy as np, torch

class Counter(lightning.Callback):
    def __init__(self, stop_at=None):
        self.stop_at, self.state = stop_at, {"sum": torch.zeros(()), 7: [(1, float("inf"))]}
    def on_train_batch_end(self, trainer, module, *_):
        self.state["sum"] += trainer.global_step
        assert self.state[7] == [(1, float("inf"))]
        module.log("sum", self.state["sum"].clone())
        if trainer.global_step == self.stop_at:
            signal.raise_signal(signal.SIGTERM)
    def state_dict(self):
        return self.state
    def load_state_dict(self, state):
        self.state = state

class Unstorable(lightning.Callback):
    def state_dict(self):
        return {"x": object()}

def transposed(rng, period, length):
    return np.ones((length, len(period)))

def unseeded(rng, period, length):
    return np.random.default_rng().random((len(period), length))
"""


@pytest.fixture(autouse=True)
def own_module(in_empty_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own.py").write_text(OWN)


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(("number", "folder"), [(0, "my-model"), (1, "tail-heavy")])
def test_the_pages_own_trainer_and_loss_run(number, folder):
    names = {}
    exec(
        blocks(PAGE, "python")[number].replace("20}", '20, "train.batch_tokens": 256, "train.validation_tokens": 256}'),
        names,
    )
    assert names["module"].trainer.global_step == 20
    assert Forecaster.load(folder).predict(sales(), 3)["mean"].notna().all()


def test_the_pages_examples_are_short():
    assert max(block.count("\n") for block in blocks(PAGE, "python")) <= 20


def test_the_pages_config_reaches_every_rank_and_worker():
    write_examples(PAGE)
    toy = TOY_RUN | {"data": {"context": 128}, "run.score_on": None}
    one = train("mine.yaml", toy | {"run.dir": "one"})
    two = train("mine.yaml", toy | {"run.dir": "two", "train.devices": 2, "train.workers": 1})
    columns = ["train/loss", "val/loss", "weights/norm"]
    pd.testing.assert_frame_equal(metrics(one)[columns], metrics(two)[columns], rtol=1e-4)
    assert metrics(one)["weights/norm"][4] != metrics(one)["weights/norm"][9]
    theirs = pd.read_csv("logs/lightning_logs/version_1/metrics.csv").dropna(subset="train/loss")
    assert theirs["step"].tolist() == list(range(1, 21))
    assert theirs["train/loss"].tolist() == pytest.approx(metrics(two)["train/loss"].tolist())
    assert "save_dir" not in (one / "model/README.md").read_text()
    sources = [record.source for record in Forecaster.load(one).notes.sources]
    assert sources[1:] == ["synthetic my_series.sawtooth", "my_sources.Heating"]


def test_a_callbacks_state_survives_a_restart_without_a_pickle():
    write_config(train={"callbacks": [{"class_path": "own.Counter", "init_args": {"stop_at": 7}}]})
    with pytest.raises(Interrupted):
        train("run.yaml")
    log = metrics(run := train("run.yaml"))
    assert log["sum"].tolist() == log["step"].cumsum().tolist()
    assert {path.suffix for path in run.rglob("*.*")} <= {".json", ".safetensors", ".yaml", ".csv", ".md", ""}


def test_lightnings_callbacks_work_and_an_early_stop_finishes_the_run():
    callbacks = [
        {"class_path": f"lightning.pytorch.callbacks.{name}", "init_args": arguments}
        for name, arguments in {
            "EarlyStopping": {"monitor": "val/loss", "min_delta": 10, "patience": 1},
            "LearningRateMonitor": {},
            "ModelCheckpoint": {"dirpath": "theirs"},
        }.items()
    ]
    run = train(write_config(train={"callbacks": callbacks, "validate_every": 3}))
    log, finished = metrics(run), model_bytes(run)
    assert len(log) == 6 and list(Path("theirs").glob("*.ckpt"))
    assert log["lr-MuonAdamW"].tolist() == log["train/lr"].tolist()
    assert model_bytes(train("run.yaml")) == finished


def test_opening_a_model_or_a_run_imports_nothing_that_it_names():
    run = train(write_config(train={"steps": 2, "callbacks": [{"class_path": "own.Counter"}]}))
    Path("own.py").write_text("open('imported', 'w')")
    sales().to_csv("sales.csv", index=False)
    subprocess.run([*COMMAND, "forecast", run, "sales.csv", "--horizon", "2"], check=True, capture_output=True)
    del sys.modules["own"]
    train("finetune", {"model.init": run, "data.sources": ["sales.csv"], "train.steps": 1, "wandb.mode": "disabled"})
    train(write_config(train={"steps": 3}))
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.callbacks=[{class_path: gone.Thing}]", "train.callbacks: cannot import gone.Thing"),
        ("train.callbacks=[{class_path: Counter}]", "not an import path"),
        ("train.callbacks=[{class_path: os.mkdir, init_args: {path: runs}}]", "not a Callback class"),
        ("train.callbacks=[{class_path: own.Counter, init_args: {stop: 1}}]", "does not take its init_args"),
        ("train.loggers=[{class_path: own.Counter}]", "not a Logger class"),
        ("data.sources=[{class_path: own.Counter}]", "not a SeriesSource class"),
        ("data.sources.0.synthetic=own.transposed", r"Return numbers of shape \(3, 64\)"),
        ("data.sources.0.synthetic=own.unseeded", "from its `rng`"),
        ("data.sources.0.synthetic=own.signal", "is no generator"),
    ],
)
def test_wrong_code_is_refused_before_a_run_is_made_or_queued(capsys, override, message):
    for command in (["train"], ["submit", "--nodes", "1", "--dry-run"]):
        assert main([*command, write_config(), override]) == 2
        assert re.search(message, capsys.readouterr().err)
    assert not Path("runs").exists()


def test_a_state_that_needs_a_pickle_is_refused_at_the_start():
    with pytest.raises(InputError, match="Unstorable holds a object"):
        train(write_config(train={"steps": 10**6, "callbacks": [{"class_path": "own.Unstorable"}]}))
