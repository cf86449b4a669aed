import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import sales

from chronoforge import InputError, ablate
from chronoforge.cli import main
from chronoforge.evaluation.bootstrap import interval, resampled_sums


def plain_mae(model, table, *options):
    errors = []
    for cutoff in table["timestamp"].unique()[[-10, -5]]:
        table[table["timestamp"] < cutoff].to_csv("past.csv", index=False)
        assert main(["forecast", str(model), "past.csv", "--horizon", "5", "--out", "f.parquet", *options]) == 0
        both = pd.read_parquet("f.parquet").merge(table)
        errors += list(abs(both["0.5"] - both["target"]))
    return np.mean(errors)


def test_the_command_reports_plain_errors_parts_that_add_up_and_options_that_work(toy_model, capsys):
    table = sales(60, "abcdefgh").assign(shop=lambda rows: rows["id"] < "e").rename(columns={"shop": "my shop"})
    table.to_csv("sales.csv", index=False)
    command = f"ablate {toy_model} sales.csv --horizon 5 --windows 2 --out out --group-by 'my shop' --precision fp32"
    assert main(shlex.split(command)) == 0
    best = shlex.split(capsys.readouterr().out.split("Best forecast options: ")[1].splitlines()[0])
    runs, parts = pd.read_csv("out/ablation.csv"), pd.read_csv("out/contributions.csv", index_col="part")
    mae = runs.set_index(["mode", "blocks"])["mae"]
    assert runs["blocks"].tolist() == ["all"] * 4 + ["0", "1", "0-1"]
    assert mae.nunique() == 6  # both blocks are all blocks
    assert mae["identity", "all"] == pytest.approx(plain_mae(toy_model, table, "--precision=fp32"), rel=1e-5)
    assert mae.min() == pytest.approx(plain_mae(toy_model, table, "--precision=fp32", *best), rel=1e-5)
    assert parts["gain"][:3].sum() == pytest.approx(parts["gain"]["total"], abs=1e-9)
    assert parts["gain"]["total"] == pytest.approx(100 - 100 * mae["learned", "all"] / mae["identity", "all"])
    assert (parts["low"] < parts["high"]).all()
    assert Path("out/ablation.png").stat().st_size > 10_000


def test_without_a_grouping_all_series_are_grouped_and_one_series_is_refused(toy):
    assert ablate(toy, sales(40, "abc"), 1, sweep=False, horizon=5).runs["mae"].nunique() == 4
    with pytest.raises(InputError, match="nothing to group"):
        ablate(toy, sales(40), 1, horizon=5)


def test_intervals_widen_when_errors_go_together_within_a_cutoff():
    rng = np.random.default_rng(0)
    apart, together = rng.normal(size=(1, 25, 400)), rng.normal(size=(1, 25, 1)).repeat(400, axis=2)
    narrow, wide = (np.diff(interval(resampled_sums(errors) / errors.size))[0, 1] for errors in (apart, together))
    assert wide == pytest.approx(2 * 1.96 * together.std() / 5, rel=0.15)
    assert narrow < wide / 5
