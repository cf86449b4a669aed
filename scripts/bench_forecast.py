"""Time a forecast from a table beside chronos-forecasting's `predict_df`, on the same weights and threads.

python scripts/bench_forecast.py [--series 100] [--repeats 2]
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
import torch
from chronos import Chronos2Pipeline

from chronoforge import Forecaster

MODEL, HORIZON = "amazon/chronos-2", 28


def sales(lengths: np.ndarray) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    days = [pd.date_range(end="2025-01-01", periods=length) for length in lengths]
    return pd.concat(
        pd.DataFrame({"item_id": n, "timestamp": when, "target": rng.gamma(3, 9, len(when))})
        for n, when in enumerate(days)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    tables = {
        "1 series of 256": sales(np.array([256])),
        f"{arguments.series} series of 256": sales(np.full(arguments.series, 256)),
        f"{arguments.series} series of 32 to 1024": sales(np.geomspace(32, 1024, arguments.series).astype(int)),
    }
    sides = {}
    for precision, dtype in (("fp32", torch.float32), ("bf16", torch.bfloat16)):
        reference = Chronos2Pipeline.from_pretrained(MODEL, dtype=dtype)
        sides[f"reference {precision}"] = partial(reference.predict_df, prediction_length=HORIZON)
        sides[f"ours {precision}"] = partial(Forecaster.load(MODEL, precision).predict, horizon=HORIZON, id="item_id")
    best = pd.DataFrame(np.inf, list(tables), list(sides))
    for _ in range(arguments.repeats):
        for name, table in tables.items():
            for side, forecast in sides.items():
                began = time.perf_counter()
                forecast(table)
                best.loc[name, side] = min(best.loc[name, side], time.perf_counter() - began)
    print("Seconds, best of each:", best.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
