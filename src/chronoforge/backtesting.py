"""Backtests from Python, and the fine-tuning that evaluation cannot reach from below training."""

import io
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from chronoforge.api import train
from chronoforge.config.tables import Grouping
from chronoforge.data.tables.opening.files import TableInput
from chronoforge.data.tables.parsing.rows import Rows
from chronoforge.errors import InputError
from chronoforge.evaluation.backtest import Contender, run_backtest
from chronoforge.evaluation.result import Backtest
from chronoforge.forecast.forecaster import Forecaster
from chronoforge.forecast.options import Keywords, Options
from chronoforge.forecast.writing import write_frames


def backtest(
    models: Mapping[str, Contender],
    data: TableInput,
    windows: int,
    *,
    horizon: int,
    finetune: bool | Mapping[str, Any] = False,
    segment_by: str | Sequence[str] = (),
    covariate_gains: bool = True,
    **options: Unpack[Keywords],
) -> Backtest:
    """Forecast the table's last `windows` horizons, each from the data before it. Options are as for `predict`.

    A model is a Forecaster, a table of forecasts, or a function from a history and its future to such a table.
    `finetune` adds the first Forecaster, fine-tuned before the first cutoff, and may hold overrides for `train`.
    """
    overrides = finetune if isinstance(finetune, Mapping) else {}
    if fixed := [key for key in overrides if key == "data" or key.startswith("data.sources")]:
        raise InputError(f"A backtest fine-tunes on its own table, up to the first cutoff. Leave out {fixed[0]}.")
    fine_tune = None if finetune is False else partial(_fine_tuned, overrides=overrides)
    segments = [segment_by] if isinstance(segment_by, str) else segment_by
    return run_backtest(models, data, windows, {"horizon": horizon, **options}, segments, covariate_gains, fine_tune)


def _fine_tuned(start: Forecaster, history: Rows, options: Options, overrides: Mapping[str, Any]) -> Forecaster:
    """Training is given a file that holds the `history` and nothing else."""
    if start.folder is None:
        raise InputError("Only a model that was loaded from a folder can be fine-tuned. Use Forecaster.load.")
    spec, clock = history.spec, history.clock
    until = None if history.as_of is None else clock.stamps(history.ticks[:1] * 0 + history.as_of - 1)[0]
    spec = spec.but(time=spec.time_names[0], date_format="steps" if clock.is_steps else None, until=None)
    with tempfile.TemporaryDirectory() as name, redirect_stdout(io.StringIO()):
        table = Path(name, "before-the-first-cutoff.parquet")
        write_frames((piece.frame() for _, _, piece in history.pieces()), table)
        source = spec.model_dump() | options.model_dump(include=set(Grouping.model_fields))
        settings = {
            "model.init": str(start.folder),
            "data.sources": [source | {"path": str(table), "until": until}],
            "data.horizon": options.horizon,
            "data.cache": name,
            "run.dir": f"{name}/run",
            "wandb.mode": "disabled",
        }
        if options.context:
            settings["data.context"] = max(options.context, 2)
        return start.like(train("finetune", {**settings, **overrides}))
