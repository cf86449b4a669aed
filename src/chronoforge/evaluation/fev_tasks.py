"""`chronoforge evaluate`: we forecast, and fev scores."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from tqdm import tqdm

from chronoforge.checkpoint.folder import Notes
from chronoforge.config.safe_yaml import read_yaml
from chronoforge.config.sources import LocalSpec
from chronoforge.config.tables import TableSpec
from chronoforge.data.corpus.benchmarks import benchmarks_of
from chronoforge.data.corpus.layouts import corpus_panel
from chronoforge.data.grouping import alone
from chronoforge.errors import InputError, listing, notice
from chronoforge.forecast.engine import forecast_chunks
from chronoforge.forecast.forecaster import Forecaster
from chronoforge.forecast.options import Options
from chronoforge.forecast.quantiles import at_levels, mean_of

_SQUARED_METRICS = ("MSE", "RMSE", "RMSSE", "RMSLE")


class LoadedTask(NamedTuple):
    task: Any
    inputs: list[tuple[Any, Any]]  # the past and the known future of each window

    def summary(self, forecaster: Forecaster, model: str, context: int | None = None) -> dict[str, Any]:
        task = self.task
        forecaster.check(Options(horizon=task.horizon, quantiles=(0.5, *task.quantile_levels), context=context))
        began = time.perf_counter()
        predictions = [_predict(forecaster, task, past, future, context) for past, future in self.inputs]
        seconds, seen = time.perf_counter() - began, bool(_seen_in_training(forecaster.notes, task))
        return task.evaluation_summary(predictions, model, inference_time_s=seconds, trained_on_this_dataset=seen)

    def mention_leak(self, notes: Notes) -> None:
        if seen := _seen_in_training(notes, self.task):
            notice(f"{self.task.task_name} may not be zero-shot: the model was trained on {listing(seen)}.")


def load_tasks(task_file: Path) -> Iterator[LoadedTask]:
    try:
        import datasets
        import fev
    except ImportError:
        raise InputError(f"Scoring on {task_file} needs fev. Install chronoforge's `fev` extra.") from None
    datasets.disable_progress_bars()
    try:
        tasks = fev.Benchmark.from_list(read_yaml(task_file)["tasks"]).tasks
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{task_file} is not a fev task file, with a list under `tasks`: {error}") from None
    for task in tqdm(tasks, unit="task", delay=5, leave=False, disable=None):
        try:
            task.load_full_dataset(num_proc=1)
            inputs = [window.get_input_data() for window in task.iter_windows(num_proc=1)]
        except Exception as error:  # whatever the hub, datasets or fev make of it
            raise InputError(
                f"{task_file}: cannot load {task.dataset_path} for task {task.task_name}: {error}"
            ) from None
        yield LoadedTask(task, inputs)


def evaluate(forecaster: Forecaster, model: str, task_file: Path, context: int | None) -> pd.DataFrame:
    """One row of fev's own summary for each task."""
    summaries = []
    for task in load_tasks(task_file):
        task.mention_leak(forecaster.notes)
        summaries.append(task.summary(forecaster, model, context))
    return pd.DataFrame(summaries)


def score_table(summaries: pd.DataFrame) -> str:
    metrics = summaries.columns[summaries.columns.get_loc("fev_version") + 1 :]  # fev puts them last
    return summaries[["task_name", *metrics, "inference_time_s"]].to_string(index=False, float_format="%.4f")


def _seen_in_training(notes: Notes, task: Any) -> list[str]:
    """Recorded sources that are this task's data, or test data of a benchmark that it belongs to."""
    tested = LocalSpec(path=task.dataset_path, name=task.dataset_config)
    benchmarks = set(benchmarks_of(tested))
    return [
        record.source
        for record in notes.sources
        if benchmarks & set(record.benchmarks) or Path(record.source).resolve() == Path(tested.label).resolve()
    ]


def _predict(forecaster: Forecaster, task: Any, past: Any, future: Any, context: int | None) -> dict[str, Any]:
    import datasets

    spec = TableSpec(
        id=[], targets=task.target_columns, known=task.known_dynamic_columns, past=task.past_dynamic_columns
    )
    history, ahead = (part.with_format("arrow")[:] for part in (past, future))
    columns = {}
    for name in [*spec.target_names, *spec.known, *spec.past]:
        columns[name] = _extended(
            history[name].combine_chunks(), ahead[name] if name in spec.known else None, task.horizon
        )
    panel = corpus_panel(pa.table(columns), spec, task.task_name)

    levels, origins = np.array([0.5, *task.quantile_levels]), panel.lengths - task.horizon
    results = np.zeros((len(origins), len(spec.target_names), task.horizon, len(levels)))
    for chunk in forecast_chunks(forecaster.network, panel, alone(origins), task.horizon, context, allow_negative=True):
        results[chunk.series] = at_levels(chunk.quantiles, forecaster.levels, levels)
        if task.eval_metric in _SQUARED_METRICS:  # these reward the mean, and the others the median
            results[chunk.series, ..., 0] = mean_of(chunk.quantiles, forecaster.levels)
    np.nan_to_num(results, copy=False)  # fev wants numbers even for a series with no history
    names = ["predictions", *map(str, task.quantile_levels)]
    return datasets.DatasetDict(
        {
            target: datasets.Dataset.from_dict({name: results[:, t, :, k] for k, name in enumerate(names)})
            for t, target in enumerate(spec.target_names)
        }
    )


def _extended(past: pa.Array, future: pa.ChunkedArray | None, horizon: int) -> pa.Array:
    """Each list followed by its future, or by `horizon` nulls."""
    kind, lengths = past.type.value_type, past.value_lengths().to_numpy()
    tail = pa.nulls(len(past) * horizon, kind) if future is None else future.combine_chunks().flatten().cast(kind)
    owner = np.concatenate([np.arange(len(past)).repeat(lengths), np.arange(len(past)).repeat(horizon)])
    values = pa.concat_arrays([past.flatten(), tail]).take(np.argsort(owner, kind="stable"))
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths + horizon)]), values)
