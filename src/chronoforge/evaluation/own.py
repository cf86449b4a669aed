"""Users' own forecasts in a backtest: a table of them, or a function that makes one at each cutoff."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from chronoforge.data.panel import Column
from chronoforge.data.tables.future import with_plan
from chronoforge.data.tables.opening.cells import Cells
from chronoforge.data.tables.opening.files import TableInput, read_cells
from chronoforge.data.tables.parsing.rows import Rows
from chronoforge.data.tables.reading import Cut
from chronoforge.data.tables.table import blank_panel
from chronoforge.errors import InputError, listing, notice
from chronoforge.evaluation.rivals import finished
from chronoforge.forecast.options import Options
from chronoforge.forecast.output import Forecast

OwnModel: TypeAlias = Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame]  # history and future in, a forecast out
POINTS = ("0.5", "forecast", "mean")


class Own:
    def __init__(self, name: str, given: TableInput | OwnModel, rows: Rows, levels: tuple[float, ...]) -> None:
        self.name, self.rows, self.levels = name, rows, [str(level) for level in levels]
        self.source = given if callable(given) else self._read(given)

    def forecast(self, cut: Cut, options: Options) -> Forecast:
        (table, origins), horizon = cut, options.horizon
        cells = self.source
        if callable(cells):
            future = table.frame(origins, origins + horizon, "known")
            cells = self._read(cells(table.frame(0 * origins, origins, "target", "known", "past"), future))
        names = self._columns(cells)
        distinct = list(dict.fromkeys([*names, *["mean"] * ("mean" in cells)]))
        found = np.stack([self._values(cells, cut, target, distinct, horizon) for target in table.spec.target_names], 1)
        actuals = cut.targets(0, horizon)
        if len(
            missing := np.argwhere(np.isnan(found).any(axis=-1) & ~np.isnan(actuals) & (origins > 0)[:, None, None])
        ):
            series, _, step = missing[0]
            raise InputError(
                f"{self.name} has no forecast for {len(missing):,} actual(s) after a cutoff, the first for "
                f"{table.name(series)} at {table.show(series, origins[series] + step)}. Add them, or lower --windows."
            )
        quantiles = np.sort(found[..., [distinct.index(name) for name in names]])
        forecast = finished(cut, quantiles, options.but(allow_negative=True))
        mean = found[..., distinct.index("mean")] if "mean" in distinct else None
        return (
            forecast if mean is None else replace(forecast, mean=mean.sum(2, keepdims=True) if options.total else mean)
        )

    def _read(self, data: TableInput) -> Cells:
        keys = [*map(str, self.rows.ids.columns), *self.rows.spec.time_names, "target_name"]
        return read_cells(data, list(dict.fromkeys([*keys, *self.levels, *POINTS])), self.name)

    def _columns(self, cells: Cells) -> list[str]:
        """The column to take each level from."""
        lacking, points = (
            [level for level in self.levels if level not in cells],
            [name for name in POINTS if name in cells],
        )
        if not lacking:
            return self.levels
        if not points or any(level in cells for level in self.levels if level != "0.5"):
            raise InputError(
                f"{cells.origin} has no column {listing(lacking)}. Give one for each quantile, or a single `forecast`."
            )
        notice(f"{self.name} has no quantiles, so its {points[0]!r} stands for all. Compare it by MASE, not by SQL.")
        return [points[0]] * len(self.levels)

    def _values(self, cells: Cells, cut: Cut, target: str, names: list[str], horizon: int) -> np.ndarray:
        """(series, step, name). They are matched to series and steps as a plan is."""
        table, targets = cut.table, cut.table.spec.target_names
        if len(targets) > 1 or "target_name" in cells:
            labels = cells.require("target_name", "It must say which target each row is for.").cast(pa.string())
            cells = replace(cells, columns=cells.columns.filter(pc.equal(labels, target)))
        for name in table.ids.columns:
            cells.require(name, "It needs the id columns of the table.")
        timeline = replace(table.timeline, first=table.timeline.first + cut.origins)
        columns, lengths = [Column(name, "known") for name in names], np.full(len(cut.origins), horizon)
        blank = replace(table, timeline=timeline, panel=blank_panel(columns, lengths, timeline, table.families))
        values = with_plan(blank, 0 * lengths, cells, self.rows.times)[0].panel.values
        return values.reshape(len(lengths), len(names), horizon).swapaxes(1, 2)
