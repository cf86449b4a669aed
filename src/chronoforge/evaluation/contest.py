"""Everything that is forecast at one cutoff of a backtest."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chronoforge.data.tables.parsing.keys import Keys
from chronoforge.data.tables.reading import Cut
from chronoforge.evaluation.own import Own
from chronoforge.evaluation.rivals import Baselines
from chronoforge.evaluation.rolling import Rolling
from chronoforge.forecast.calibration import EarlierScores
from chronoforge.forecast.notices import Notices
from chronoforge.forecast.options import Options
from chronoforge.forecast.output import Forecast, shown_history
from chronoforge.forecast.predictor import Predictor, by_step
from chronoforge.forecast.sums import Sums, mention_idle
from chronoforge.model.network import Network


class Entrant(NamedTuple):
    network: Network
    options: Options
    reading: int  # which of a cutoff's cuts it reads


class Contest:
    def __init__(
        self,
        rolling: Rolling,
        options: Options,
        entrants: Mapping[str, Entrant],
        own: Mapping[str, Own],
        sums: Keys | None,
    ) -> None:
        self.options, self.entrants, self.own, self.sums = options, entrants, own, sums
        # Sums are made of forecasts by step.
        self.part_options = options.but(total=options.total and not sums)
        self.baselines, self.notices = Baselines(rolling, self.part_options), Notices(rolling.rows.ids)
        self.earlier: dict[tuple[str, str], EarlierScores] = defaultdict(dict)
        self.idle: list[int] = []
        self.forecasts: dict[str, list[Forecast]] = defaultdict(list)
        self.without: dict[str, list[Forecast]] = defaultdict(list)  # the first entrant's, by the covariate it lacks

    def add(self, window: int, cuts: tuple[Cut, ...], drop_covariates: bool) -> Cut:
        """Forecast from one cutoff, and give what is scored there. The first of the `cuts` has every column."""
        sums = Sums(cuts[0], self.sums, self.options.horizon) if self.sums else None
        scored = sums.cut if sums else cuts[0]
        self.idle += sums.idle.tolist() if sums else []
        # Only what a plot shows is kept, or memory would grow by a whole table with each window.
        history = shown_history(self.options.horizon, self.options.total)
        shown = scored.table.around(scored.origins, history, self.options.horizon)
        errors: list[np.ndarray] = []

        def kept(forecast: Forecast) -> Forecast:
            return replace(forecast, table=shown, origins=np.full(len(scored.origins), history))

        def run(name: str, cut: Cut, lacking: str = "") -> Forecast:
            (network, options, _), earlier = self.entrants[name], self.earlier[name, lacking]
            notices = None if lacking else self.notices
            if not sums:
                return kept(Predictor(network, cut.table, options, earlier).forecast(cut.origins, notices))
            parts, past = by_step(network, cut, options, notices, earlier)
            errors.append(past)
            return kept(sums.of(parts, past, options))

        for place, (name, entrant) in enumerate(self.entrants.items()):
            cut = cuts[entrant.reading]
            self.forecasts[name].append(run(name, cut))
            for index in cut.table.panel.with_role("known", "past") if drop_covariates and not place else []:
                covariate = cut.table.panel.columns[index].name
                self.without[covariate].append(run(name, _blanked(cut, index), covariate))
        others = {name: own.forecast(cuts[0], self.part_options) for name, own in self.own.items()}
        for name, forecast in (others | self.baselines.forecast(window, cuts[0])).items():
            if sums:  # by the first model's errors, as these have none of their own
                forecast = sums.of(
                    forecast, errors[0] if errors else np.zeros((*forecast.mean.shape[:2], 1)), self.options
                )
            self.forecasts[name].append(kept(forecast))
        return scored

    def tell(self) -> None:
        self.notices.tell()
        mention_idle(self.notices.ids, np.array(self.idle))


def _blanked(cut: Cut, index: int) -> Cut:
    panel = cut.table.panel.copy()
    for _, address in panel.spans(index, 0 * panel.lengths, panel.lengths):
        panel.values[address] = np.nan
    return Cut(replace(cut.table, panel=panel), cut.origins)
