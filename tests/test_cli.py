import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, sales, write_config

from chronoforge.cli import main


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "chronoforge", "--help"], capture_output=True, text=True
    )
    assert "forecast" in result.stdout
    assert not {line.split()[-1] for line in result.stderr.splitlines()} & {"torch", "numpy", "pandas", "pydantic"}


def test_forecast_writes_the_same_table_everywhere(toy, toy_model, capfd):
    table = sales(ids=["007", 'a,"b"', "empty"])
    table.loc[table["id"] == "empty", "target"] = None
    table.to_csv("sales.csv", index=False)
    command = ["forecast", str(toy_model), "sales.csv", "--horizon", "3", "--precision", "fp32"]
    for extra in ([], ["--out", "out/f.csv", "--plot", "f.png"], ["--out", "f.parquet"]):
        assert main(command + extra) == 0
    printed, expected = capfd.readouterr().out, toy.predict("sales.csv", 3)
    assert printed == Path("out/f.csv").read_text()
    pd.testing.assert_frame_equal(pd.read_parquet("f.parquet"), expected)
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(printed), parse_dates=["timestamp"]), expected, check_dtype=False
    )
    assert Path("f.png").read_bytes().startswith(b"\x89PNG")


def test_an_id_is_never_written_as_a_formula(toy_model):
    sales(ids=["-5", "=1+1", "@x"]).to_csv("sales.csv", index=False)
    assert main(["forecast", str(toy_model), "sales.csv", "--horizon", "1", "--out", "f.csv"]) == 0
    assert pd.read_csv("f.csv")["id"].tolist() == ["-5", "'=1+1", "'@x"]


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("train nothing.yaml", "nothing.yaml"),
        ("train run.yaml train.stpes=5", "train.stpes"),
        ("train run.yaml data.sources=[gone.csv]", "gone.csv"),
        ("train run.yaml data.sources=[sales.csv] data.sources.0={path:\tsales.csv,known:\tpromo}", "promo"),
        ("train run.yaml data.sources.0.synthetic=waves", "waves"),
        ("train run.yaml train.nodes=2", "chronoforge submit"),
        ("train finetune", "data.sources"),
        ("forecast MODEL gone.csv --horizon 3", "gone.csv"),
        ("forecast MODEL sales.csv --horizon 3 --target units", "units"),
        ("forecast MODEL sales.csv --horizon 3 --device cuda:99", "cuda:99"),
        ("forecast MODEL sales.csv --horizon 3 --out sales.csv", "overwrite"),
        ("forecast MODEL sales.csv --horizon 3 --out sales.csv/f.csv", "sales.csv"),
        ("evaluate MODEL run.yaml", "not a fev task file"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(toy_model, capsys, command, named):
    write_config()
    sales().to_csv("sales.csv", index=False)
    assert main(command.replace("MODEL", str(toy_model)).split(" ")) == 2
    assert named in capsys.readouterr().err
    assert not Path("runs").exists()


def test_the_version_is_the_projects(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert f'version = "{capsys.readouterr().out.split()[1]}"' in (ROOT / "pyproject.toml").read_text()
