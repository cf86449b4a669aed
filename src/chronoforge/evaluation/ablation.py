"""What group attention adds on a table, split into pooling, the shape of its weights, and their routing."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import pandas as pd

from chronoforge.config.architecture import MODES
from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.opening.files import TableInput
from chronoforge.errors import InputError, notice
from chronoforge.evaluation.bootstrap import interval, resampled_sums
from chronoforge.evaluation.caveats import left_out, trained_on_period
from chronoforge.evaluation.metrics import Outcomes
from chronoforge.evaluation.rolling import Rolling
from chronoforge.forecast.forecaster import Forecaster
from chronoforge.forecast.notices import Notices
from chronoforge.forecast.options import Keywords, Options, split_options
from chronoforge.forecast.output import Forecast
from chronoforge.forecast.predictor import Predictor
from chronoforge.progress import Bar

PARTS = ("pooling", "weight shape", "routing")  # the steps from each of MODES to the next


@dataclass(frozen=True)
class Ablation:
    """A gain is the fall in MAE, in percent of the univariate MAE. `low` and `high` bound 95% of its resamples."""

    runs: pd.DataFrame  # mode, blocks, mae, gain, low, high, and the gain over learned with its bounds
    contributions: pd.DataFrame  # part, gain, low, high
    spec: TableSpec
    options: Options


def ablate(
    model: Forecaster, data: TableInput, windows: int, sweep: bool = True, *, horizon: int, **given: Unpack[Keywords]
) -> Ablation:
    """Backtest each routing mode, and with `sweep` uniform routing in single blocks and in prefixes of them."""
    if fixed := [
        name for name in ("routing", "quantiles", "total", "calibrate", "explain", "sum_by") if given.get(name)
    ]:
        raise InputError(f"An ablation sets the routing itself and scores the plain median. Leave out {fixed[0]}.")
    spec, options = split_options({**given, "horizon": horizon, "quantiles": [0.5]}, model.notes)
    model.check(options)
    rolling = Rolling.of(data, spec, horizon, windows)
    table, count = rolling.whole, len(rolling.rows.ids)
    if len(table.panel.columns) == 1 and not (options.together or options.similar or options.examples):
        if len(table.ids) == 1:
            raise InputError(f"{table.origin} has one column of one series, so nothing to group. Try --examples 4.")
        notice("no grouping was named, so all series are grouped, as with --together.")
        options = options.but(together=True)

    blocks = range(model.network.architecture.blocks * sweep)
    runs = [(mode, "all") for mode in MODES]
    runs += [("uniform", span) for span in (*map(str, blocks), *(f"0-{block}" for block in blocks[1:]))]
    routings = [model.network.architecture.rerouted([rule(*run)]).modes for run in runs]
    medians: dict[tuple, list[Forecast]] = defaultdict(list)
    notices, outcomes = Notices(rolling.rows.ids), Outcomes(count, options)
    for window, cut in enumerate(Bar(rolling.cuts(), total=windows, unit="window")):
        if not window and (caveat := trained_on_period("the model", model.notes, *cut)):
            notice(caveat)
        outcomes.add(cut)
        shown = cut.table.around(cut.origins, 0, 0)
        for routing, run in dict(zip(routings, runs, strict=True)).items():
            forecast = Predictor(model.network, cut.table, options.but(routing=[rule(*run)])).forecast(
                cut.origins, notices
            )
            medians[routing].append(replace(forecast, table=shown))
    notices.tell()
    truth, errors = outcomes.truth(), {}
    for message in left_out(rolling.rows.ids, truth):
        notice(message)
    for routing, by_window in medians.items():
        misses = np.abs(truth.aligned(by_window)[..., 0] - truth.actuals)
        scored = ~np.isnan(misses)
        errors[routing] = misses.sum(axis=-1, where=scored).reshape(windows, -1)

    totals = resampled_sums(np.stack([errors[routing] for routing in routings]))
    if not totals[0, 0]:
        raise InputError(f"The univariate forecast of {table.origin} has no error to lower. Choose other windows.")
    gains = 100 * (1 - totals / np.where(totals[0], totals[0], np.nan))
    learned = gains[MODES.index("learned")]
    frame = pd.DataFrame(runs, columns=["mode", "blocks"]).assign(mae=totals[:, 0] / scored.sum())
    frame[["gain", "low", "high"]] = interval(gains)
    frame[["over_learned", "over_learned_low", "over_learned_high"]] = interval(gains - learned)
    steps = np.vstack([np.diff(gains[: len(MODES)], axis=0), learned])
    contributions = pd.DataFrame({"part": [*PARTS, "total"]})
    contributions[["gain", "low", "high"]] = interval(steps)
    return Ablation(frame, contributions, table.spec, options)


def rule(mode: str, blocks: str) -> str:
    return mode if blocks == "all" else f"{mode}:{blocks}"
