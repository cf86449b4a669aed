"""Runs that release 0.1.0 wrote. Their tensors are laid out as ours, so a run of ours is rewritten in its words."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from helpers import model_bytes, write_config
from safetensors.torch import load_file

from chronoforge import train
from chronoforge.checkpoint.locate import MANIFEST, write_manifest

PACKAGE = {"package": "m1", "allow_benchmark": True}
SOURCES = [{"synthetic": "mixed"}, PACKAGE | {"together": True}]
AS_STORED = [{"synthetic": "mixed", "mixup": 0.5, "known": ["x"]}, PACKAGE | {"group_by": ["y"], "revision": "1"}]


@pytest.mark.parametrize("config", ["run.yaml", "runs/run/config.yaml"])
def test_a_run_with_source_keys_that_were_once_ignored_goes_on(config):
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
