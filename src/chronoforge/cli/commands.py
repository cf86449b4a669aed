"""What each command calls."""

from pathlib import Path
from typing import Any

from chronoforge import api
from chronoforge.errors import InputError


def train(config: str, overrides: list[str]) -> None:
    from chronoforge.config.loading import parse_overrides

    api.train(config, parse_overrides(overrides))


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


def evaluate(model: str, precision: str, device: str, tasks: Path, context: int | None, out: Path | None) -> None:
    from chronoforge.evaluation import fev_tasks
    from chronoforge.files import write_text
    from chronoforge.forecast.forecaster import Forecaster

    summaries = fev_tasks.evaluate(Forecaster.load(model, precision, device), model, tasks, context)
    if out:
        write_text(out, summaries.to_csv(index=False))
    print(fev_tasks.score_table(summaries))


def submit(config: str, overrides: list[str], dry_run: bool, **job: Any) -> None:
    from chronoforge.training import slurm

    slurm.submit(config, overrides, slurm.Job(**job), dry_run)


def prepare(config: str, overrides: list[str]) -> None:
    from chronoforge.config.loading import load_config, parse_overrides
    from chronoforge.data.show import prepare_data

    prepare_data(load_config(config, parse_overrides(overrides)))


def show(config: str, overrides: list[str], plot: Path) -> None:
    from chronoforge.config.loading import load_config, parse_overrides
    from chronoforge.data.show import show_data

    show_data(load_config(config, parse_overrides(overrides)), plot)


def _protect_inputs(outputs: list[Path | None], options: dict[str, Any]) -> None:
    for given in filter(None, (options["data"], options.get("future"))):
        if Path(given).expanduser().resolve() in [output.resolve() for output in outputs if output]:
            raise InputError(f"--out would overwrite the input {given}. Choose another place.")
