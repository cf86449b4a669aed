"""What the commands that forecast a table call."""

from pathlib import Path
from typing import Any

from chronoforge.cli.outputs import protect_folder, protect_inputs
from chronoforge.errors import InputError

_BACKTEST_FILES = {
    "metrics.csv": b"model,segment,metric,value\n",
    "covariates.csv": b"model,covariate,saved,low,high\n",
    "forecasts.parquet": b'"name": "target_name"',
    "report.html": b"<title>Backtest</title>",
}
_ABLATION_FILES = {
    "ablation.csv": b"mode,blocks,mae,",
    "contributions.csv": b"part,gain,low,high\n",
    "ablation.png": b"Matplotlib",
}


def forecast(model: str, precision: str, device: str, out: Path | None, plot: Path | None, **options: Any) -> None:
    protect_inputs([out], [options["data"], options["future"]])
    from chronoforge.forecast.forecaster import Forecaster

    result = Forecaster.load(model, precision, device).forecast(**options)
    result.write(out)
    if plot:
        result.plot(plot)


def backtest(
    model: str,
    compare: list[str],
    precision: str,
    device: str,
    out: Path,
    wandb: str | None,
    finetune: list[str] | None,
    **options: Any,
) -> None:
    tables = [name for name in compare if Path(name).expanduser().is_file()]
    protect_inputs([out, *(out / name for name in _BACKTEST_FILES)], [options["data"], *tables])
    protect_folder(out, _BACKTEST_FILES)
    from chronoforge import backtesting
    from chronoforge.config.loading import parse_overrides
    from chronoforge.evaluation import report
    from chronoforge.forecast.forecaster import Forecaster

    overrides = False if finetune is None else parse_overrides(finetune)
    models = {name: name if name in tables else Forecaster.load(name, precision, device) for name in (model, *compare)}
    result = backtesting.backtest(models, finetune=overrides, **options)
    report.write_results(result, out)
    print(report.summary(result), f"Report: {out / 'report.html'}", sep="\n")
    if wandb:
        from chronoforge.training.tracking import log_tables

        logged = {"metrics": result.metrics, "forecasts": result.forecast_frame()}
        log_tables(wandb, out, result.spec.model_dump() | result.options.model_dump(), logged)


def evaluate(model: str, precision: str, device: str, tasks: Path, out: Path | None, **options: Any) -> None:
    from chronoforge.evaluation import fev_tasks
    from chronoforge.forecast.forecaster import Forecaster

    summaries, failures = fev_tasks.evaluate(
        Forecaster.load(model, precision, device), model, tasks, out=out, **options
    )
    if len(summaries):
        print(fev_tasks.score_table(summaries))
    if failures:
        again = (
            f" The others are in {out}, and the same command tries only these again." if out and len(summaries) else ""
        )
        raise InputError("\n  ".join([f"{len(failures)} task(s) of {tasks} failed.{again}", *failures]))


def ablate(model: str, precision: str, device: str, out: Path, **options: Any) -> None:
    protect_inputs([out, *(out / name for name in _ABLATION_FILES)], [options["data"]])
    protect_folder(out, _ABLATION_FILES)
    from chronoforge.evaluation import ablation, ablation_report
    from chronoforge.forecast.forecaster import Forecaster

    result = ablation.ablate(Forecaster.load(model, precision, device), **options)
    ablation_report.write_results(result, out)
    print(ablation_report.summary(result), f"Tables and plot: {out}", sep="\n")
