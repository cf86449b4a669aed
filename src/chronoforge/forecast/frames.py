"""Giving a forecast back as the kind of frame that came in."""

from collections.abc import Iterable
from typing import Any

import narwhals as nw
import pandas as pd
import pyarrow as pa

from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.opening.files import is_frame, is_ray_dataset
from chronoforge.data.tables.parsing.shapes import settled
from chronoforge.data.tables.reading import open_table
from chronoforge.forecast.options import Options


def like(given: Any, pieces: Iterable[pd.DataFrame]) -> Any:
    if is_ray_dataset(given):
        import ray

        tables = (pa.Table.from_pandas(piece, preserve_index=False).replace_schema_metadata() for piece in pieces)
        return ray.data.from_arrow_refs([ray.put(table) for table in tables])
    frame = pd.concat(pieces, ignore_index=True)
    if isinstance(given, pd.DataFrame | pd.Series) or not is_frame(given):
        return frame
    theirs = nw.from_native(given)
    converted = nw.from_arrow(pa.Table.from_pandas(frame, preserve_index=False), backend=theirs.implementation)
    return (converted.lazy() if isinstance(theirs, nw.LazyFrame) else converted).to_native()


def is_empty(given: Any) -> bool:
    if isinstance(given, pd.DataFrame | pd.Series):
        return not len(given)
    if is_ray_dataset(given):
        return not given.take(1)
    return is_frame(given) and not len(nw.from_native(given).lazy().head(1).collect())


def empty_forecast(given: Any, spec: TableSpec, options: Options) -> pd.DataFrame:
    """The columns that a forecast would have, as a worker needs them for an empty partition."""
    cells = open_table(given, [spec], options.sum_by)
    spec = settled(spec, cells)
    keys = [name for name in options.sum_by or spec.id or [] if name in cells]
    columns = {name: cells.columns[name].to_pandas() for name in keys}
    time = cells.columns[spec.time_names[0]].type if spec.time_names[0] in cells else pa.null()
    kind = pa.int64() if pa.types.is_integer(time) else pa.timestamp("us", getattr(time, "tz", None))
    columns |= {spec.time_names[0]: pa.array([], kind).to_pandas(), "target_name": pd.Series(dtype=str)}
    covariates = [*spec.known, *spec.past, *["holidays"] * bool(spec.holidays)]
    effects = ["baseline", *(f"effect_{name}" for name in covariates)] * options.explain
    numbers = ["mean", *map(str, sorted(set(options.quantiles))), *effects]
    return pd.DataFrame(columns | {name: pd.Series(dtype=float) for name in numbers})
