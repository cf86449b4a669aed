"""Rolling cutoffs over a table: models against seasonal naive and LightGBM."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.opening.files import TableInput
from chronoforge.data.tables.parsing.rows import Rows, read_rows
from chronoforge.data.tables.reading import open_table
from chronoforge.errors import InputError, notice, notices_once
from chronoforge.evaluation.caveats import left_out, measured_afterwards, trained_on_period
from chronoforge.evaluation.contest import Contest, Entrant
from chronoforge.evaluation.metrics import Outcomes, Truth, score
from chronoforge.evaluation.own import Own, OwnModel
from chronoforge.evaluation.result import Backtest
from chronoforge.evaluation.rivals import BOOSTED, NAIVE
from chronoforge.evaluation.rolling import Rolling
from chronoforge.evaluation.segments import labels_of
from chronoforge.evaluation.setups import setups_of
from chronoforge.evaluation.verdict import covariate_gains, verdict_of
from chronoforge.forecast.forecaster import Forecaster
from chronoforge.forecast.history import read_for_sums
from chronoforge.forecast.options import Options
from chronoforge.forecast.output import Forecast
from chronoforge.progress import Bar

Contender: TypeAlias = Forecaster | TableInput | OwnModel
FineTune: TypeAlias = Callable[[Forecaster, Rows, Options], Forecaster]
TUNED = "fine-tuned"


@notices_once()
def run_backtest(
    contenders: Mapping[str, Contender],
    data: TableInput,
    windows: int,
    given: Mapping[str, Any],
    segment_by: Sequence[str],
    drop_covariates: bool,
    fine_tune: FineTune | None,
) -> Backtest:
    models = {name: model for name, model in contenders.items() if isinstance(model, Forecaster)}
    _check(list(contenders), models, given, fine_tune)
    setups, (spec, options) = setups_of({name: model.notes for name, model in models.items()}, given)
    asked = np.unique(options.quantiles)
    # MASE needs the median, and P10 is what stock levels are set on.
    levels = tuple(np.unique([*asked, 0.1, 0.5]).tolist())
    specs: list[TableSpec] = [spec]  # models that read the table alike share one reading of it
    entrants = {}
    for name, (own_spec, own_options) in setups.items():
        specs += [own_spec] * (own_spec not in specs)
        entrants[name] = Entrant(models[name].network, own_options.but(quantiles=levels), specs.index(own_spec))
        models[name].check(entrants[name].options)

    cells = open_table(data, specs, [*options.sum_by, *segment_by])
    rows, sums = read_for_sums(cells, spec, options.sum_by)
    readings = [rows, *(replace(read_rows(cells, other), as_of=rows.as_of) for other in specs[1:])]
    rolling, ids = Rolling(rows, options.horizon, windows), sums.values if sums else rows.ids
    labels = [labels_of(name, cells, rolling, ids, options) for name in segment_by]
    own = {name: Own(name, each, rows, levels) for name, each in contenders.items() if not isinstance(each, Forecaster)}
    del cells
    first = next(iter(models), "")
    if fine_tune:
        tuned = fine_tune(models[first], rolling.before_all(readings[entrants[first].reading]), entrants[first].options)
        models[TUNED], entrants[TUNED] = tuned, entrants[first]._replace(network=tuned.network)

    contest, outcomes = (
        Contest(rolling, options.but(quantiles=levels), entrants, own, sums),
        Outcomes(len(ids), options),
    )
    for window, cuts in enumerate(Bar(zip(*map(rolling.cuts, readings), strict=True), total=windows, unit="window")):
        outcomes.add(contest.add(window, cuts, drop_covariates))
    contest.tell()
    truth, forecasts = replace(outcomes.truth(), labels=labels), dict(contest.forecasts)
    if np.isnan(truth.actuals).all():
        raise InputError(f"{rows.origin} has no actual to score in those windows. Change --horizon or --windows.")

    earliest = forecasts[NAIVE][0]
    # The fine-tuned model has seen nothing after a cutoff, but the one that it began as may have.
    notes = {name: models[first if fine_tune and name == TUNED else name].notes for name in models}
    overlaps = {name: trained_on_period(name, notes[name], earliest.table, earliest.origins) for name in models}
    caveats, unscored = [*filter(None, overlaps.values()), *measured_afterwards(rolling.whole)], left_out(ids, truth)
    for message in caveats + unscored:
        notice(message)
    gains = covariate_gains(truth, forecasts.get(first, []), contest.without, asked)
    return Backtest(
        origin=rows.origin,
        spec=rows.spec,
        options=options,
        truth=truth,
        forecasts=forecasts,
        metrics=_metrics(truth, forecasts, asked, overlaps),
        verdict=verdict_of(truth, forecasts, asked),
        covariates=gains.assign(model=first)[["model", *gains]],
        caveats=caveats,
        left_out=unscored,
    )


def _check(
    names: list[str], models: Mapping[str, Forecaster], given: Mapping[str, Any], fine_tune: FineTune | None
) -> None:
    if taken := [name for name in names if name in (NAIVE, BOOSTED) or (fine_tune and name == TUNED)]:
        raise InputError(f"{taken[0]!r} is the name of a model that the backtest adds. Choose another.")
    if fine_tune and not models:
        raise InputError("There is no model to fine-tune. Give one to start from.")
    if given.get("explain"):
        raise InputError("A backtest reports what each covariate saves instead of its effects. Leave out explain.")


def _metrics(
    truth: Truth, forecasts: Mapping[str, list[Forecast]], asked: np.ndarray, overlaps: Mapping[str, str | None]
) -> pd.DataFrame:
    scores = []
    for name, each in forecasts.items():
        scored = score(truth, truth.aligned(each), each[0].levels, asked, truth.aligned(each, "mean"))
        if any(overlaps.values()):
            scored.loc[len(scored)] = "all", "trained_on_period", float(bool(overlaps.get(name)))
        scores.append(scored.assign(model=name)[["model", *scored]])
    return pd.concat(scores, ignore_index=True)
