"""What the commands that forecast a table call."""

from pathlib import Path
from typing import Any

from chronoforge.errors import InputError


def forecast(model: str, precision: str, device: str, out: Path | None, plot: Path | None, **options: Any) -> None:
    _protect_inputs([out], options)
    from chronoforge.forecast.forecaster import Forecaster
    from chronoforge.forecast.output import write_frame

    result = Forecaster.load(model, precision, device).forecast(**options)
    write_frame(result.frame(), out)
    if plot:
        result.plot(plot)


def backtest(
    model: str, compare: list[str], precision: str, device: str, out: Path, wandb: str | None, **options: Any
) -> None:
    _protect_inputs([out, out / "metrics.csv", out / "forecasts.parquet"], options)
    if (out / "run.json").exists() or out.is_file():
        raise InputError(f"--out {out} is a file, or a training run with a metrics.csv of its own. Choose another.")
    from chronoforge.evaluation import backtest, report
    from chronoforge.forecast.forecaster import Forecaster

    result = backtest.backtest(
        {name: Forecaster.load(name, precision, device) for name in (model, *compare)}, **options
    )
    report.write_results(result, out)
    print(result.overall().to_string(float_format="%.4g"), *result.caveats, f"Report: {out / 'report.html'}", sep="\n")
    if wandb:
        from chronoforge.training.tracking import log_tables

        tables = {"metrics": result.metrics, "forecasts": result.forecast_frame()}
        log_tables(wandb, out, result.options.model_dump(), tables)


def ablate(model: str, precision: str, device: str, out: Path, **options: Any) -> None:
    _protect_inputs([out, out / "ablation.csv", out / "contributions.csv"], options)
    if out.is_file():
        raise InputError(f"--out {out} is a file. Name a folder.")
    from chronoforge.evaluation import ablation, ablation_report
    from chronoforge.forecast.forecaster import Forecaster

    result = ablation.ablate(Forecaster.load(model, precision, device), **options)
    ablation_report.write_results(result, out)
    print(ablation_report.summary(result), f"Tables and plot: {out}", sep="\n")


def _protect_inputs(outputs: list[Path | None], options: dict[str, Any]) -> None:
    for given in filter(None, (options["data"], options.get("future"))):
        if Path(given).expanduser().resolve() in [output.resolve() for output in outputs if output]:
            raise InputError(f"--out would overwrite the input {given}. Choose another place.")
