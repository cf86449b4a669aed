"""One rank: the run folder, resuming, and faults."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import COMMAND, FINE_TUNED_SHAPE, ROOT, metrics, model_bytes, sales, wait_for, write_config

from chronoforge import Chronos2Module, Forecaster, InputError, RunError, load_config, train
from chronoforge.checkpoint.locate import MANIFEST, write_manifest
from chronoforge.cli import main
from chronoforge.config.architecture import KINDS
from chronoforge.errors import Interrupted
from chronoforge.training.cluster.world import World
from chronoforge.training.learning import settings
from chronoforge.training.run import fit
from chronoforge.training.run.folder import RunFolder


@pytest.fixture
def stopped(monkeypatch):
    """Train until a signal arrives in the given step."""

    def run(step, overrides=None):
        training_step = Chronos2Module.training_step

        def signalling(self, micro, index):
            if self.global_step + 1 == step:
                signal.raise_signal(signal.SIGTERM)
            return training_step(self, micro, index)

        with monkeypatch.context() as patch, pytest.raises(Interrupted, match=f"SIGTERM and saved at step {step}"):
            patch.setattr(Chronos2Module, "training_step", signalling)
            train("run.yaml", overrides)

    return run


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in Path(folder).rglob("*")}


def results(run):
    return model_bytes(run), metrics(run).filter(regex="^(step|train|val)").to_csv()


def test_a_run_fills_its_folder_and_running_again_changes_nothing():
    run = train(write_config())
    log = metrics(run)
    assert log["step"].tolist() == list(range(1, 21))
    assert log[["train/loss", "speed/data_wait", "speed/mfu"]].gt(0).all(axis=None)
    assert log.iloc[-1][[f"val/{name}/{kind}" for name in ("loss", "below_p10") for kind in KINDS]].notna().all()
    assert log["train/lr"].idxmax() == 2 and log["train/lr"].iloc[-1] < log["train/lr"].max() / 10
    assert "auto" not in (run / "config.yaml").read_text()
    assert sorted(os.listdir(run / "checkpoints")) == ["step-00000015", "step-00000020"]
    before = snapshot(run)
    train("run.yaml")
    train(run / "config.yaml")
    assert snapshot(run) == before


@pytest.mark.parametrize("changes", [{}, {"optimizer": "adamw", "device_tokens": 64}, {"precision": "bf16"}])
def test_a_stopped_run_resumes_bit_for_bit(stopped, changes):
    unbroken = train(write_config(train=changes), {"run.dir": "unbroken"})
    stopped(7)
    assert Forecaster.load("runs/run").predict(sales(), 3)["mean"].notna().all()
    assert results(train("run.yaml")) == results(unbroken)


def test_a_stopped_distillation_resumes_bit_for_bit(stopped, toy_model):
    student = {"pruned": True, "patch_size": 8, "head_dim": 12, "width": 16}
    unbroken = train(write_config(model=student, train={"teacher": str(toy_model)}), {"run.dir": "unbroken"})
    stopped(7)
    assert results(train("run.yaml")) == results(unbroken)


def test_a_first_stage_can_keep_the_plain_loss():
    stage = {"share": 0.5, "plain_loss": True}
    config = write_config(data={"first_stage": stage}, train={"steps": 4})
    plain, relative = (metrics(train(config, {"run.dir": str(on), "train.relative_loss": on})) for on in (False, True))
    assert (plain["train/grad_norm"] == relative["train/grad_norm"]).tolist() == [True, True, False, False]


def test_a_relative_loss_weighs_a_step_by_its_forecast_spread():
    config = write_config(train={"steps": 1})
    plain, relative = (metrics(train(config, {"run.dir": str(on), "train.relative_loss": on})) for on in (False, True))
    spread = 2 * np.arcsinh(1.28155)  # a fresh model forecasts a standard normal
    assert relative["train/loss"][0] == plain["train/loss"][0]
    assert plain["train/grad_norm"][0] / relative["train/grad_norm"][0] == pytest.approx(spread + 0.1, rel=1e-3)


def test_sigkill_during_and_between_saves_changes_nothing():
    soak = subprocess.run([sys.executable, ROOT / "scripts/soak.py", "--kills", "2"], capture_output=True, text=True)
    assert "2 of 2 kills survived" in soak.stdout, soak.stderr


def test_a_changed_key_or_file_is_refused_by_name(stopped):
    sales().to_csv("sales.csv", index=False)
    write_config(data={"sources": [{"path": "sales.csv"}]})
    stopped(7)
    before = snapshot("runs/run")
    for key, value in {"train.lr": 0.5, "run.seed": 1, "train.steps": 10, "data.sources.0.absent": "zero"}.items():
        with pytest.raises(InputError, match=f"{key} was"):
            train("run.yaml", {key: value})
    sales(147).to_csv("sales.csv", index=False)
    with pytest.raises(InputError, match=r"contents of sales\.csv"):
        train("run.yaml")
    assert snapshot("runs/run") == before
    sales().to_csv("sales.csv", index=False)
    assert len(metrics(train("run.yaml", {"train.checkpoint_every": 4}))) == 20


def test_what_auto_chose_at_the_start_is_kept(stopped, monkeypatch):
    write_config(train={"precision": "auto"})
    monkeypatch.setattr(settings, "choose_precision", lambda *_: "fp32")
    stopped(7)
    monkeypatch.setattr(settings, "choose_precision", lambda *_: "bf16")
    assert yaml.safe_load((train("run.yaml") / "config.yaml").read_text())["train"]["precision"] == "fp32"


@pytest.mark.parametrize("config", ["run.yaml", "runs/run/config.yaml"])
def test_a_run_that_moves_to_a_gpu_drops_what_auto_chose_for_the_cpu(stopped, monkeypatch, config):
    write_config(train={"precision": "auto", "steps": 2000})
    monkeypatch.setattr(settings, "choose_precision", lambda _, device: "bf16" if device.type == "cuda" else "fp32")
    stopped(2)

    def on_gpu(overrides):
        given = load_config(config, overrides)
        return RunFolder(given).examine(given, None, World(trainers_device=torch.device("cuda"))).config.train

    moved = on_gpu({})
    assert (moved.precision, moved.device_tokens, moved.workers > 0, moved.compile) == ("bf16", 32_768, True, True)
    assert load_config(config).train.devices == "auto"
    told = on_gpu({"train.precision": "fp32", "train.workers": 0, "train.strategy": "zero3"})
    assert (told.precision, told.workers, told.compile) == ("fp32", 0, False)


@pytest.mark.parametrize("how", ["its config", "absolute paths", "a moved project", "an absolute run.dir"])
def test_a_run_resumes_from_another_working_directory(stopped, toy_model, tmp_path, monkeypatch, how):
    project = tmp_path / "project"
    shutil.copytree(toy_model, project / "start")
    monkeypatch.chdir(project)
    sales(300).to_csv("sales.csv", index=False)
    run = tmp_path / "scratch" if how == "an absolute run.dir" else Path("runs/run")
    model, short = FINE_TUNED_SHAPE | {"init": "start"}, {"teacher": "start", "steps": 6, "validate_every": 2}
    write_config(run={"dir": str(run)}, model=model, data={"sources": ["sales.csv"]}, train=short)
    unbroken = results(train("run.yaml", {"run.dir": "unbroken"}))
    stopped(3)
    monkeypatch.chdir(tmp_path)
    sales(300, seed=1).to_csv("sales.csv", index=False)  # another file of that name
    if how == "a moved project":
        project = project.rename(tmp_path / "moved")
    if how == "absolute paths":
        paths = {"run.dir": run, "data.sources.0": "sales.csv", "model.init": "start", "train.teacher": "start"}
        resumed = train(project / "run.yaml", {key: project / path for key, path in paths.items()})
    else:
        resumed = train(project / run / "config.yaml")
    assert (resumed, results(resumed)) == (project / run, unbroken)
    assert len(Forecaster.load(resumed).notes.sources) == 2


def test_raising_the_steps_extends_a_run_and_keeps_its_finished_model():
    finished = model_bytes(train(write_config()))
    run = train("run.yaml", {"train.steps": 30})
    assert metrics(run)["step"].tolist() == list(range(1, 31))
    assert (run / "model-20-steps/model.safetensors").read_bytes() == finished != model_bytes(run)


def test_a_folder_that_is_not_a_run_is_left_alone(toy_model):
    shutil.copytree(toy_model, "runs/run/model")
    with pytest.raises(InputError, match="is not a run, but holds model"):
        train(write_config())


def test_a_second_job_is_refused_and_a_signal_stops_the_first_cleanly():
    command = [*COMMAND, "train", write_config(train={"steps": 10**6, "workers": 1})]
    first = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    try:
        wait_for(lambda: any(Path("runs/run").glob("checkpoints/step-*")))
        with pytest.raises(InputError, match="Another job is using"):
            train("run.yaml")
        os.killpg(first.pid, signal.SIGUSR1)  # Slurm signals the loader's workers too
        assert "Stopped by SIGUSR1" in first.communicate(timeout=60)[1]
    finally:
        first.kill()
    assert first.returncode == 138
    assert int(max(os.listdir("runs/run/checkpoints"))[5:]) == metrics("runs/run")["step"].max()


@pytest.mark.parametrize("name", ["optimizer.safetensors", "manifest.json", "weights.safetensors"])
def test_a_truncated_newest_checkpoint_is_passed_over(stopped, caplog, name):
    unbroken = train(write_config(), {"run.dir": "unbroken"})
    stopped(12)
    os.truncate(f"runs/run/checkpoints/step-00000012/{name}", 50)
    assert results(train("run.yaml")) == results(unbroken)
    assert "step-00000012 is damaged" in caplog.text


@pytest.mark.parametrize("name", ["optimizer.safetensors", "weights.safetensors", "progress.json"])
def test_a_checkpoint_whose_manifest_leaves_out_a_missing_file_is_passed_over(stopped, caplog, name):
    unbroken, newest = train(write_config(), {"run.dir": "unbroken"}), Path("runs/run/checkpoints/step-00000012")
    stopped(12)
    for gone in (name, MANIFEST):
        (newest / gone).unlink()
    write_manifest(newest)
    assert results(train("run.yaml")) == results(unbroken)
    assert "step-00000012 is damaged" in caplog.text


def test_a_full_disk_leaves_the_last_checkpoint_intact(stopped):
    unbroken = train(write_config(), {"run.dir": "unbroken"})
    stopped(7)
    before = snapshot("runs/run/checkpoints")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # writes now fail part of the way
    try:
        with pytest.raises(RunError, match="free some space"):
            train("run.yaml")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot("runs/run/checkpoints") == before
    assert results(train("run.yaml")) == results(unbroken)


def test_a_crash_after_the_last_checkpoint_still_ends_with_a_model(monkeypatch):
    unbroken = train(write_config(), {"run.dir": "unbroken"})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(fit, "write_final", lambda *_: 1 / 0)
        train("run.yaml")
    assert results(train("run.yaml")) == results(unbroken)


def poison(monkeypatch, steps):
    loss = Chronos2Module.loss

    def poisoned(self, *arguments):
        return loss(self, *arguments) * (np.nan if self.global_step + 1 in steps and torch.is_grad_enabled() else 1)

    monkeypatch.setattr(Chronos2Module, "loss", poisoned)


def test_a_non_finite_gradient_skips_its_step(monkeypatch):
    poison(monkeypatch, {3, 4})
    log = metrics(train(write_config()))
    assert log["step"][log["train/grad_norm"].isna()].tolist() == [3, 4]
    assert np.isfinite(log["val/loss"].iloc[-1])


def test_a_run_of_non_finite_gradients_stops_the_job(monkeypatch):
    poison(monkeypatch, range(6, 99))
    with pytest.raises(RunError, match="not finite in 10 steps in a row, up to step 15"):
        train(write_config())
    assert not Path("runs/run/model").exists()
    assert os.listdir("runs/run/checkpoints") == ["step-00000005"]
    assert Forecaster.load("runs/run").predict(sales(), 3)["mean"].notna().all()


def test_a_model_that_diverged_at_the_end_is_not_saved():
    with pytest.raises(RunError, match="validation loss at step 4 is not finite"):
        train(write_config(train={"steps": 4, "lr": 1e30}))
    assert not Path("runs/run/model").exists()


def test_infinite_values_in_the_data_are_missing_values():
    for name, value in (("inf", np.inf), ("empty", np.nan)):
        sales().assign(target=lambda frame: frame["target"].mask(frame.index % 11 == 5, value)).to_csv(f"{name}.csv")  # noqa: B023
        train(write_config(data={"sources": [f"{name}.csv"]}, run={"dir": name}))
    assert results("inf") == results("empty")
    assert metrics("inf")["train/grad_norm"].notna().all()


def test_the_model_records_its_sources_and_the_quickstart_prints_its_score(capsys):
    run = train("quickstart", {"train.steps": 3, "train.validation_tokens": 256, "wandb.mode": "disabled"})
    sources = json.loads((run / "model/chronoforge.json").read_text())["sources"]
    assert {source["source"]: source["benchmarks"] for source in sources}["m1"] == ["Chronos Benchmark II"]
    assert capsys.readouterr().out.split("seasonal naive")[1].split()[:2] == ["0.918", "1.146"]
    assert (run / "forecast.png").stat().st_size > 10_000


def test_step_0_is_validated_once(stopped):
    write_config()
    stopped(7)
    log = pd.read_csv(train("run.yaml") / "metrics.csv")
    assert log["step"].tolist() == list(range(21))
    assert log["step"][log["val/loss"].notna()].tolist() == [0, 10, 20]
    assert np.isnan(log["train/loss"][0])


@pytest.mark.parametrize(("steps", "stopped_at"), [(20, 20), (1000, 30)])
def test_a_run_whose_loss_blows_up_fails_and_saves_no_model(capsys, steps, stopped_at):
    settings = {"lr": 3, "optimizer": "adamw", "clip": None, "steps": steps, "validate_every": 10}
    for _ in range(1 + (steps == 20)):  # running it again must not end in success either
        assert main(["train", write_config(train=settings)]) == 1
        assert re.search(
            f"Training diverged: the validation loss went from .* step {stopped_at}", capsys.readouterr().err
        )
    assert not Path("runs/run/model").exists()


def test_the_logging_interval_changes_no_figure():
    assert results(train(write_config(), {"train.log_every": 1})) == results(train("run.yaml", {"run.dir": "tens"}))
