"""Splitting each mean into a baseline and one effect for each covariate."""

from collections.abc import Callable, Iterator

import numpy as np

from chronoforge.data.panel import Panel
from chronoforge.data.pieces import joined
from chronoforge.data.tables.table import Table
from chronoforge.errors import notice

RECENT_STEPS = 104  # of history, at least, that show what is usual
MOSTLY_ON = 0.75  # such a flag is one like `open`, whose usual state is on


def neutral_values(table: Table, origins: np.ndarray, index: int, horizon: int) -> np.ndarray:
    """(series,) a known column when nothing special happens: a flag off, the commonest label, or the median."""
    column, history = table.panel.columns[index], max(RECENT_STEPS, 4 * horizon)
    recent = np.sort(table.panel.cut(table.timeline.series, origins, history, 0, np.array([index]))[:, 0])
    seen = (~np.isnan(recent)).sum(axis=1)
    if column.categorical:
        if "" in (labels := table.categories[column.name]):
            return np.full(len(recent), float(labels.index("")))
        places = np.arange(history)
        run_starts = np.maximum.accumulate(places * (np.diff(recent, prepend=np.nan) != 0), axis=1)
        return recent[np.arange(len(recent)), (places - run_starts).argmax(axis=1)]
    flag = np.isin(recent, (0, 1)).sum(axis=1) == seen
    usual = recent[np.arange(len(recent)), np.maximum(seen - 1, 0) // 2]
    return np.where(flag & (seen > 0), np.nansum(recent, axis=1) >= MOSTLY_ON * seen, usual)


def explained(
    table: Table,
    origins: np.ndarray,
    horizon: int,
    mean: np.ndarray,
    means_of: Callable[[Panel, np.ndarray], np.ndarray],
    grouped: bool,
) -> dict[str, np.ndarray]:
    """`baseline` and each `effect_NAME`, shaped as `mean`, to which they add up.

    An effect is what its covariate alone adds to the baseline, in which the known ones are neutral and the past ones
    absent. What several add only together is shared out by the sizes of their effects. `means_of` forecasts a panel
    from the given origins. A series is spared each pass whose result is known, unless it is `grouped` with others.
    """
    panel = table.panel
    plain, neutral, active = panel.copy(), {}, []

    def places(index: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if panel.columns[index].role == "known":
            return panel.spans(index, origins, origins + horizon * (origins > 0))
        return panel.spans(index, 0 * origins, origins)

    for index in panel.with_role("known", "past"):
        neutral[index], changed = np.full(len(origins), np.nan), np.zeros(len(origins), bool)
        if panel.columns[index].role == "known":
            neutral[index] = joined(
                neutral_values(some, origins[part], index, horizon) for part, some in table.pieces()
            )
        for series, address in places(index):
            plain.values[address] = neutral[index][series]
            changed[series[(plain.values[address] != panel.values[address]) & ~np.isnan(panel.values[address])]] = True
        active.append(changed | (grouped and changed.any()))
    _mention_neutral(table, neutral, origins)
    count = np.sum(active, axis=0) if active else np.zeros(len(origins))

    def means_where(wanted: np.ndarray) -> np.ndarray:
        return np.where(wanted[:, None, None], means_of(plain, origins * wanted), mean) if wanted.any() else mean

    baseline, effects = means_where(count > 0), np.zeros((len(neutral), *mean.shape))
    for effect, index, acts in zip(effects, neutral, active, strict=True):
        for _, address in places(index):
            plain.values[address] = panel.values[address]
        effect[acts] = (means_where(acts & (count > 1)) - baseline)[acts]
        for series, address in places(index):
            plain.values[address] = neutral[index][series]
    sizes = np.abs(effects) + 1e-300 * np.reshape(active, (len(neutral), len(origins), 1, 1))
    effects += (mean - baseline - effects.sum(axis=0)) * (sizes / np.maximum(sizes.sum(axis=0), 1e-300))
    names = [f"effect_{panel.columns[index].name}" for index in neutral]
    return {"baseline": baseline, **dict(zip(names, effects, strict=True))}


def _mention_neutral(table: Table, neutral: dict[int, np.ndarray], origins: np.ndarray) -> None:
    series, stated = np.flatnonzero(origins > 0), []
    for index, column in enumerate(table.panel.columns):
        if column.role == "known":
            values = np.unique(neutral[index][series])
            values, labels = values[~np.isnan(values)], table.categories.get(column.name)
            shown = [repr(labels[int(code)]) for code in values[:3]] if labels else [f"{x:g}" for x in values]
            usual = (
                shown[0]
                if len(shown) == 1
                else f"each series' usual value, from {shown[0]} to {shown[-1]}"
                if shown
                else "unknown"
            )
            stated.append(f"{column.name!r} at {usual}")
        elif column.role == "past":
            stated.append(f"no {column.name!r}")
    notice(f"the baseline is the forecast with {'; '.join(stated)}." if stated else "there is no covariate to explain.")
