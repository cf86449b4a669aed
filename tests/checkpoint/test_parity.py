"""Our forecasts against chronos-forecasting's, on the same weights."""

import numpy as np
import pytest
import torch
from chronos import Chronos2Pipeline
from helpers import TOY, random_network

from chronoforge.batch import Scaling, Windows
from chronoforge.checkpoint.folder import Notes, read_model, write_model
from chronoforge.checkpoint.locate import locate_model
from chronoforge.forecast.inference import predict_windows
from chronoforge.model.block import Execution

pytestmark = [pytest.mark.filterwarnings("ignore:We recommend"), pytest.mark.xdist_group("published")]


def both(folder):
    return read_model(folder).freeze(torch.device("cpu"), Execution()), Chronos2Pipeline.from_pretrained(folder)


@pytest.fixture(scope="module")
def published():
    return both(locate_model("amazon/chronos-2"))


def make_windows(groups, roles, history, horizon, lengths=None, gaps=False):
    rng = np.random.default_rng(0)
    steps = np.arange(history + horizon)
    values = 20 + 5 * np.sin(steps / rng.uniform(2, 9, (len(groups), 1))) + rng.normal(size=(len(groups), len(steps)))
    for row, length in enumerate(lengths or []):
        values[row, : history - length] = np.nan
    if gaps:
        values[:, :history][rng.random((len(groups), history)) < 0.1] = np.nan
        values[0, history - 60 : history - 20] = np.nan
    roles = np.array(list(roles))
    return Windows(values.astype(np.float32), history, np.array(groups), roles == "k", roles == "t")


def reference_forecast(pipeline, windows):
    history, future = np.split(windows.values, [windows.history], axis=1)
    if not windows.scored.all():
        names = {row: f"c{row}" for row in np.flatnonzero(~windows.scored)}
        task = {
            "target": history[windows.scored],
            "past_covariates": {name: history[row] for row, name in names.items()},
            "future_covariates": {name: future[row] for row, name in names.items() if windows.known[row]},
        }
        inputs = [task]
    else:
        inputs = [history[windows.groups == group] for group in np.unique(windows.groups)]
    return torch.cat(pipeline.predict(inputs, prediction_length=windows.horizon)).numpy().transpose(0, 2, 1)


def scaled_gap(ours, theirs, windows):
    scaling = Scaling.of(windows.values[windows.scored, : windows.history])
    ours, theirs = (np.arcsinh((x - scaling.mean[..., None]) / scaling.deviation[..., None]) for x in (ours, theirs))
    return np.abs(ours - theirs).max()


CASES = {
    "univariate, ragged": make_windows([0, 1, 2, 3], "tttt", 300, 24, lengths=[300, 77, 16, 3]),
    "univariate, missing values": make_windows([0, 1], "tt", 200, 10, gaps=True),
    "multivariate": make_windows([0, 0, 0, 1, 1], "ttttt", 150, 40, gaps=True),
    "covariates": make_windows([0, 0, 0, 0, 0], "ttpkk", 130, 21, gaps=True),
}


@pytest.mark.parametrize("case", CASES)
def test_published_weights_give_the_reference_forecast(published, case):
    network, pipeline = published
    windows = CASES[case]
    assert scaled_gap(predict_windows(network, windows), reference_forecast(pipeline, windows), windows) < 1e-4


def test_cross_learning_on_ragged_series_matches(published):
    network, pipeline = published
    lengths = [200, 90, 17]
    windows = make_windows([0, 0, 0], "ttt", 200, 20, lengths=lengths)
    inputs = [row[200 - length : 200] for row, length in zip(windows.values, lengths, strict=True)]
    theirs = torch.cat(pipeline.predict(inputs, prediction_length=20, cross_learning=True)).numpy().transpose(0, 2, 1)
    assert scaled_gap(predict_windows(network, windows), theirs, windows) < 1e-4


def test_horizon_past_1024_matches(published):
    network, pipeline = published
    windows = make_windows([0], "t", 100, 1050)
    assert scaled_gap(predict_windows(network, windows), reference_forecast(pipeline, windows), windows) < 1e-4


@pytest.mark.parametrize("changes", [{}, {"asinh": False}, {"output_patches": 1, "context": 136}])
@pytest.mark.parametrize("case", CASES)
def test_exported_model_forecasts_alike_in_the_reference(tmp_path, case, changes):
    network = random_network(TOY.but(**changes))
    windows = CASES[case]
    if windows.history > network.architecture.context:
        cut = windows.history - network.architecture.context
        windows = Windows(windows.values[:, cut:], windows.history - cut, windows.groups, windows.known, windows.scored)
    write_model(tmp_path, network.architecture, network.state_dict(), Notes())
    reloaded, pipeline = both(tmp_path)
    theirs = reference_forecast(pipeline, windows)
    assert scaled_gap(predict_windows(network, windows), theirs, windows) < 1e-4
    assert scaled_gap(predict_windows(reloaded, windows), theirs, windows) < 1e-4
