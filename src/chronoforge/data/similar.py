"""Finding the series whose recent history looks most like another's."""

import numpy as np

from chronoforge.data.panel import Panel
from chronoforge.data.windows import target_signal

SPANS = np.array([*range(1, 13), 16, 24, 32, 48, 64])  # how many recent steps are compared
LEVEL_WEIGHT = 0.1  # a tenfold size costs as much as 0.03 of correlation
YOUTH_WEIGHT = 1.0  # a series that has only just begun has little to teach
EXACT_PAIRS = 2**26  # beyond this many (series, candidate) pairs, only the nearest cells of an index are searched
PROBED_CELLS = 12


def nearest(panel: Panel, series: np.ndarray, candidates: np.ndarray, time: int, count: int) -> np.ndarray:
    """(series, count) of the candidates, nearest first, and -1 where too few remain. Reads nothing from `time` on."""
    found = np.full((len(series), count), -1)
    spans = SPANS[np.searchsorted(SPANS, time - panel.starts[series], side="right") - 1]
    for span in np.unique(spans):
        features, seen = _features(panel, candidates, time, span)
        if seen.any():
            asking = series[spans == span]
            queries = _features(panel, asking, time, span)[0]
            queries[:, -1] = 0  # whatever its own age, a series wants old neighbours
            hits = np.append(candidates[seen], -1)[_search(features[seen], queries, count + 1)]
            others_first = np.argsort(hits == asking[:, None], axis=1, kind="stable")
            found[spans == span] = np.take_along_axis(hits, others_first[:, :count], axis=1)
    return found


def _features(panel: Panel, series: np.ndarray, time: int, span: int) -> tuple[np.ndarray, np.ndarray]:
    """Points whose squared distance is 2 - 2 x correlation, plus size and youth; and which series have a value."""
    origins = time - panel.starts[series]
    recent = panel.cut(series, origins, span, 0, panel.with_role("target"))
    observed = (~np.isnan(recent)).sum(axis=(1, 2))
    shape = np.nan_to_num(target_signal(recent))
    length = np.linalg.norm(shape, axis=1, keepdims=True)
    level = np.log((np.nansum(np.abs(recent), axis=(1, 2)) / np.maximum(observed, 1)).clip(1e-30, 1e300))
    youth = 1 - np.minimum(origins / SPANS[-1], 1)
    parts = [shape / np.maximum(length, 1e-6), length < 1e-6, LEVEL_WEIGHT * level, YOUTH_WEIGHT * youth]
    return np.column_stack(parts).astype(np.float32), observed > 0


def _search(points: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    import faiss

    if len(points) * len(queries) <= EXACT_PAIRS:
        return faiss.knn(queries, points, count)[1]
    index = faiss.index_factory(points.shape[1], f"IVF{int(len(points) ** 0.5)},Flat")
    cells = faiss.extract_index_ivf(index)
    cells.nprobe, cells.cp.max_points_per_centroid = PROBED_CELLS, 64
    index.train(points)
    index.add(points)
    return index.search(queries, count)[1]
