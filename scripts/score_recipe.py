"""Score models on the development tasks that recipes are chosen on. None is evaluation data.

python scripts/score_recipe.py FOLDER MODEL... [--against MODEL]

FOLDER holds the development sets. Skill is 100 x (1 - geometric mean of SQL / seasonal-naive SQL).
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from chronoforge import Forecaster
from chronoforge.checkpoint.folder import Notes
from chronoforge.evaluation.bootstrap import interval, resampled_sums
from chronoforge.evaluation.metrics import Outcomes
from chronoforge.evaluation.rivals import naive_forecast
from chronoforge.evaluation.rolling import Rolling
from chronoforge.forecast.options import split_options
from chronoforge.forecast.predictor import Predictor
from chronoforge.forecast.quantiles import DECILES

SERIES = 80


def tasks(folder: Path) -> Iterator[tuple[str, pd.DataFrame, int, dict]]:
    """Name, table, windows and forecast options."""

    def read(name: str, last: int = 4000) -> pd.DataFrame:
        table = pd.read_parquet(folder / f"{name}.parquet")
        ids = np.random.default_rng(0).permutation(np.sort(table["id"].unique()))
        return table[table["id"].isin(ids[:SERIES])].groupby("id").tail(last)

    yield "monthly", read("aus_retail", 120), 3, {"target": "turnover", "horizon": 12}
    yield "monthly long", read("aus_retail"), 2, {"target": "turnover", "horizon": 24}
    yield "weekly", read("m4_weekly"), 2, {"horizon": 13}
    yield "daily", read("chicago_l"), 8, {"target": "riders", "horizon": 28}
    yield "hourly", read("m4_hourly"), 1, {"horizon": 48}
    air, gases = read("valencia_air_quality", 6000), ["no2", "pm10", "nox", "o3"]
    yield "air", air, 12, {"target": gases, "horizon": 168}
    yield "ozone known", air, 50, {"target": "o3", "known": ["no2", "wind_speed"], "horizon": 24}
    load = read("vic_elec", 12_000)[::2]
    yield "load known", load, 50, {"target": "demand", "known": ["temperature", "holiday"], "horizon": 24}
    yield "counts", slow_sellers(), 1, {"horizon": 12}
    yield "sales known", promotions(), 1, {"known": ["price", "deal"], "horizon": 8}


def as_table(freq: str, **columns: np.ndarray) -> pd.DataFrame:
    series, steps = columns["target"].shape
    index = pd.MultiIndex.from_product([range(series), pd.date_range("2020", periods=steps, freq=freq)])
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
    return table.reset_index(names=["id", "timestamp"])


def slow_sellers() -> pd.DataFrame:
    rng, shape = np.random.default_rng(1), (400, 60)
    rate = np.exp(rng.normal(-0.5, 1, (shape[0], 1)) + rng.normal(0, 0.12, shape).cumsum(axis=1))
    return as_table("MS", target=rng.poisson(rate * rng.gamma(1.5, 1 / 1.5, shape)))


def promotions() -> pd.DataFrame:
    rng, shape = np.random.default_rng(2), (200, 110)
    deal = rng.random(shape) < rng.uniform(0.1, 0.4, (shape[0], 1))
    price = rng.normal(0, 0.015, shape).cumsum(axis=1) - deal * rng.uniform(0, 0.35, shape)
    lift = rng.uniform(0, 0.5, (shape[0], 1)) * deal - rng.uniform(1.5, 4, (shape[0], 1)) * price
    units = np.exp(5 + lift + rng.normal(0, 0.02, shape).cumsum(axis=1) + rng.normal(0, 0.25, shape))
    return as_table("W", target=units.round(), price=np.exp(price), deal=deal.astype(float))


def losses(models: list[Forecaster], data: pd.DataFrame, windows: int, given: dict) -> np.ndarray:
    """Scaled quantile loss: (seasonal naive and then each model, cutoff, series x target)."""
    spec, options = split_options(given | {"quantiles": DECILES.tolist(), "context": 2048}, Notes())
    rolling = Rolling.of(data, spec, options.horizon, windows)
    cuts = list(rolling.cuts())
    truth = Outcomes(len(rolling.rows.ids), options, cuts).truth()
    found = [truth.aligned([naive_forecast(cut, options) for cut in cuts])]
    for model in models:
        found.append(truth.aligned([Predictor(model.network, table, options).forecast(at) for table, at in cuts]))
    return np.stack([np.nansum(truth.scaled_loss(q, DECILES), axis=-1).reshape(windows, -1) for q in found])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--against", metavar="MODEL", help="also give the gain in skill over this one of them")
    arguments = parser.parse_args()
    logging.getLogger("chronoforge").setLevel(logging.ERROR)
    models, ratios = [Forecaster.load(model) for model in arguments.models], {}
    for name, data, windows, given in tasks(arguments.folder):
        sums = resampled_sums(losses(models, data, windows, given))
        ratios[name] = sums[1:] / sums[0]
    skill = 100 * (1 - np.exp(np.mean(np.log(list(ratios.values())), axis=0)))
    result = pd.DataFrame({"skill": skill[:, 0]} | {name: ratio[:, 0] for name, ratio in ratios.items()})
    if arguments.against:
        result[["gain", "low", "high"]] = interval(skill - skill[arguments.models.index(arguments.against)])
    print(result.set_axis(arguments.models).to_string(float_format="%.3f"))


if __name__ == "__main__":
    main()
