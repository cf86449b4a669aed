"""The shared cases of opening hours, order lines and item lifecycles, by command and with the published weights."""

import io
import shlex

import pandas as pd
import pytest
from helpers import SHARED, needs_shared

from chronoforge import Forecaster
from chronoforge.cli import main

pytestmark = [needs_shared, pytest.mark.xdist_group("published")]
PLAN = "--future future.csv --known"


@pytest.fixture
def run(published_forecaster, monkeypatch, capfd, caplog):
    monkeypatch.setattr(Forecaster, "load", lambda *_: published_forecaster)

    def run(case, options="", file="data.csv"):
        monkeypatch.chdir(SHARED / "cases" / case)
        status = main(["forecast", "amazon/chronos-2", file, "--horizon", "14", *shlex.split(options)])
        out, err = capfd.readouterr()
        return (status, err) if status else pd.read_csv(io.StringIO(out), parse_dates=["timestamp"])

    return run


@pytest.mark.parametrize(
    ("case", "options", "clean_options"),
    [
        ("order_lines", "--resample D --aggregate sum --repeats sum", ""),
        ("last_sale_long_ago", "--absent zero", ""),
        ("sparse_with_price", f"--absent zero {PLAN} price", f"{PLAN} price"),
        ("label_spelling", f"{PLAN} sky", f"{PLAN} sky"),
    ],
)
def test_an_export_gives_the_forecast_of_its_clean_twin(run, case, options, clean_options):
    pd.testing.assert_frame_equal(run(case, options), run(case, clean_options, "clean.csv"))


def test_calendars_go_on(run):
    assert run("opening_hours")["timestamp"].dt.hour.tolist() == [*range(7, 18), 7, 8, 9]
    assert run("closed_sundays", "--resample W --aggregate sum")["mean"].between(5700, 6300).all()
    assert run("twice_monthly")["timestamp"].dt.day.tolist() == [1, 15] * 7
    assert run("date_and_clock", "--time timestamp --time clock")["timestamp"][0] == pd.Timestamp("2024-01-11")


def test_items_come_and_go(run, caplog):
    for case, named in {"discontinued": "'old'", "only_in_plan": "'launch'"}.items():
        assert set(run(case, f"{PLAN} promo")["id"]) == {"a"}
        assert named in caplog.text
    assert run("one_plan_for_all", f"{PLAN} promo").dropna()["id"].value_counts().to_dict() == {"a": 14, "b": 14}
    assert run("one_return", "--quantiles 0.01,0.5")["0.01"].min() >= -1
    status, message = run("order_lines_unsaid", "--resample W --aggregate sum")
    assert (status, "--repeats" in message) == (2, True)
