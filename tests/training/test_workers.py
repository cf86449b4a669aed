"""Loader workers: they change nothing, their faults reach the user, and they end with their rank."""

import multiprocessing
import os
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from helpers import COMMAND, ROOT, model_bytes, sales, wait_for, write_config
from probes import DamageData, FailsInWorkers, named

from chronoforge import Chronos2Module, RunError, train
from chronoforge.cli import main
from chronoforge.training.learning.workers import loaded


@contextmanager
def endless_job(**sections):
    """Its pipe is shared by its workers, so `communicate` returns only when they are all gone."""
    command = [*COMMAND, "train", write_config(**sections), "train.steps=1000000", "train.workers=2"]
    paths = os.pathsep.join([str(ROOT / "tests"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    environment = os.environ | {"PYTHONPATH": paths}
    job = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True, env=environment)
    try:
        yield job
    finally:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)


def has_saved():
    return any(Path("runs/run").glob("checkpoints/step-*"))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_change_nothing_however_python_starts_processes(method):
    sales(300, "abc").to_parquet("sales.parquet")
    write_config(data={"sources": ["sales.parquet", {"synthetic": "mixed"}]}, train={"steps": 6})
    usual = multiprocessing.get_start_method()
    multiprocessing.set_start_method(method, force=True)
    try:
        run = train("run.yaml", {"train.workers": 2 if method == "fork" else 1})
    finally:
        multiprocessing.set_start_method(usual, force=True)
    assert not multiprocessing.active_children()
    assert model_bytes(run) == model_bytes(train("run.yaml", {"run.dir": "plain"}))


def test_damage_that_a_worker_finds_is_told_plainly(capsys):
    sales(300, "abc").to_parquet("sales.parquet")
    settings = {"workers": 1, "callbacks": [named(DamageData, pattern="cache/*/values.bin")]}
    assert main(["train", write_config(data={"sources": ["sales.parquet"], "cache": "cache"}, train=settings)]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("error: The prepared data in cache")
    assert not multiprocessing.active_children()


def test_a_killed_worker_is_told_plainly(monkeypatch):
    step = Chronos2Module.training_step

    def killing(self, micro, index):
        if index == 7:
            multiprocessing.active_children()[0].kill()
        return step(self, micro, index)

    monkeypatch.setattr(Chronos2Module, "training_step", killing)
    with pytest.raises(RunError, match=r"DataLoader worker .* lower train\.workers"):
        train(write_config(train={"workers": 2, "steps": 1000}))
    assert has_saved() and not multiprocessing.active_children()


def reset_connection(worker):
    threading.Timer(0.2, os.kill, (worker, signal.SIGKILL)).start()
    raise ConnectionResetError


class LostOnArrival:
    def __reduce__(self):
        return reset_connection, (os.getpid(),)


def test_a_worker_whose_socket_closes_before_its_death_shows_is_told_plainly():
    with pytest.raises(RunError, match=r"DataLoader worker .* lower train\.workers"):
        list(loaded([LostOnArrival()], [0], workers=1, pinned=False))
    assert not multiprocessing.active_children()


class Unreachable:
    def __getitem__(self, key):
        raise ConnectionResetError("the database hung up")


def test_a_sources_own_lost_connection_is_no_death():
    with pytest.raises(ConnectionResetError, match="the database hung up"):
        list(loaded(Unreachable(), [0], workers=1, pinned=False))


def test_an_error_in_a_worker_ends_the_job_though_another_is_stuck():
    with endless_job(data={"sources": [named(FailsInWorkers)]}) as job:
        assert "ZeroDivisionError: in a worker" in job.communicate(timeout=120)[1]
    assert job.returncode == 1


def test_workers_die_with_a_killed_rank():
    with endless_job() as job:
        wait_for(has_saved)
        assert len(psutil.Process(job.pid).children()) >= 2
        job.kill()
        job.communicate(timeout=60)


def test_ctrl_c_again_and_again_stops_cleanly():
    with endless_job() as job:
        wait_for(has_saved)
        wait_for(lambda: os.killpg(job.pid, signal.SIGINT) or job.poll() is not None)
        errors = job.communicate(timeout=60)[1]
    assert (job.returncode, "Stopped by SIGINT and saved" in errors, "Traceback" in errors) == (130, True, False), (
        errors
    )
