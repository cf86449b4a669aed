"""Generated tasks whose best possible forecast is known: a signal, plus normal noise."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from chronoforge import Forecaster
from chronoforge.forecast.quantiles import DECILES, quantile_loss

HORIZON, NOISE, ROWS = 24, 0.1, 8
PERIODS = (3, 5, 7, 10, 12, 17, 24, 31, 37, 48, 52, 73, 96, 131, 168, 217, 288, 365, 400)


def probe_ratios(model: Forecaster) -> dict[str, float]:
    rng, length = np.random.default_rng(0), 500 + HORIZON

    def profiles(period: int, steps: int = length) -> np.ndarray:
        return np.tile(rng.standard_normal((ROWS, period)), steps // period + 1)[:, :steps]

    by_period = {period: _ratio(model, profiles(period, max(6 * period, 200) + HORIZON)) for period in PERIODS}
    time = np.linspace(0, 1, 120 + HORIZON)
    trends = 10 * rng.normal(size=(4 * ROWS, 2)) @ [time, time**2]
    covariates = {f"x{number}": rng.standard_normal((ROWS, length)) for number in range(20)}
    driven, useful = 0.5 * profiles(7) + covariates["x0"] - 0.5 * covariates["x1"], ["x0", "x1"]
    weekly, strangers = profiles(7), np.concatenate([profiles(period) for period in (7, 12, 24, 37)])
    return {
        "periods, geometric mean": float(np.exp(np.log(list(by_period.values())).mean())),
        "periods, worst": max(by_period.values()),
        "periods over 2": sum(ratio > 2 for ratio in by_period.values()),
        "two seasons": _ratio(model, profiles(7) + profiles(30)),
        "smooth trends": _ratio(model, trends),
        "no gaps": _ratio(model, weekly),
        "a third missing": _ratio(model, weekly, missing=1 / 3),
        "2 covariates": _ratio(model, driven, covariates, known=useful),
        "2 of 20 covariates": _ratio(model, driven, covariates, known=list(covariates)),
        "alone": _ratio(model, strangers),
        "among strangers": _ratio(model, strangers, together=True),
    }


def _ratio(
    model: Forecaster,
    signal: np.ndarray,
    covariates: dict[str, np.ndarray] | None = None,
    missing: float = 0,
    **options: Any,
) -> float:
    rng = np.random.default_rng(1)
    values = signal + NOISE * rng.standard_normal(signal.shape)
    series, steps = np.indices(signal.shape).reshape(2, -1)
    columns = {
        "id": series,
        "timestamp": steps,
        "target": np.where(rng.random(values.size) < missing, np.nan, values.ravel()),
    }
    table = pd.DataFrame(columns | {name: column.ravel() for name, column in (covariates or {}).items()})
    options |= {"as_of": signal.shape[1] - HORIZON - 1, "quantiles": DECILES.tolist(), "allow_negative": True}
    found = model.forecast(table, horizon=HORIZON, **options).quantiles[:, 0]
    best = signal[:, -HORIZON:, None] + NOISE * ndtri(DECILES)
    return float(np.divide(*(quantile_loss(each, values[:, -HORIZON:], DECILES).mean() for each in (found, best))))
