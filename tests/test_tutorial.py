import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, blocks, commands

from chronoforge.cli import main
from chronoforge.evaluation import boosting


def test_the_tutorial_runs_from_csv_to_plot(toy_model, capsys, monkeypatch):
    """As written, but from a toy model and for fewer steps."""
    monkeypatch.setattr(boosting, "TRAINING_ROWS", 3000)
    monkeypatch.setattr(boosting, "ROUNDS", 10)
    page = ROOT / "docs/tutorial.md"
    Path("shop.yaml").write_text(blocks(page, "yaml")[0].replace("amazon/chronos-2", str(toy_model)))
    for program, *words in commands(page):
        if program == "python":
            subprocess.run([sys.executable, ROOT / words[0]], check=True)
        else:
            words = [word.replace("amazon/chronos-2", str(toy_model)) for word in words]
            assert main(words + ["train.steps=10"] * (words[0] in ("train", "backtest"))) == 0
    assert all(word in Path("backtest/report.html").read_text() for word in ("fine-tuned", "promo: 1"))
    assert "before" in capsys.readouterr().out
    written, names = pd.read_csv("forecast.csv"), {}
    assert (len(written), written["date"].min()) == (12 * 28, "2025-12-31")
    assert Path("forecast.png").stat().st_size > 50_000
    assert pd.read_csv("totals.csv")["mean"].sum() == pytest.approx(written["mean"].sum())
    exec(blocks(page, "python")[0], names)
    pd.testing.assert_series_equal(names["forecast"]["effect_promo"], written["effect_promo"])
