"""Cut some series to a short history, and forecast them alone, by metadata, by retrieval and with random neighbours.

python scripts/benchmark cold_start MODEL FOLDER... [--sets aus_retail] [--series 40] [--history 6] [--similar 16]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from chronoforge import Forecaster
from chronoforge.config.tables import Grouping, TableSpec
from chronoforge.data.grouping import Members, alone, grouped
from chronoforge.data.panel import Panel
from chronoforge.data.tables.reading import read_table
from chronoforge.data.windows import COMPANION
from chronoforge.evaluation.bootstrap import interval, resampled_sums
from chronoforge.forecast.engine import forecast_chunks
from chronoforge.forecast.quantiles import DECILES, at_levels, quantile_loss

SETS = {
    "aus_retail": (TableSpec(targets="turnover"), "industry", 12),
    "hospital": (TableSpec(), "product", 12),
    "orange_juice": (TableSpec(targets="units", known=["price", "deal", "feat"]), "brand", 8),
}
WINDOWS, SPACING, CONTEXT = 4, 3, 128  # cutoffs a quarter apart meet every season of monthly data


def random_neighbours(panel: Panel, origins: np.ndarray, count: int, rng: np.random.Generator) -> Members:
    """From each series' cluster, so by metadata if the table has `group_by`."""
    parts = [alone(origins)]
    for series in parts[0].series:
        at_one_time = panel.starts[series] + origins[series] - panel.starts
        running = (panel.clusters == panel.clusters[series]) & (at_one_time > 0) & (at_one_time <= panel.lengths)
        others = rng.permutation(np.setdiff1d(np.flatnonzero(running), series))[:count]
        parts.append(
            Members(np.full_like(others, series), others, at_one_time[others], np.full_like(others, COMPANION))
        )
    return Members(*map(np.concatenate, zip(*parts, strict=True)))


def losses(model: Forecaster, panel: Panel, members: Members, horizon: int) -> np.ndarray:
    """Each series' quantile loss as a share of its recent level, so that large series do not decide alone."""
    found = np.zeros(len(panel.lengths))
    for chunk in forecast_chunks(model.network, panel, members, horizon, CONTEXT, allow_negative=False):
        loss = quantile_loss(at_levels(chunk.quantiles, model.levels, DECILES), chunk.actuals, DECILES)
        found[chunk.series] = np.nanmean(loss, axis=(1, 2)) / np.nanmean(chunk.block[:, 0], axis=1)
    return found


def study(model: Forecaster, table: pd.DataFrame, name: str, series: int, history: int, count: int) -> pd.DataFrame:
    spec, metadata, horizon = SETS[name]
    rng, times = np.random.default_rng(0), np.sort(table["timestamp"].unique())
    starts = times[-horizon - history - SPACING * np.arange(WINDOWS)]
    whole = table[table["timestamp"] >= starts.min()].groupby("id")[spec.target_names[0]].count()
    complete = whole.index[whole == whole.max()]
    new = rng.permutation(complete)[: min(series, len(whole) // 4)]
    found: dict[str, list[np.ndarray]] = {}
    for start in starts:
        cut = table[~table["id"].isin(new) | (table["timestamp"] >= start)]
        plain, by_metadata = (read_table(cut, spec.but(group_by=names)) for names in ([], [metadata]))
        origins = np.where(plain.ids["id"].isin(new), history, 0)
        similar, seasons = Grouping(similar=count), plain.timeline.seasons()
        setups = {
            "alone": alone(origins),
            "random": random_neighbours(plain.panel, origins, count, rng),
            "metadata": random_neighbours(by_metadata.panel, origins, count, rng),
            "shape": grouped(plain.panel, origins, similar, horizon, seasons, 0),
            "metadata and shape": grouped(by_metadata.panel, origins, similar, horizon, seasons, 0),
        }
        for setup, members in setups.items():
            found.setdefault(setup, []).append(losses(model, plain.panel, members, horizon)[origins > 0])
    totals = resampled_sums(np.array(list(found.values())))
    gains = {f"over {base}": interval(100 * (1 - totals / totals[row])) for row, base in enumerate(["alone", "random"])}
    cells = {base: ["{:+.1f} ({:.1f}, {:.1f})".format(*row) for row in rows] for base, rows in gains.items()}
    return pd.DataFrame({"loss": totals[:, 0] / (WINDOWS * len(new)), **cells}, list(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(SETS))
    parser.add_argument("--series", type=int, default=40)
    parser.add_argument("--history", type=int, default=6)
    parser.add_argument("--similar", type=int, default=16)
    arguments = parser.parse_args()
    model = Forecaster.load(arguments.model)
    for name in arguments.sets:
        path = next(path for folder in arguments.folders if (path := folder / f"{name}.parquet").exists())
        result = study(model, pd.read_parquet(path), name, arguments.series, arguments.history, arguments.similar)
        print(name, result.to_string(float_format="%.4f"), sep="\n", flush=True)
