"""One window of a fev task, forecast as a table would be."""

from typing import Any

import numpy as np
import pyarrow as pa

from chronoforge.config.tables import TableSpec
from chronoforge.data.corpus.layouts import corpus_panel
from chronoforge.data.tables.table import Table
from chronoforge.forecast.forecaster import Forecaster
from chronoforge.forecast.options import Options
from chronoforge.forecast.predictor import Predictor

_SQUARED_METRICS = ("MSE", "RMSE", "RMSSE", "RMSLE")  # these reward the mean, and the others the median


def predictions(
    forecaster: Forecaster, task: Any, past: Any, future: Any, options: Options, group_by: list[str]
) -> Any:
    import datasets

    table = _table(task, past, future, group_by)
    forecast = Predictor(forecaster.network, table, options).forecast(table.panel.lengths - task.horizon)
    columns = {str(level): forecast.quantiles[..., index] for index, level in enumerate(forecast.levels.tolist())}
    columns["predictions"] = forecast.mean if task.eval_metric in _SQUARED_METRICS else columns["0.5"]
    # fev wants numbers even for a series with no history.
    wanted = {name: np.nan_to_num(columns[name]) for name in ["predictions", *map(str, task.quantile_levels)]}
    return datasets.DatasetDict(
        {
            target: datasets.Dataset.from_dict({name: values[:, index] for name, values in wanted.items()})
            for index, target in enumerate(task.target_columns)
        }
    )


def _table(task: Any, past: Any, future: Any, group_by: list[str]) -> Table:
    roles = {"targets": task.target_columns, "known": task.known_dynamic_columns, "past": task.past_dynamic_columns}
    spec = TableSpec(id=[], time=task.timestamp_column, group_by=group_by, **roles)
    history, ahead = (part.with_format("arrow")[:] for part in (past, future))
    columns = {name: history[name] for name in group_by if name in history.column_names}
    for name in [task.timestamp_column, *spec.target_names, *spec.known, *spec.past]:
        given = ahead[name] if name in (task.timestamp_column, *spec.known) else None
        columns[name] = _extended(history[name].combine_chunks(), given, task.horizon)
    return Table.of_steps(task.task_name, spec, corpus_panel(pa.table(columns), spec, task.task_name))


def _extended(past: pa.Array, future: pa.ChunkedArray | None, horizon: int) -> pa.Array:
    """Each list followed by its future, or by `horizon` nulls."""
    kind, lengths = past.type.value_type, past.value_lengths().to_numpy()
    tail = pa.nulls(len(past) * horizon, kind) if future is None else future.combine_chunks().flatten().cast(kind)
    owner = np.concatenate([np.arange(len(past)).repeat(lengths), np.arange(len(past)).repeat(horizon)])
    values = pa.concat_arrays([past.flatten(), tail]).take(np.argsort(owner, kind="stable"))
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths + horizon)]), values)
