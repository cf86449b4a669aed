import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng

from chronoforge.batch import Windows
from chronoforge.config.architecture import KINDS
from chronoforge.config.sources import GeneratorSpec
from chronoforge.data.augment import augment, mix_up
from chronoforge.data.draws import Request
from chronoforge.data.synthetic.drills import drills
from chronoforge.data.synthetic.families import FAMILIES, stationary_draw
from chronoforge.data.synthetic.groups import driven, system
from chronoforge.data.synthetic.parts import normal, recurrence, season, standardised
from chronoforge.data.synthetic.source import SyntheticSource


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", FAMILIES)
@given(st.sampled_from(KINDS), st.integers(2, 600), st.integers(1, 64), st.integers(0, 2**32))
def test_every_generator_gives_finite_seeded_groups_at_any_length(family, kind, history, horizon, seed):
    draw = SyntheticSource(GeneratorSpec(synthetic=family)).plan(
        Request(kind, history, horizon, 200, 16, 12), default_rng(seed)
    )
    windows = draw.build(default_rng(draw.seed))
    assert windows.values.shape[1] == history + horizon
    assert np.isfinite(windows.values[:, history - 1 :]).all()
    assert np.array_equal(windows.values, draw.build(default_rng(draw.seed)).values, equal_nan=True)
    assert kind == "covariate" or windows.scored.all()


@given(st.integers(1, 70), st.booleans())
def test_recurrence_matches_a_loop(length, varying):
    rng = default_rng(length)
    keep, inputs = rng.uniform(-1, 1, (3, length if varying else 1)), normal(rng, 3, length)
    expected = inputs.copy()
    for t in range(1, length):
        expected[:, t] += keep[:, t if varying else 0] * expected[:, t - 1]
    np.testing.assert_allclose(recurrence(keep, inputs), expected, atol=1e-4)


def test_fft_draws_have_the_kernels_covariance():
    def kernel(lag):
        return np.exp(-((lag / 10) ** 2)) + np.exp(-3 * np.sin(np.pi * lag / 7) ** 2 - (lag / 25) ** 2)

    draws = stationary_draw(default_rng(0), np.tile(kernel(np.arange(49.0)), (20_000, 1)), 32)
    np.testing.assert_allclose(np.cov(draws.T), kernel(np.subtract.outer(np.arange(32), np.arange(32))), atol=0.1)


def test_a_season_repeats_at_its_period():
    x = season(default_rng(0), np.array([[7], [12], [168]], np.float32), 2000)
    for row, period in zip(x, (7, 12, 168), strict=True):
        assert row.std() > 0.1
        assert np.array_equal(row[period:], row[:-period])


def drawn(kind, history, rows, seed=0, max_group=2, **spec):
    """About `rows` rows, with a horizon of 24."""
    request = Request(kind, history, 24, rows * (2 + -(-history // 24)), 24, max_group)
    draw = SyntheticSource(GeneratorSpec(**spec)).plan(request, default_rng(seed))
    return draw.build(default_rng(draw.seed))


def periods_in(x, shortest, longest):
    """Every row must repeat at one of these lags."""
    gaps = np.array([np.abs(x[:, lag:] - x[:, :-lag]).mean(axis=1) for lag in range(shortest, longest + 1)])
    assert (gaps.min(axis=0) < 0.35).all()
    return set((gaps < 1.15 * gaps.min(axis=0)).argmax(axis=0) + shortest)


@pytest.mark.filterwarnings("error")
@given(
    st.sampled_from(["drills", "mixed"]),
    st.none() | st.tuples(st.integers(2, 700), st.integers(2, 700)),
    st.booleans(),
    st.integers(2, 600),
    st.integers(0, 2**32),
)
def test_drills_own_periods_and_decoys_are_finite_at_any_length(name, periods, decoys, history, seed):
    spec = {"synthetic": name, "periods": periods, "decoys": decoys}
    for kind in SyntheticSource(GeneratorSpec(**spec)).kinds:
        windows = drawn(kind, history, 12, seed, max_group=16, **spec)
        assert windows.history <= history and np.isfinite(windows.values[:, windows.history - 1 :]).all()


def test_a_sources_own_periods_fill_their_range_and_repeat_in_the_history():
    assert {17, 31, 37, 73} <= periods_in(
        drawn("univariate", 200, 600, synthetic="drills", periods=(17, 400)).values, 17, 100
    )
    weekly = drawn("univariate", 2000, 50, synthetic="repeating", periods=(52, 52))
    changes = np.diff(weekly.values)
    ties = [correlation(changes[:, lag:], changes[:, :-lag]).mean() for lag in range(2, 60)]
    assert 78 <= weekly.history <= 364 and np.argmax(ties) + 2 == 52


@pytest.mark.parametrize("kind", ["covariate", "cross_learning"])
def test_decoys_tell_nothing_about_their_groups_target(kind):
    def median_tie(decoys):
        ties = []
        for seed in range(30):
            windows = drawn(kind, 1000, 16, seed, synthetic="trend_season", decoys=decoys)
            changes = np.diff(windows.values[np.isfinite(windows.values).all(axis=1)])
            groups = windows.groups[np.isfinite(windows.values).all(axis=1)]
            ties += correlation(changes[:-1], changes[1:])[groups[:-1] == groups[1:]].tolist()
        return np.median(ties)

    assert median_tie(True) < 0.04 and median_tie(False) > 0.15


def test_drills_repeat_rare_seasons_and_follow_their_covariates_closely():
    assert {7, 24, 52, 168, 288} <= periods_in(drawn("univariate", 1000, 600, synthetic="drills").values, 1, 400)
    x = drills(default_rng(0), np.full((600, 1), 7), 2, 124)[0]
    ties = (standardised(x[:, 0]) * standardised(x[:, 1])).mean(axis=1)
    assert min((ties > 0.9).mean(), (ties < -0.9).mean(), (np.abs(ties) < 0.2).mean()) > 0.1


def white(rng, period, length):
    return normal(rng, len(period), length)


def correlation(a, b):
    return np.abs((standardised(a) * standardised(b)).mean(axis=-1))


def test_some_covariates_matter_some_do_not_and_some_are_labels():
    blocks = [driven(default_rng(seed), white, 8, 2, 2000, 16) for seed in range(120)]
    ties = np.concatenate([correlation(x[:, 0], x[:, 1]) for x, columns in blocks if columns[1].role == "known"])
    assert (ties > 0.3).mean() > 0.4
    assert (ties < 0.05).mean() > 0.1
    assert {(c[1].role, c[1].categorical) for _, c in blocks} >= {("known", True), ("known", False), ("past", False)}


def test_some_past_covariates_echo_the_target_and_no_known_one_does():
    copies = {"known": 0, "past": 0}
    for seed in range(100):
        x, columns = driven(default_rng(seed), white, 8, 3, 500, 16)
        for row, column in enumerate(columns):
            if (
                column.name == "echo"
                and correlation(x[:, 1], x[:, row]).mean() < correlation(x[:, 0], x[:, row]).mean()
            ):
                copies[column.role] += 1
    assert copies["past"] > 5
    assert copies["known"] == 0


def test_variables_are_tied_at_one_time_or_with_a_lag():
    x = system(default_rng(0), white, 100, 2, 1000, 16)
    ties = np.array([correlation(x[:, 0], np.roll(x[:, 1], lag, axis=1)) for lag in range(-48, 49)])
    strong, at_once = ties.max(axis=0) > 0.3, ties.argmax(axis=0) == 48
    assert (strong & at_once).sum() > 20
    assert (strong & ~at_once).sum() > 10


@pytest.mark.parametrize("distort", [augment, mix_up])
def test_a_distorted_history_says_nothing_about_the_future(distort):
    values = default_rng(0).normal(size=(300, 80))
    flags = np.arange(300), np.zeros(300, bool), np.ones(300, bool)
    first = distort(Windows(values, 64, *flags), default_rng(1)).values
    second = distort(Windows(values + 50 * (np.arange(80) >= 64), 64, *flags), default_rng(1)).values
    np.testing.assert_array_equal(first[:, :64], second[:, :64])
    assert (first != values).any(axis=1).mean() > 0.1
