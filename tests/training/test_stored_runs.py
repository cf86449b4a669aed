"""Runs that release 0.1.0 wrote.

`stored/` has one run of a tiny model, as it left it at step 6 on one rank, and on three under ZeRO 2 and 3.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import metrics, model_bytes, write_config
from safetensors.torch import load_file

from chronoforge import Chronos2Module, InputError, train
from chronoforge.checkpoint.locate import MANIFEST, locate_model, write_manifest

PACKAGE = {"package": "m1", "allow_benchmark": True}
SOURCES = [{"synthetic": "mixed"}, PACKAGE | {"together": True}]
AS_STORED = [{"synthetic": "mixed", "mixup": 0.5, "known": ["x"]}, PACKAGE | {"group_by": ["y"], "revision": "1"}]


@pytest.mark.parametrize("config", ["run.yaml", "runs/run/config.yaml"])
def test_a_run_with_source_keys_that_were_once_ignored_goes_on(config):
    """Its tensors are laid out as ours, so a run of ours is rewritten in its words."""
    run = train(write_config(data={"sources": SOURCES}))
    unbroken, checkpoint = model_bytes(run), run / "checkpoints/step-00000015"
    for later in ("model", "checkpoints/step-00000020"):
        shutil.rmtree(run / later)

    settings = yaml.safe_load((run / "config.yaml").read_text())
    settings["data"]["sources"] = AS_STORED
    del settings["run"]["score_every"], settings["train"]["log_every"]
    del settings["train"]["callbacks"], settings["train"]["loggers"]
    (run / "config.yaml").write_text(yaml.safe_dump(settings))
    progress = {"step": 15, "planned_steps": 20, "ranks": 1, "skipped_in_a_row": 0, "first": {}, "best": {}}
    (checkpoint / "progress.json").write_text(json.dumps(progress | {"best_step": 0, "stale": 0}))
    (checkpoint / MANIFEST).unlink()
    write_manifest(checkpoint)
    moments = load_file(checkpoint / "optimizer.safetensors")
    assert [name for name in sorted(moments) if name.endswith((".0", ".1"))] == [
        "mean.0",
        "momentum.1",
        "square.0",
        "steps.0",
    ]

    assert model_bytes(train(config)) == unbroken
    assert "mixup" not in Path("runs/run/config.yaml").read_text()


def stored(strategy):
    return shutil.copytree(Path(__file__).parent / "stored" / strategy, Path(strategy)) / "config.yaml"


ONE_RANK = {"train.strategy": "ddp", "train.devices": 1}


@pytest.mark.parametrize(
    ("strategy", "changes"),
    [("zero2", ONE_RANK), ("zero3", ONE_RANK), ("zero2", {"train.strategy": "zero3", "train.devices": 2})],
)
def test_a_zero_run_with_a_slice_for_each_rank_goes_on_under_any_strategy(monkeypatch, strategy, changes):
    expected, config = train(stored("ddp")), stored(strategy)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # a first attempt rewrites config.yaml
        patch.setattr(Chronos2Module, "training_step", lambda *_: 1 / 0)
        train(config, ONE_RANK)
    run = train(config, changes)
    np.testing.assert_allclose(metrics(run)["train/loss"], metrics(expected)["train/loss"], rtol=1e-4)
    ours, theirs = (load_file(folder / "checkpoints/step-00000012/optimizer.safetensors") for folder in (run, expected))
    assert all((ours[name] - moment).norm() < 0.01 * moment.norm() for name, moment in theirs.items())


def test_a_zero_checkpoint_that_never_got_another_hosts_slice_is_kept_but_not_resumed():
    config, checkpoint = stored("zero2"), Path("zero2/checkpoints/step-00000006")
    for name in ("optimizer-2.safetensors", MANIFEST):
        (checkpoint / name).unlink()
    write_manifest(checkpoint)
    with pytest.raises(InputError, match="no whole checkpoint"):
        train(config, ONE_RANK)
    assert locate_model("zero2") == checkpoint
