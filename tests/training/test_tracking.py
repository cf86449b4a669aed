"""W&B, read back from its real offline files."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import COMMAND, metrics, write_config
from mock_hub import QuietHandler, serving
from mock_wandb import SweepServer
from wandb.proto.wandb_internal_pb2 import Record

from chronoforge import train
from chronoforge.training.loggers.wandb_login import choose_mode

KEY = "0123456789abcdef" * 2 + "01234567"


def records(path):
    """A .wandb file is a LevelDB log: records cut into pieces that never cross a 32 KiB block."""
    content, pending = path.read_bytes(), b""
    for start in range(0, len(content), 32768):
        block, at = content[start : start + 32768], 0 if start else 7
        while at + 7 <= len(block):
            size, kind = struct.unpack_from("<HB", block, at + 4)
            pending, at = pending + block[at + 7 : at + 7 + size], at + 7 + size
            if kind in (1, 4):
                yield Record.FromString(pending)
                pending = b""


def logged(run, field):
    files = sorted(Path(run).glob("wandb/offline-run-*/*.wandb"), key=os.path.getmtime)
    return [getattr(record, field) for file in files for record in records(file) if record.HasField(field)]


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_one_run_holds_config_figures_plots_and_the_model_across_restarts():
    train(write_config(wandb={"mode": "auto", "project": "shop", "tags": ["x"]}))
    run = train("run.yaml", {"train.steps": 25})

    first, second = logged(run, "run")
    assert (first.run_id, first.project, list(first.tags)) == (second.run_id, "shop", ["x"])
    assert as_dict(first.config.update)["train"]["validate_every"] == 10
    history = [as_dict(row.item) for row in logged(run, "history")]
    steps = [row for row in history if "train/loss" in row]
    assert [row["step"] for row in steps] == list(range(1, 26))
    assert [row["train/loss"] for row in steps] == pytest.approx(metrics(run)["train/loss"].tolist())
    assert {name for row in steps for name in row} >= set(metrics(run).columns)
    assert any(row.get("forecasts._type") == "image-file" for row in history)
    artifact = logged(run, "artifact")[-1]
    assert {entry.path for entry in artifact.manifest.contents} == set(os.listdir(run / "model"))


def test_auto_is_online_only_for_a_user_who_is_logged_in(monkeypatch):
    monkeypatch.setenv("NETRC", "netrc")
    assert choose_mode() == "offline"
    Path("netrc").write_text(f"machine api.wandb.ai\n  login user\n  password {KEY}\n")
    assert choose_mode() == "online"
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert choose_mode() == "offline"
    monkeypatch.delenv("WANDB_MODE")
    wandb_command("offline")
    assert choose_mode() == "offline"


class ResumingServer(SweepServer):
    """It also tells a client how far a run has got."""

    def __init__(self):
        super().__init__({"parameters": {}})

    def graphql(self, query, variables):
        if "RunResumeStatus" not in query:
            return super().graphql(query, variables)
        rows, empty = self.history[variables["name"]], dict.fromkeys(("summaryMetrics", "config"), "{}")
        bucket = empty | {"id": "b", "name": variables["name"], "eventsTail": "[]", "wandbConfig": '{"t": 1}'}
        bucket |= {"historyLineCount": len(rows), "historyTail": json.dumps([json.dumps(row) for row in rows[-1:]])}
        bucket |= {"eventsLineCount": 0, "logLineCount": 0}
        return {"model": {"id": "p", "name": variables["project"], "bucket": bucket if rows else None}}


def wandb_command(*words):
    subprocess.run([sys.executable, "-m", "wandb", *words], check=True, timeout=200)


def test_restarts_online_and_synced_give_one_history_on_a_server_of_ones_own(monkeypatch):
    monkeypatch.setenv("NETRC", str(Path("netrc").absolute()))
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(Path("settings").absolute()))
    server = ResumingServer()
    program = (
        "from pathlib import Path; from chronoforge.config.schema import WandbConfig\n"
        "from chronoforge.training.loggers.wandb_run import WandbRun\n"
        "for restart, mode in enumerate(['auto', 'auto', 'offline', 'offline']):\n"
        "    (folder := Path(f'start{restart}')).mkdir()\n"
        "    run = WandbRun(WandbConfig(mode=mode), {}, folder, 'one')\n"
        "    run.write([{'step': 3 * restart + step} for step in range(3)], True)\n"
        "    run.close()"
    )
    with serving(server.handler()) as url:
        wandb_command("login", "--host", url, KEY)
        subprocess.run([sys.executable, "-c", program], check=True, timeout=200)
        assert len(server.history["one"]) == 6
        wandb_command("sync", *sorted(Path().glob("start*/wandb/offline-run-*")))
    assert [(row["_step"], row["step"]) for row in server.history["one"]] == [(step, step) for step in range(12)]


class Outage(QuietHandler):
    def do_POST(self):
        self.answer(503)


def test_an_outage_does_not_stop_training_and_no_key_is_stored():
    with serving(Outage) as url:
        environment = os.environ | {"WANDB_BASE_URL": url, "WANDB_API_KEY": KEY, "WANDB_INIT_TIMEOUT": "1"}
        command = [*COMMAND, "train", write_config(wandb={"mode": "auto"})]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert (result.returncode, "so it logs offline" in result.stderr) == (0, True), result.stderr
    assert sum("train/loss" in as_dict(row.item) for row in logged("runs/run", "history")) == 20
    assert not [path for path in Path("runs/run").rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
