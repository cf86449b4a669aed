"""What the commands write, and what they leave alone."""

import os
import warnings
from pathlib import Path

import pytest
from helpers import sales, write_config
from matplotlib import font_manager

from chronoforge import train
from chronoforge.cli import main

WINDOWS = ["--horizon", "3", "--windows", "1", "--out", "out"]


@pytest.mark.parametrize("out", ["lake/part0.parquet", "lake/new.parquet", "link/part0.parquet", "same.parquet"])
def test_a_forecast_is_not_written_into_its_input(toy_model, capsys, out):
    Path("lake").mkdir()
    sales().to_parquet("lake/part0.parquet")
    Path("link").symlink_to("lake")
    os.link("lake/part0.parquet", "same.parquet")
    before = Path("lake/part0.parquet").read_bytes()
    assert main(["forecast", str(toy_model), "lake", "--horizon", "3", "--out", out]) == 2
    assert "the input lake" in capsys.readouterr().err
    assert [path.read_bytes() for path in Path("lake").iterdir()] == [before]


@pytest.mark.parametrize("command", ["backtest", "ablate"])
def test_results_replace_their_own_earlier_files_and_no_others(toy_model, capsys, command):
    sales(30, "ab").to_csv("sales.csv", index=False)
    words = [command, str(toy_model), "sales.csv", *WINDOWS]
    assert [main(words), main(words)] == [0, 0]
    for file in list(Path("out").iterdir()):
        file.write_text("step,loss\n1,2\n")
        assert main(words) == 2
        assert f"holds a {file.name}" in capsys.readouterr().err
        assert file.read_text() == "step,loss\n1,2\n"
        file.unlink()


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode(toy_model, mode):
    sales().to_csv("sales.csv", index=False)
    for name in ("f.csv", "f.png"):
        Path(name).touch()
        Path(name).chmod(mode)
    assert main(["forecast", str(toy_model), "sales.csv", "--horizon", "3", "--out", "f.csv", "--plot", "f.png"]) == 0
    assert {(path.stat().st_mode & 0o777, path.stat().st_size > 0) for path in Path().glob("f.*")} == {(mode, True)}


@pytest.mark.parametrize("installed", [True, False])
def test_letters_that_the_default_font_lacks_come_from_another_or_get_one_notice(toy, monkeypatch, caplog, installed):
    # matplotlib ships this font, whose Japanese letter stands in for a whole script.
    fonts = [str(font_manager.findfont("STIXGeneral"))] * installed
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: fonts)
    with warnings.catch_warnings(action="error"):
        toy.forecast(sales(ids=["の1", "の2"]), horizon=3).plot(Path("plot.svg"))
    assert ("STIXGeneral" in Path("plot.svg").read_text(), caplog.text.count("no installed font")) == (
        installed,
        not installed,
    )


def test_progress_bars_stay_out_of_a_redirected_log(toy, monkeypatch, capsys):
    from tqdm import tqdm

    start = tqdm.__init__
    monkeypatch.setattr(tqdm, "__init__", lambda *args, **options: start(*args, **options | {"delay": 0}))
    toy.predict(sales(), 3)
    assert capsys.readouterr().err == ""
    train(write_config(train={"steps": 2}))
    log = capsys.readouterr().err
    assert "step 2 of 2, loss" in log and "\r" not in log
