"""The commands' arguments."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from chronoforge.cli import commands


def parse(argv: Sequence[str]) -> dict[str, Any]:
    parser = _parser()
    known, rest = parser.parse_known_args(argv)
    # argparse stops collecting overrides at the first option; they may stand on either side of one.
    if rest and ("overrides" not in known or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        known.overrides += rest
    return vars(known)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="chronoforge", description="Pretrain, fine-tune and evaluate Chronos-2 models.")
    top = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(under: Any, name: str, run: Callable[..., None], summary: str) -> ArgumentParser:
        added: ArgumentParser = under.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(run=run)
        return added

    _config(command(top, "train", commands.train, "pretrain or fine-tune; the same command resumes"))

    forecast = command(top, "forecast", commands.forecast, "forecast every series of a table")
    _table(forecast)
    forecast.add_argument("--future", metavar="FILE", help="table with the future of the known columns")
    forecast.add_argument("--out", type=_TABLE_FILE, metavar="FILE", help="CSV or Parquet (default: standard output)")
    forecast.add_argument("--plot", type=_PICTURE, metavar="FILE", help="plot of the first 8 forecasts")

    backtest = command(top, "backtest", commands.backtest, "score models and baselines on a table's last windows")
    _table(backtest)
    _windows(backtest)
    backtest.add_argument("--compare", action="append", default=[], metavar="MODEL", help="a further model; repeats")
    backtest.add_argument("--wandb", metavar="PROJECT", help="also log the tables to this W&B project")

    ablate = command(top, "ablate", commands.ablate, "measure what group attention adds on a table")
    _table(ablate, every_option=False)
    _windows(ablate)
    ablate.add_argument("--no-sweep", dest="sweep", action="store_false", help="skip single blocks and prefixes")

    evaluate = command(top, "evaluate", commands.evaluate, "score a model on a fev task file")
    _model(evaluate)
    evaluate.add_argument("tasks", type=Path, metavar="TASKS", help="YAML file in fev's format")
    evaluate.add_argument(
        "--out", type=_file(".csv"), metavar="FILE", help="CSV of fev's summaries, for its leaderboard"
    )

    _submit(command(top, "submit", commands.submit, "queue a run on Slurm"))

    data = top.add_parser("data", help="prepare or show a config's data").add_subparsers(
        required=True, metavar="ACTION"
    )
    _config(command(data, "prepare", commands.prepare, "fetch and index every source, once"))
    show = command(data, "show", commands.show, "print the realised mix and plot sample groups")
    _config(show)
    show.add_argument("--plot", type=_PICTURE, default="samples.png", metavar="FILE", help="default: samples.png")
    return parser


def _config(parser: ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a YAML file, or a built-in one such as quickstart")
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help="such as train.steps=200")


def _model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a Chronos-2 folder, a run folder or a hub id")
    group = parser.add_argument_group("model")
    group.add_argument("--context", type=_positive, metavar="STEPS", help="longest history (default: the model's)")
    group.add_argument("--precision", choices=["auto", "bf16", "fp32"], default="auto")
    group.add_argument("--device", default="auto", help="auto, cpu or cuda:N")


def _windows(parser: ArgumentParser) -> None:
    parser.add_argument("--windows", type=_positive, required=True, metavar="N", help="cutoffs, a horizon apart")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the results")


def _table(parser: ArgumentParser, every_option: bool = True) -> None:
    _model(parser)
    parser.add_argument("data", metavar="DATA", help="a long table, CSV or Parquet")
    parser.add_argument("--horizon", type=_positive, required=True, metavar="H", help="steps to forecast")
    if every_option:
        parser.add_argument("--quantiles", type=_levels, metavar="LEVELS", help="default: 0.1,0.5,0.9")
        parser.add_argument("--total", action="store_true", help="forecast the sum over the horizon")
        parser.add_argument("--calibrate", action="store_true", help="correct each quantile from recent errors")
        parser.add_argument(
            "--routing", action="append", metavar="MODE[:BLOCKS]", help="of group attention, as in uniform:0-3; repeats"
        )
    parser.add_argument("--season", type=_positive, metavar="STEPS", help="steps in a season (default: by frequency)")
    parser.add_argument("--allow-negative", action="store_true", help="do not floor sales at zero")

    columns = parser.add_argument_group(
        "columns", "All but --time repeat. A fine-tuned model supplies its own defaults."
    )
    columns.add_argument("--time", metavar="COLUMN", help="default: timestamp")
    for option, meaning in {
        "--id": "tells series apart (default: id; without it the table is one series)",
        "--target": "what to forecast (default: target)",
        "--known": "covariate whose future is known; '' for none",
        "--past": "covariate known only up to the forecast; '' for none",
        "--categorical": "covariate whose numbers are labels",
    }.items():
        columns.add_argument(option, action="extend", type=_name, metavar="COLUMN", help=meaning)

    grouping = parser.add_argument_group("grouping", "Without these, a series is grouped with its own columns only.")
    grouping.add_argument(
        "--group-by", action="extend", type=_name, metavar="COLUMN", help="group series that share its value; repeats"
    )
    grouping.add_argument("--together", action="store_true", default=None, help="group all series")
    grouping.add_argument("--similar", type=int, metavar="K", help="add the K most alike series, within --group-by")
    grouping.add_argument("--examples", type=int, metavar="K", help="add K earlier windows of the same series")
    grouping.add_argument("--aligned", action="store_true", default=None, help="examples start at the same phase")
    grouping.add_argument("--group-rows", type=_positive, metavar="N", help="split larger groups (default: 128)")

    reading = parser.add_argument_group("reading")
    reading.add_argument("--freq", help="the data's frequency, such as 15min, h, D, B, W or MS (default: inferred)")
    reading.add_argument("--absent", choices=["missing", "zero"], help="what an absent row means")
    reading.add_argument("--resample", metavar="FREQ", help="aggregate to this frequency first")
    reading.add_argument("--aggregate", choices=["sum", "mean"], help="how --resample combines a target")
    reading.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, where dates are ambiguous")
    reading.add_argument(
        "--decimal", choices=[".", ","], metavar="SIGN", help="'.' or ',', where numbers are ambiguous"
    )


def _submit(parser: ArgumentParser) -> None:
    _config(parser)
    parser.add_argument("--nodes", type=_positive, required=True, metavar="N")
    parser.add_argument("--gpus-per-node", type=int, default=0, metavar="N", help="one rank for each (default: 0)")
    parser.add_argument("--cpus-per-task", type=_positive, metavar="N", help="default: 8 with GPUs, else 1")
    for option in ("--partition", "--account", "--time"):
        parser.add_argument(option, help="as for sbatch")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--sbatch", dest="flags", metavar="FLAG", help="such as --sbatch=--qos=high", **repeated)
    parser.add_argument(
        "--setup", metavar="LINE", help="shell line to run first, such as 'module load cuda'", **repeated
    )
    parser.add_argument("--image", help="run in this container image")
    parser.add_argument("--runtime", choices=["apptainer", "pyxis"], default="apptainer", help="what runs --image")
    parser.add_argument("--dry-run", action="store_true", help="print the batch script and queue nothing")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _name(text: str) -> list[str]:
    return [text] if text else []


def _levels(text: str) -> list[float]:
    try:
        return [float(level) for level in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a list of levels like 0.1,0.5,0.9") from None


def _file(*suffixes: str) -> Callable[[str], Path]:
    def checked(text: str) -> Path:
        path = Path(text).expanduser()
        if path.suffix.lower() not in suffixes or path.is_dir():
            raise ArgumentTypeError(f"{text!r} must be a file ending in {' or '.join(suffixes)}")
        return path

    return checked


_TABLE_FILE, _PICTURE = _file(".csv", ".parquet", ".pq"), _file(".png", ".svg", ".pdf", ".jpg")
