"""A table that is worked on in small pieces, in temporary files, gives what it gives in one."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import sales, write_config
from hypothesis import given, settings
from hypothesis import strategies as st

from chronoforge import InputError, load_config
from chronoforge.cli import main
from chronoforge.config.tables import TableSpec
from chronoforge.data import pieces
from chronoforge.data.corpus.preparing import prepare_sources
from chronoforge.data.tables.reading import read_table
from chronoforge.forecast.output import Forecast


def shop(seed=0, stores=3, items=4, days=100):
    """Shuffled order lines with no zeros: one store shuts on Sundays, and each store has its own weather."""
    rng, times = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=days)
    table = pd.MultiIndex.from_product([range(stores), list("abcdefgh"[:items]), times], names=["store", "item", "day"])
    table = table.to_frame(index=False)
    table["target"] = rng.poisson(1.5, len(table))
    table["weather"] = rng.normal(size=(stores, 1, days)).repeat(items, 1).ravel().round(1)
    table["price"] = rng.uniform(1, 2, len(table)).round(2)
    table["event"] = rng.choice(["", "fair", "sale"], len(table))
    closed = (table["store"] == 0) & (table["day"].dt.day_of_week == 6)
    return table[(table["target"] > 0) & ~closed].sample(frac=1, random_state=seed)


COLUMNS = "--id store --id item --time day --absent zero"
COVARIATES = "--known weather --known event --past price --as-of 2024-03-25"


@pytest.fixture
def in_pieces(monkeypatch):
    def both(run):
        whole = run()
        monkeypatch.setattr(pieces, "PIECE", 256)
        return whole, run()

    return both


@pytest.mark.parametrize(
    "options",
    [
        f"{COVARIATES} --explain --holidays US",
        "--group-by store --calibrate --total",
        "--similar 2 --resample W --aggregate sum",
        "--sum-by store",
    ],
)
def test_forecasts_and_notices_do_not_depend_on_the_pieces(toy_model, in_pieces, capsys, caplog, options):
    shop().to_csv("shop.csv", index=False)

    def run():
        caplog.clear()
        assert main(f"forecast {toy_model} shop.csv --horizon 3 {COLUMNS} {options}".split()) == 0
        return capsys.readouterr().out, caplog.messages

    whole, pieced = in_pieces(run)
    assert whole == pieced and whole[0].count("\n") > 9


def test_a_backtest_does_not_depend_on_the_pieces(toy_model, in_pieces):
    shop(days=70).to_parquet("shop.parquet")

    def run():
        options = f"--horizon 3 --windows 2 --out out {COLUMNS} --known weather --segment-by event"
        assert main(f"backtest {toy_model} shop.parquet {options}".split()) == 0
        return Path("out/metrics.csv").read_text(), pd.read_parquet("out/forecasts.parquet").to_csv()

    whole, pieced = in_pieces(run)
    assert whole == pieced


def test_prepared_data_does_not_depend_on_the_pieces_of_a_folder(in_pieces, tmp_path):
    shop().to_parquet("shop", partition_cols=["store"])
    source = {"path": "shop", "id": ["store", "item"], "time": "day", "absent": "zero", "known": ["weather"]}

    def run():
        config = write_config(data={"sources": [source], "cache": tempfile.mkdtemp(dir=tmp_path)})
        return prepare_sources(load_config(config))[0].description

    whole, pieced = in_pieces(run)
    assert whole == pieced and whole["series"] == 12


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(16, 600), st.sampled_from(["zero", "missing"]), st.sampled_from([None, "CET"]))
def test_any_size_of_piece_lays_out_the_same_table(seed, size, absent, zone):
    table = shop(seed, stores=2, items=2, days=40)
    table = pd.concat([table, table[:2]]).assign(day=lambda table: table["day"].dt.tz_localize(zone))
    spec = TableSpec(id=["store", "item"], time="day", known=["weather", "event"], past=["price"], absent=absent)
    whole = read_table(table, spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "PIECE", size)
        pieced = read_table(table, spec)
    np.testing.assert_array_equal(whole.panel.values, pieced.panel.values)
    assert whole.timeline.grids == pieced.timeline.grids and whole.categories == pieced.categories


def test_times_are_spelled_alike_in_every_piece(toy_model, in_pieces, capsys):
    pd.concat([sales(20, "abcdefgh"), sales(20, "z", freq="h")]).to_csv("mixed.csv", index=False)
    whole, pieced = in_pieces(
        lambda: (main(f"forecast {toy_model} mixed.csv --horizon 9".split()), capsys.readouterr())
    )
    assert whole == pieced and "a,2024-01-21 00:00:00," in whole[1].out


def test_a_forecast_holds_only_the_latest_steps_of_a_vast_span(toy):
    steps = np.concatenate([np.arange(60), 90_000_000 + np.arange(60)])
    table = pd.DataFrame({"timestamp": steps, "target": np.sin(steps) + 2})
    forecast = toy.forecast(table, horizon=2)
    assert len(forecast.table.panel.values) == 2**20
    pd.testing.assert_frame_equal(forecast.frame(), toy.predict(table[60:], horizon=2), rtol=1e-5)


def test_an_interrupted_forecast_leaves_the_earlier_output_and_nothing_else(toy_model, monkeypatch):
    sales(30, "abcdefgh").to_csv("sales.csv", index=False)
    Path("out.csv").write_text("earlier")
    frame_of = Forecast.frame_of

    def interrupted(self, part):
        if part.start:
            raise KeyboardInterrupt
        return frame_of(self, part)

    monkeypatch.setattr(pieces, "PIECE", 64)
    monkeypatch.setattr(Forecast, "frame_of", interrupted)
    assert main(f"forecast {toy_model} sales.csv --horizon 3 --out out.csv".split()) == 130
    assert sorted(os.listdir()) == ["out.csv", "sales.csv"] and Path("out.csv").read_text() == "earlier"


def test_no_room_for_temporary_files_is_a_clear_error(toy, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 16)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "wb", buffering=0))  # noqa: PTH123, SIM115
    with pytest.raises(InputError, match="Set TMPDIR"):
        toy.predict(sales(), horizon=3)
