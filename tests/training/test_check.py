"""`chronoforge check`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import FINE_TUNED_SHAPE, ROOT, sales, write_config
from mock_hub import QuietHandler, serving

from chronoforge import train
from chronoforge.cli import main
from chronoforge.training.check import rehearsal


@pytest.fixture
def check(capfd):
    def run(*overrides):
        capfd.readouterr()
        status, said = main(["check", "run.yaml", *overrides]), capfd.readouterr()
        return status, said.out + said.err

    write_config()
    return run


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in Path(folder).rglob("*")}


def test_it_reports_on_every_topic_and_leaves_nothing(check):
    status, said = check("train.steps=100000", "train.devices=2", "train.strategy=zero2", "train.optimizer=adamw")
    assert status == 0, said
    topics = {line[6:17].strip() for line in said.splitlines() if line.startswith("ok ")}
    assert topics >= {"torch", "devices", "ranks", "data", "run folder", "W&B", "speed", "memory", "disk", "fast path"}
    rate, clock = re.search(r"([\d,]+) tokens/s.*projected ([\d:]+)", said, re.DOTALL).groups()
    seconds = sum(int(part) * 60**power for power, part in enumerate(reversed(clock.split(":"))))
    assert int(rate.replace(",", "")) * seconds == pytest.approx(100_000 * 256, rel=0.3)
    assert os.listdir() == ["run.yaml"]


def test_a_stored_run_is_rehearsed_from_its_checkpoint_and_not_touched(check):
    run = train("run.yaml", {"train.steps": 5})
    before = contents(run)
    for overrides, status, message in [
        ("train.steps=5", 0, "it is finished"),
        ("train.steps=8", 0, "resume from step 5"),
        ("train.lr=0.5", 2, "train.lr was"),
    ]:
        found, said = check(overrides)
        assert (found, message in said) == (status, True), said
    assert contents(run) == before


def test_a_zero_run_of_an_earlier_release_is_rehearsed_on_one_rank(capsys):
    before = contents(shutil.copytree(ROOT / "tests/training/stored/zero2", "zero2"))
    assert main(["check", "zero2/config.yaml", "train.strategy=ddp", "train.devices=1"]) == 0
    assert "6 steps, a validation" in capsys.readouterr().out and contents("zero2") == before


def test_fine_tuning_is_rehearsed_and_a_slow_machine_takes_fewer_steps(check, toy_model, monkeypatch):
    sales(600).to_csv("sales.csv")
    write_config(model=FINE_TUNED_SHAPE | {"init": str(toy_model)}, data={"sources": ["sales.csv"]})
    monkeypatch.setattr(rehearsal, "SECONDS", -1)
    status, said = check()
    assert (status, "2 steps, a validation and a checkpoint ran" in said) == (0, True), said


def test_it_names_every_fault_that_it_can_find_at_once(check):
    Path("file").touch()
    status, said = check("data.sources=[gone.csv]", "run.dir=file/run")
    assert status == 2
    assert re.search(r"FAIL +data .*gone\.csv", said) and re.search(r"FAIL +run folder .*Choose another", said), said


def test_a_folder_in_use_fails(check):
    Path("runs/run").mkdir(parents=True)
    program = "import fcntl; lock = open('runs/run/.lock', 'a'); fcntl.lockf(lock, fcntl.LOCK_EX); print(); input()"
    with subprocess.Popen([sys.executable, "-uc", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        status, said = check()
        job.communicate(b"\n")
    assert (status, "Another job is using" in said) == (2, True)


def test_too_little_space_for_the_checkpoints_fails(check, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=500_000))
    status, said = check("train.steps=1000")
    assert (status, "lower train.keep_checkpoints" in said) == (2, True), said


def test_a_gradient_that_is_not_finite_fails(check):
    status, said = check("train.lr=1e30", "train.clip=null", "train.optimizer=adamw", "train.steps=8")
    assert (status, "not finite" in said) == (2, True), said


def test_a_fast_path_that_fails_is_a_warning(check, monkeypatch):
    for module in ("learning.start", "check.rehearsal"):  # the kernel needs bfloat16 and a GPU
        monkeypatch.setattr(f"chronoforge.training.{module}.has_varlen", lambda *_: True)
    status, said = check("train.steps=2")
    assert status == 0 and re.search(r"warn +fast path +variable-length attention failed", said), said


@pytest.mark.parametrize(("answer", "line"), [(401, "ok .* is reachable"), (503, "warn .* is out of reach")])
def test_it_asks_whether_wandb_answers_and_sends_no_key(check, monkeypatch, answer, line):
    heard = []

    class Server(QuietHandler):
        def do_POST(self):
            heard.append(self.headers["Authorization"])
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(answer)

    with serving(Server) as url:
        monkeypatch.setenv("WANDB_BASE_URL", url)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        status, said = check("wandb.mode=auto", "train.steps=2")
    assert (status, heard) == (0, [None]) and re.search(line, said), said
