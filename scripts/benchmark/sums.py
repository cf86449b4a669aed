"""Sums over series: sample paths against adding up quantiles, and against independent paths.

python scripts/benchmark sums MODEL FILE --horizon H --windows N --target COLUMN [--sum-by COLUMN] [--known COLUMN ...]

Without --sum-by, all series make one sum. Losses are WQL over P10, P50 and P90.
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from chronoforge import Forecaster
from chronoforge.data.tables.reading import open_table
from chronoforge.evaluation.metrics import Outcomes, score
from chronoforge.evaluation.rolling import Rolling
from chronoforge.forecast.history import read_for_sums
from chronoforge.forecast.options import split_options
from chronoforge.forecast.predictor import by_step
from chronoforge.forecast.quantiles import at_levels
from chronoforge.forecast.sums import Sums

LEVELS = np.array([0.1, 0.5, 0.9])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "file", "--target", "--sum-by"):
        parser.add_argument(name)
    parser.add_argument("--known", nargs="*")
    parser.add_argument("--calibrate", action="store_true")
    for name in ("--horizon", "--windows", "--context", "--sums"):
        parser.add_argument(name, type=int)
    given = vars(parser.parse_args())
    model, table = Forecaster.load(given.pop("model")), pd.read_parquet(given.pop("file")).assign(all="all")
    given["sum_by"], windows = given["sum_by"] or "all", given.pop("windows")
    table = table[table[given["sum_by"]].isin(np.unique(table[given["sum_by"]])[: given.pop("sums")])]
    spec, options = split_options(given, model.notes)
    rows, keys = read_for_sums(open_table(table, [spec], options.sum_by), spec, options.sum_by)

    earlier, found, cuts = {}, defaultdict(list), []
    for cut in Rolling(rows, options.horizon, windows).cuts():
        sums, (parts, errors) = Sums(cut, keys, options.horizon), by_step(model.network, cut, options, None, earlier)
        cuts.append(sums.cut)
        added = sums.added(at_levels(parts.quantiles, parts.levels, LEVELS))
        for total in (False, True):
            paths = sums.of(parts, errors, options.but(total=total))
            found[total, "paths"].append(paths)
            found[total, "independent series"].append(sums.of(parts, 0 * errors, options.but(total=total)))
            found[total, "added quantiles"].append(
                replace(paths, quantiles=added.sum(2, keepdims=True) if total else added)
            )
    for (total, name), forecasts in found.items():
        truth = Outcomes(len(keys.values), options.but(total=total), cuts).truth()
        figures = (
            score(truth, truth.aligned(forecasts), LEVELS, LEVELS)
            .query("segment == 'all'")
            .set_index("metric")["value"]
        )
        if "below_0.9" not in figures:
            raise SystemExit("No sum has actuals for all of its series. Give more --windows, or a --sum-by.")
        coverage = figures["below_0.9"] - figures["below_0.1"]
        print(
            f"{'totals' if total else 'steps':<8}{name:<20}WQL {figures['WQL']:.4f}, 80% interval covers {coverage:.1%}"
        )
