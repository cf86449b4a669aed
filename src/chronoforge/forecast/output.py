"""A finished forecast as a table, a file or a plot."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from chronoforge.data.pieces import slices
from chronoforge.data.tables.steps.grid import DAY, SECOND
from chronoforge.data.tables.table import Table
from chronoforge.errors import InputError
from chronoforge.forecast.writing import write_frames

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

    def frame(self) -> pd.DataFrame:
        return pd.concat(self.frames(), ignore_index=True)

    def frames(self) -> Iterator[pd.DataFrame]:
        return map(self.frame_of, self.pieces())

    def write(self, path: Path | None) -> None:
        """To a file, or as CSV to standard output."""
        write_frames(self.frames(), path, self._finest_times())

    def pieces(self) -> Iterator[slice]:
        return slices(len(self.origins), self.mean[0].size * (len(self.levels) + len(self.effects) + 8))

    def frame_of(self, part: slice, **more: Any) -> pd.DataFrame:
        spec, timeline = self.table.spec, self.table.timeline
        series, target, step = np.indices(self.mean[part].shape).reshape(3, -1)
        series += part.start
        columns = {name: labels.array.take(series) for name, labels in self.table.ids.items()}
        columns[spec.time_names[0]] = timeline.clock.stamps(timeline.ticks(series, self.origins[series] + step))
        added = {"target_name": pd.Index(spec.target_names).take(target), **more, "mean": self.mean[part].ravel()}
        added |= dict(zip(map(str, self.levels.tolist()), self.quantiles[part].reshape(len(series), -1).T, strict=True))
        added |= {name: values[part].ravel() for name, values in self.effects.items()}
        if clashing := [name for name in added if name in columns]:
            raise InputError(f"Column {clashing[0]!r} has the name of a forecast column. Rename it.")
        frame, forecast = pd.DataFrame(columns | added), self.origins[series] > 0
        return frame if forecast.all() else frame[forecast].reset_index(drop=True)

    def _finest_times(self) -> pd.Index:
        """Any with a time of day, or with parts of a second. If one has, all are spelled so."""
        timeline, series = self.table.timeline, np.flatnonzero(self.origins > 0)
        steps = range(min(self.mean.shape[2], 2))
        ticks = np.concatenate([timeline.ticks(series, self.origins[series] + step) for step in steps])
        wall = timeline.clock.wall(ticks)
        return timeline.clock.stamps(ticks[[(wall % unit).argmax() for unit in (DAY, SECOND, 1000)]])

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
