"""One model on one table: forecasts from any origins, as steps or totals, calibrated or not."""

from collections.abc import Iterator

import numpy as np

from chronoforge.data.grouping import grouped
from chronoforge.data.panel import Panel
from chronoforge.data.pieces import filled
from chronoforge.data.tables.reading import Cut
from chronoforge.data.tables.table import Table
from chronoforge.errors import InputError
from chronoforge.forecast.calibration import Calibration, EarlierScores
from chronoforge.forecast.engine import Chunk, forecast_chunks
from chronoforge.forecast.explaining import explained
from chronoforge.forecast.notices import Notices
from chronoforge.forecast.options import Options
from chronoforge.forecast.output import Forecast
from chronoforge.forecast.quantiles import at_levels, at_scores, mean_of
from chronoforge.forecast.totals import as_totals
from chronoforge.model.hardware import keeping_freed_memory
from chronoforge.model.network import Network
from chronoforge.progress import Bar

MAX_FORECAST_VALUES = 2_000_000_000


class Predictor:
    def __init__(self, network: Network, table: Table, options: Options, earlier: EarlierScores | None = None) -> None:
        self.network, self.table, self.options = network.rerouted(options.routing), table, options
        self.levels, self.seasons = np.array(network.architecture.quantiles), seasons_of(table, options)
        self.shape = (len(table.spec.target_names), 1 if options.total else options.horizon)
        self.calibration = Calibration(table, self.levels, options.horizon, self.shape, self._run, earlier)

    def forecast(self, origins: np.ndarray, notices: Notices | None = None) -> Forecast:
        """Forecast every series from its origin. One whose origin is not past its start gets NaN."""
        wanted, shape = np.unique(self.options.quantiles), (len(origins), *self.shape)
        if np.prod(shape) * (len(wanted) + 1) > MAX_FORECAST_VALUES:
            raise InputError(
                f"A forecast may hold {MAX_FORECAST_VALUES:,} numbers. Split the table or shorten --horizon."
            )
        scores = self.calibration.corrected_scores(origins) if self.options.calibrate else None

        def run(panel: Panel, origins: np.ndarray, notices: Notices | None = None) -> tuple[np.ndarray, np.ndarray]:
            mean, quantiles = filled(shape, np.nan), filled((*shape, len(wanted)), np.nan)
            for chunk in self._run(origins, panel):
                found, means = chunk.quantiles, chunk.summed_means
                if scores is not None:
                    found, means = at_scores(found, self.levels, scores[chunk.series, :, None]), None
                    found = np.maximum(found, chunk.floors[..., None, None])
                mean[chunk.series] = mean_of(found, self.levels) if means is None else means
                quantiles[chunk.series] = at_levels(found, self.levels, wanted)
                if notices:
                    notices.review(self.table, origins, chunk)
            return mean, quantiles

        options, (mean, quantiles) = self.options, run(self.table.panel, origins, notices)
        effects = {}
        if options.explain:
            in_groups = options.together or options.similar > 0
            effects = explained(self.table, origins, options.horizon, mean, lambda *cut: run(*cut)[0], in_groups)
        return Forecast(self.table, origins, wanted, mean, quantiles, options.horizon, effects)

    def _run(self, origins: np.ndarray, panel: Panel | None = None) -> Iterator[Chunk]:
        options, panel = self.options, panel or self.table.panel
        members = grouped(panel, origins, options, options.horizon, self.seasons, options.group_rows)
        chunks = forecast_chunks(self.network, panel, members, options.horizon, options.context, options.allow_negative)
        with keeping_freed_memory(), Bar(total=len(origins), unit="series") as progress:
            for chunk in chunks:
                yield as_totals(chunk, panel.columns, self.levels, self.seasons) if options.total else chunk
                progress.update(len(chunk.series))


def by_step(
    network: Network, cut: Cut, options: Options, notices: Notices | None, earlier: EarlierScores | None = None
) -> tuple[Forecast, np.ndarray]:
    """What sample paths are drawn from: all of the model's quantiles for each step, and its past errors."""
    predictor = Predictor(
        network, cut.table, options.but(total=False, quantiles=network.architecture.quantiles), earlier
    )
    return predictor.forecast(cut.origins, notices), predictor.calibration.past_errors(cut.origins)


def seasons_of(table: Table, options: Options) -> np.ndarray:
    return np.full(len(table.ids), options.season) if options.season else table.timeline.seasons()
