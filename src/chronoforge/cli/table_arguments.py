"""The arguments of the commands that forecast a table."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from chronoforge.cli import table_commands
from chronoforge.cli.values import (
    PICTURE,
    TABLE_FILE,
    add_command,
    add_model,
    column_name,
    file_ending_in,
    levels,
    positive,
)


def add_table_commands(top: Any) -> None:
    forecast = add_command(top, "forecast", table_commands.forecast, "forecast every series of a table")
    _table(forecast)
    forecast.add_argument("--future", metavar="FILE", help="table with the future of the known columns")
    forecast.add_argument("--explain", action="store_true", help="split each mean into a baseline and effects")
    forecast.add_argument("--out", type=TABLE_FILE, metavar="FILE", help="CSV or Parquet (default: standard output)")
    forecast.add_argument("--plot", type=PICTURE, metavar="FILE", help="plot of the first 8 forecasts")

    backtest = add_command(
        top, "backtest", table_commands.backtest, "score models and baselines on a table's last windows"
    )
    _table(backtest)
    _windows(backtest)
    backtest.add_argument(
        "--compare",
        action="append",
        default=[],
        metavar="MODEL",
        help="a further model, or a file of your forecasts; repeats",
    )
    backtest.add_argument(
        "--finetune", nargs="*", metavar="key=value", help="also score MODEL fine-tuned before the first cutoff"
    )
    backtest.add_argument(
        "--segment-by",
        action="extend",
        type=column_name,
        default=[],
        metavar="COLUMN",
        help="also score by it; repeats",
    )
    backtest.add_argument(
        "--no-covariate-gains", dest="covariate_gains", action="store_false", help="skip the runs without each one"
    )
    backtest.add_argument("--wandb", metavar="PROJECT", help="also log the tables to this W&B project")

    ablate = add_command(top, "ablate", table_commands.ablate, "measure what group attention adds on a table")
    _table(ablate, every_option=False)
    _windows(ablate)
    ablate.add_argument("--no-sweep", dest="sweep", action="store_false", help="skip single blocks and prefixes")


def add_evaluate_command(top: Any) -> None:
    evaluate = add_command(top, "evaluate", table_commands.evaluate, "score a model on a fev task file")
    add_model(evaluate)
    evaluate.add_argument("tasks", type=Path, metavar="TASKS", help="YAML file in fev's format")
    evaluate.add_argument(
        "--out", type=file_ending_in(".csv"), metavar="FILE", help="CSV of fev's summaries; the same command goes on"
    )
    _adjusting(evaluate)
    _grouping(evaluate)


def _adjusting(parser: ArgumentParser) -> None:
    parser.add_argument("--calibrate", action="store_true", help="correct each quantile from recent errors")
    parser.add_argument(
        "--routing", action="append", metavar="MODE[:BLOCKS]", help="of group attention, as in uniform:0-3; repeats"
    )


def _windows(parser: ArgumentParser) -> None:
    parser.add_argument("--windows", type=positive, required=True, metavar="N", help="cutoffs, a horizon apart")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the results")


def _table(parser: ArgumentParser, every_option: bool = True) -> None:
    add_model(parser)
    parser.add_argument(
        "data", metavar="DATA", help="a long table: CSV, Parquet, a spreadsheet, a folder of them, or -"
    )
    parser.add_argument("--horizon", type=positive, required=True, metavar="H", help="steps to forecast")
    if every_option:
        parser.add_argument("--quantiles", type=levels, metavar="LEVELS", help="default: 0.1,0.5,0.9")
        parser.add_argument("--total", action="store_true", help="forecast the sum over the horizon")
        parser.add_argument(
            "--sum-by", action="extend", type=column_name, metavar="COLUMN", help="forecast sums over series; repeats"
        )
        _adjusting(parser)
    parser.add_argument("--season", type=positive, metavar="STEPS", help="steps in a season (default: by frequency)")
    parser.add_argument(
        "--allow-negative", action="store_true", help="let what never was negative be forecast below zero"
    )

    columns = parser.add_argument_group("columns", "Each repeats. A fine-tuned model supplies its own defaults.")
    columns.add_argument(
        "--time", action="append", metavar="COLUMN", help="default: timestamp; a second is the time of day"
    )
    for option, meaning in {
        "--id": "tells series apart (default: id; without it the table is one series)",
        "--target": "what to forecast (default: target)",
        "--known": "covariate whose future is known; '' for none",
        "--past": "covariate known only up to the forecast; '' for none",
        "--categorical": "covariate whose numbers are labels",
    }.items():
        columns.add_argument(option, action="extend", type=column_name, metavar="COLUMN", help=meaning)

    columns.add_argument("--holidays", metavar="COUNTRY", help="add public holidays as known: US, DE-BY; '' for none")

    _grouping(parser)
    _reading(parser)


def _grouping(parser: ArgumentParser) -> None:
    grouping = parser.add_argument_group("grouping", "Without these, a series is grouped with its own columns only.")
    grouping.add_argument(
        "--group-by",
        action="extend",
        type=column_name,
        metavar="COLUMN",
        help="group series that share its value; repeats",
    )
    grouping.add_argument("--together", action="store_true", default=None, help="group all series")
    grouping.add_argument("--similar", type=int, metavar="K", help="add the K most alike series, within --group-by")
    grouping.add_argument("--examples", type=int, metavar="K", help="add K earlier windows of the same series")
    grouping.add_argument("--aligned", action="store_true", default=None, help="examples start at the same phase")
    grouping.add_argument("--group-rows", type=positive, metavar="N", help="split larger groups (default: 128)")


def _reading(parser: ArgumentParser) -> None:
    reading = parser.add_argument_group("reading")
    reading.add_argument("--freq", help="the data's frequency, such as 15min, h, D, B, W or MS (default: inferred)")
    reading.add_argument("--absent", choices=["missing", "zero"], help="what an absent row means")
    reading.add_argument("--repeats", choices=["once", "sum"], help="what several rows for one series and time mean")
    reading.add_argument("--as-of", metavar="TIME", help="use nothing later, and start every forecast after it")
    reading.add_argument("--resample", metavar="FREQ", help="aggregate to this frequency first")
    reading.add_argument("--aggregate", choices=["sum", "mean"], help="how --resample combines a target")
    reading.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, where dates are ambiguous")
    reading.add_argument(
        "--decimal", choices=[".", ","], metavar="SIGN", help="'.' or ',', where numbers are ambiguous"
    )
