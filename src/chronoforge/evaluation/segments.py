"""Segments by a column of the table, which may change from step to step."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from chronoforge.data.tables.opening.cells import Cells
from chronoforge.data.tables.parsing.rows import Rows, read_rows
from chronoforge.errors import InputError
from chronoforge.evaluation.metrics import Labels, for_all_series
from chronoforge.evaluation.rolling import Rolling
from chronoforge.forecast.options import Options

MOST_SEGMENTS, FEW_NUMBERS = 1000, 12


def labels_of(name: str, cells: Cells, rolling: Rolling, ids: pd.DataFrame, options: Options) -> Labels:
    """`ids` are those of what is scored: the series, or their sums."""
    windows = len(rolling.ends)
    if name in ids:
        codes, labels = pd.factorize(ids[name], sort=True)
        return _checked(name, np.broadcast_to(codes[:, None], (windows, len(codes), 1)), list(map(str, labels)))
    if options.sum_by:
        raise InputError(f"Sums can be segmented only by their --sum-by columns, and {name!r} is none.")
    cells.require(name, "Check --segment-by.")
    spec = rolling.rows.spec
    if name in (*spec.target_names, *spec.time_names):
        raise InputError(f"Cannot --segment-by {name!r}, which is a target or the time. Add a column for that.")
    rows = read_rows(cells, spec.but(known=[name], past=[], categorical=[name], holidays=None))
    codes = np.nan_to_num(np.stack(list(_in_horizons(rolling, rows, len(ids)))), nan=-1).astype(np.int64)
    labels = [label or "(empty)" for label in rows.categories[name]]
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce")
    if numbers.count() > FEW_NUMBERS and (numbers % 1 > 0).any():  # a price, rather than a store's number
        thirds = pd.qcut(numbers, 3, duplicates="drop", precision=2).cat
        codes, labels = (
            np.append(thirds.codes, -1)[codes],
            [f"{band.left:g} to {band.right:g}" for band in thirds.categories],
        )
    if options.total:
        codes = np.where((codes == codes[..., :1]).all(axis=-1, keepdims=True), codes[..., :1], len(labels))
        labels = [*labels, "(mixed)"]
    return _checked(name, codes, labels)


def _in_horizons(rolling: Rolling, rows: Rows, count: int) -> Iterator[np.ndarray]:
    for table, origins in rolling.cuts(rows):
        codes = table.panel.cut(table.timeline.series, origins, 0, rolling.horizon, table.panel.with_role("known"))
        yield for_all_series(codes[:, 0], table, count)


def _checked(name: str, codes: np.ndarray, labels: list[str]) -> Labels:
    if len(labels) > MOST_SEGMENTS:
        raise InputError(f"--segment-by {name} has {len(labels):,} values, and the limit is {MOST_SEGMENTS:,}.")
    return Labels(codes, [f"{name}: {label}" for label in labels])
