"""A finished forecast as a table, a file or a plot."""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from chronoforge.data.tables.opening.folders import PARQUET_SUFFIXES
from chronoforge.data.tables.table import Table
from chronoforge.errors import InputError
from chronoforge.files import atomically

if TYPE_CHECKING:
    from chronoforge.plots import Fan

PLOTTED = 8


@dataclass(frozen=True)
class Forecast:
    table: Table
    origins: np.ndarray  # (series,)
    levels: np.ndarray
    mean: np.ndarray  # (series, target, step)
    quantiles: np.ndarray  # (series, target, step, level)
    horizon: int  # there is one step if this is its total
    effects: dict[str, np.ndarray] = field(default_factory=dict)  # the parts of `mean`, by column name

    def frame(self, **more: Any) -> pd.DataFrame:
        spec, timeline = self.table.spec, self.table.timeline
        series, target, step = np.indices(self.mean.shape).reshape(3, -1)
        columns = {name: labels.array.take(series) for name, labels in self.table.ids.items()}
        columns[spec.time_names[0]] = timeline.clock.stamps(timeline.ticks(series, self.origins[series] + step))
        added = {"target_name": pd.Index(spec.target_names).take(target), **more, "mean": self.mean.ravel()}
        added |= {str(level): self.quantiles[..., index].ravel() for index, level in enumerate(self.levels.tolist())}
        added |= {name: values.ravel() for name, values in self.effects.items()}
        if clashing := [name for name in added if name in columns]:
            raise InputError(f"Column {clashing[0]!r} has the name of a forecast column. Rename it.")
        frame, forecast = pd.DataFrame(columns | added), self.origins[series] > 0
        return frame if forecast.all() else frame[forecast].reset_index(drop=True)

    def plot(self, path: Path) -> None:
        from chronoforge.plots import effects_figure, fan_figure, save_figure

        drawn = np.argwhere(~np.isnan(self.mean[..., 0]))[:PLOTTED]
        fans = [self.fan(series, target) for series, target in drawn]
        effects = [{name: values[*place] for name, values in self.effects.items()} for place in drawn]
        save_figure(effects_figure(fans, effects) if self.effects else fan_figure(fans), path)

    def fan(self, series: int, target: int) -> "Fan":
        from chronoforge.plots import Fan

        table, origin, horizon = self.table, self.origins[[series]], self.horizon
        stride = horizon // self.mean.shape[2]  # a total is drawn after earlier totals
        history = int(min(origin[0], shown_history(horizon, stride > 1))) // stride * stride
        steps = origin + np.arange(-history, horizon, stride)
        ticks, clock = table.timeline.ticks(np.full(len(steps), series), steps), table.timeline.clock
        times = ticks if clock.is_steps else clock.wall(ticks).view("M8[us]")
        title = f"{table.spec.target_names[target]} of {table.name(series)}" + f", {stride}-step totals" * (stride > 1)
        values = table.panel.cut(np.array([series]), origin, history, horizon)[0, target]
        return Fan(title, times, values.reshape(-1, stride).sum(axis=1), self.quantiles[series, target], self.levels)


def shown_history(horizon: int, total: bool) -> int:
    return max((12 if total else 4) * horizon, 60)


def write_frame(frame: pd.DataFrame, path: Path | None) -> None:
    if path is None:
        sys.stdout.flush()
        _write_csv(frame, sys.stdout.buffer)
        return
    with atomically(path) as staged, staged.open("wb") as file:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            frame.to_parquet(file, index=False)
        else:
            _write_csv(frame, file)


def _write_csv(frame: pd.DataFrame, file: BinaryIO) -> None:
    """Arrow formats numbers ten times faster than pandas; labels and times are few, and are spelled once each."""
    cells = []
    for _, column in frame.items():
        if pd.api.types.is_float_dtype(column):
            cells.append(pa.array(column).cast(pa.string()).fill_null(""))
        else:
            codes, labels = pd.factorize(column, use_na_sentinel=False)
            texts = labels.astype(str)
            cells.append(pa.array(map(_csv_cell, texts), pa.string()).take(codes))
    file.write((",".join(map(_csv_cell, frame.columns)) + "\n").encode())
    for start in range(0, len(frame), 1_000_000):
        lines = pc.binary_join_element_wise(*(column[start : start + 1_000_000] for column in cells), ",")
        file.write(("\n".join(lines.to_pylist()) + "\n").encode())


def _csv_cell(text: str) -> str:
    if re.match(r"[=+\-@\t\r]", text) and not re.fullmatch(r"[-+]?[\d.]+", text):
        text = f"'{text}"  # a spreadsheet would run it as a formula
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,;"\t\r\n]', text) else text
