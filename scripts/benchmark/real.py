"""A small, fixed cut of each real set."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from chronoforge import Forecaster
from chronoforge.checkpoint.folder import Notes
from chronoforge.evaluation.bootstrap import resampled_sums
from chronoforge.evaluation.metrics import Outcomes
from chronoforge.evaluation.rivals import naive_forecast
from chronoforge.evaluation.rolling import Rolling
from chronoforge.forecast.options import split_options
from chronoforge.forecast.predictor import Predictor
from chronoforge.forecast.quantiles import DECILES

CONTEXT, WINDOWS = 2048, (3, 24)
STEPS = 400_000  # of history that a model reads in one set
DECOYS = ["decoy 0", "decoy 1", "decoy 2"]


def real_ratios(models: list[Forecaster], folder: Path, **company: bool) -> dict[str, np.ndarray]:
    """For each set, the loss over seasonal naive's: (model, 1 + resample). `company` is `together` or `decoys`."""
    trained = {Path(record.source).stem for model in models for record in model.notes.sources}
    ratios = {}
    for name, task in json.loads((folder / "datasets.json").read_text()).items():
        if Path(task["file"]).stem not in trained:
            sums = resampled_sums(_losses(models, pd.read_parquet(folder / task["file"]), task, **company))
            ratios[name] = sums[1:] / np.where(sums[0], sums[0], np.nan)
    return ratios


def _losses(
    models: list[Forecaster], table: pd.DataFrame, task: dict, together: bool = False, decoys: bool = False
) -> np.ndarray:
    """Scaled quantile loss: (seasonal naive and then each model, cutoff, series x target)."""
    roles = {"target": task["targets"], "known": task["known_covariates"], "past": task["past_covariates"]}
    horizon, lengths = task["horizon"], table.groupby("id").size()
    forecasts = STEPS // (min(lengths.median(), CONTEXT) * sum(map(len, roles.values())))
    windows = int(min(np.clip(forecasts // len(lengths), *WINDOWS), lengths.median() // (3 * horizon)))
    chosen = np.random.default_rng(0).permutation(lengths.index)[: int(max(forecasts // windows, 1))]
    table = table[table["id"].isin(chosen)].groupby("id").tail(CONTEXT + windows * horizon)

    if decoys:
        noise = np.random.default_rng(0).standard_normal((len(DECOYS), len(table)))
        table = table.assign(**dict(zip(DECOYS, [noise[0], noise[1].cumsum(), 1.0 * (noise[2] > 1)], strict=True)))
        roles["known"] = roles["known"] + DECOYS

    given = roles | {"horizon": horizon, "season": task["season"], "quantiles": DECILES.tolist(), "context": CONTEXT}
    spec, options = split_options(given | {"together": together}, Notes())
    cuts = list(Rolling.of(table, spec, horizon, windows).cuts())
    truth = Outcomes(len(chosen), options, cuts).truth()
    found = [[naive_forecast(cut, options) for cut in cuts]]
    found += [[Predictor(model.network, table, options).forecast(at) for table, at in cuts] for model in models]
    losses = np.stack([truth.scaled_loss(truth.aligned(each), DECILES) for each in found])
    return np.where(np.isnan(losses).any(axis=0), 0, losses).sum(axis=-1).reshape(len(found), windows, -1)
