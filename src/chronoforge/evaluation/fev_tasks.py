"""fev tasks: we forecast, and fev scores."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import xxhash

from chronoforge.checkpoint.folder import CONFIG, WEIGHTS, Notes
from chronoforge.config.safe_yaml import read_yaml
from chronoforge.config.sources import LocalSpec
from chronoforge.data.corpus.benchmarks import data_sets_in
from chronoforge.errors import InputError, listing, notice, notices_once
from chronoforge.evaluation.fev_forecasts import predictions
from chronoforge.files import checksum, write_text
from chronoforge.forecast.forecaster import Forecaster
from chronoforge.forecast.options import split_options
from chronoforge.progress import Bar

KEY = "chronoforge_key"  # of the model, the options and the task that a row of results is for


class LoadedTask(NamedTuple):
    task: Any
    inputs: list[tuple[Any, Any]]  # the past and the known future of each window

    @classmethod
    def of(cls, task: Any) -> "LoadedTask":
        try:
            task.load_full_dataset(num_proc=1)
            return cls(task, [window.get_input_data() for window in task.iter_windows(num_proc=1)])
        except Exception as error:  # whatever the hub, datasets or fev make of it
            cause = f" ({error.__context__})" if error.__context__ else ""
            raise InputError(f"cannot load {task.dataset_path} for task {task.task_name}: {error}{cause}") from None

    def summary(self, forecaster: Forecaster, model: str, given: Mapping[str, Any] = {}) -> dict[str, Any]:
        """`given` are forecasting options. As in published scores, nothing is floored."""
        task = self.task
        fixed = {"horizon": task.horizon, "quantiles": [0.5, *task.quantile_levels], "allow_negative": True}
        spec, options = split_options({**given, **fixed}, Notes())
        options = options.but(season=options.season or task.seasonality)
        forecaster.check(options)
        began = time.perf_counter()
        found = [predictions(forecaster, task, *window, options, spec.group_by) for window in self.inputs]
        seconds, seen = time.perf_counter() - began, bool(_seen_in_training(forecaster.notes, task))
        try:
            return task.evaluation_summary(found, model, inference_time_s=seconds, trained_on_this_dataset=seen)
        except (ValueError, KeyError, AssertionError) as error:
            raise InputError(f"fev cannot score task {task.task_name}: {error}") from None

    def mention_leak(self, notes: Notes) -> None:
        if seen := _seen_in_training(notes, self.task):
            notice(f"{self.task.task_name} may not be zero-shot: the model was trained on {listing(seen)}.")


def load_tasks(task_file: Path) -> Iterator[LoadedTask]:
    return map(LoadedTask.of, _tasks(task_file))


@notices_once()
def evaluate(
    forecaster: Forecaster, model: str, task_file: Path, context: int | None, out: Path | None = None, **given: Any
) -> tuple[pd.DataFrame, list[str]]:
    """fev's own summary of each task, and why any task failed.

    `out` is written after each task, and the rows that it already holds for this model and these options are kept.
    """
    given = {name: value for name, value in sorted(given.items()) if value} | {"context": context}
    forecaster.check(split_options(given | {"horizon": 1}, Notes())[1].but(quantiles=(0.5,)))
    files = [checksum(forecaster.folder / name) for name in (CONFIG, WEIGHTS) if forecaster.folder]
    setting = [model, files, str(forecaster.network.execution.dtype), given]
    tasks = {_key(task, setting): task for task in _tasks(task_file)}
    rows = {key: row for key, row in _stored(out).items() if key in tasks}
    if rows:
        notice(f"{out} has {len(rows)} of the {len(tasks)} tasks for this model and these options, and they are kept.")
    failures = []
    for key, task in Bar([pair for pair in tasks.items() if pair[0] not in rows], unit="task"):
        try:
            loaded = LoadedTask.of(task)
            loaded.mention_leak(forecaster.notes)
            rows[key] = {KEY: key} | loaded.summary(forecaster, model, given)
        except InputError as error:
            failures.append(f"{task.task_name}: {error}")
            continue
        if out:
            write_text(out, pd.DataFrame([rows[key] for key in tasks if key in rows]).to_csv(index=False))
    return pd.DataFrame([rows[key] for key in tasks if key in rows]), failures


def score_table(summaries: pd.DataFrame) -> str:
    metrics = summaries.columns[summaries.columns.get_loc("fev_version") + 1 :]  # fev puts them last
    return summaries[["task_name", *metrics, "inference_time_s"]].to_string(index=False, float_format="%.4f")


def _tasks(task_file: Path) -> list[Any]:
    try:
        import datasets
        import fev
    except ImportError:
        raise InputError(f"Scoring on {task_file} needs fev. Install chronoforge's `fev` extra.") from None
    datasets.disable_progress_bars()
    try:
        return fev.Benchmark.from_list(
            [_located(task, task_file.parent) for task in read_yaml(task_file)["tasks"]]
        ).tasks
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AssertionError, AttributeError) as error:
        raise InputError(f"{task_file} is not a fev task file, with a list under `tasks`: {error}") from None


def _located(task: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A local file gives its task a name, and is looked for in the working directory and then in `folder`."""
    if task.get("dataset_config") or "://" in task["dataset_path"]:
        return task
    path = Path(task["dataset_path"]).expanduser()
    if not path.is_absolute() and not any(Path().glob(str(path))) and any(folder.glob(str(path))):
        path = folder / path
    name = path.parent.name if "*" in path.name else path.stem
    return task | {"dataset_path": str(path), "task_name": task.get("task_name") or name}


def _key(task: Any, setting: object) -> str:
    path = Path(task.dataset_path)
    files = [] if task.dataset_config else sorted(path.parent.glob(path.name))
    changed = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return "k" + xxhash.xxh3_64_hexdigest(repr([setting, task.to_dict(), changed]).encode())


def _stored(out: Path | None) -> dict[str, dict[str, Any]]:
    if not (out and out.is_file() and out.read_bytes().startswith(KEY.encode())):
        return {}
    rows = pd.read_csv(out, dtype={"task_name": str, "dataset_fingerprint": str})
    return {row[KEY]: row for row in rows.to_dict("records")}


def _seen_in_training(notes: Notes, task: Any) -> list[str]:
    """Recorded sources that have the name of this task's file, or a benchmark's copy of its data set."""
    tested = LocalSpec(path=task.dataset_path, name=task.dataset_config).label
    return [
        record.source
        for record in notes.sources
        if (record.benchmarks and data_sets_in(record.source) & data_sets_in(tested))
        or Path(record.source).name == Path(tested).name
    ]
