from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import TOY, sales, write_config
from hypothesis import given
from hypothesis import strategies as st

from chronoforge import InputError
from chronoforge.batch import Windows, pack
from chronoforge.config.architecture import KINDS
from chronoforge.config.loading import load_config
from chronoforge.data.augment import mix_up
from chronoforge.data.corpus.competitions import m1_panel, m3_monthly_panel
from chronoforge.data.corpus.preparing import mention_left_out, prepare_sources
from chronoforge.data.opening import open_sampler
from chronoforge.data.panel import Column
from chronoforge.data.sampler import share_out
from chronoforge.data.windows import build_windows


def make_sampler(seed=0, train=None, **data):
    config = load_config(write_config(data=data, run={"seed": seed}, train=train or {}))
    return open_sampler(config, prepare_sources(config), 16)


def built(sampler, steps):
    return [sampler.build(draw) for step in steps for draw in sampler.plan(step)]


def same(first, second):
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(np.array_equal(a.values, b.values, equal_nan=True) for a, b in pairs)


@pytest.fixture
def clock_table():
    """Ragged series whose values say their day, plus a thousand for each series before them."""
    spans = [(0, 400), (50, 400), (130, 300), (10, 380), (200, 400)]
    parts = [
        pd.DataFrame({"id": n, "timestamp": np.arange(*span), "target": 1000.0 * n + np.arange(*span), "shop": n % 2})
        for n, span in enumerate(spans)
    ]
    pd.concat(parts).to_parquet("clock.parquet")


def test_a_batch_depends_on_seed_and_step_alone(clock_table):
    data = {"sources": [{"synthetic": "mixed"}, {"path": "clock.parquet", "mixup": 0.5}]}
    used = make_sampler(**data)
    built(used, range(9))
    assert same(built(used, [5]), built(make_sampler(**data), [5]))
    assert not same(built(used, [5]), built(used, [6]))
    assert not same(built(used, [5]), built(make_sampler(seed=1, **data), [5]))


@pytest.mark.parametrize("parts", [1, 2, 3, 64])
def test_shares_hold_each_draw_once_and_are_balanced(parts):
    draws = make_sampler(train={"batch_tokens": 65_536}).plan(0)
    shares = share_out(draws, parts)
    assert sorted(draw.seed for share in shares for draw in share) == sorted(draw.seed for draw in draws)
    loads = [sum(draw.tokens for draw in share) for share in shares]
    assert max(loads) - min(loads) <= max(draw.tokens for draw in draws)
    assert sum(loads) == pytest.approx(65_536, rel=0.05)


def test_sources_and_kinds_follow_their_weights_not_their_sizes():
    sales(300, ids=range(200)).to_parquet("large.parquet")
    sales(300).to_parquet("small.parquet")
    sources = [{"path": "large.parquet"}, {"path": "small.parquet"}, {"synthetic": "mixed", "weight": 8}]
    sampler = make_sampler(sources=sources, train={"batch_tokens": 2048})
    tokens = Counter()
    for draw in (draw for step in range(400) for draw in sampler.plan(step)):
        tokens.update({draw.source: draw.tokens, draw.kind: draw.tokens, "all": draw.tokens})
    expected = {"large.parquet": 0.1, "small.parquet": 0.1, **dict(zip(KINDS, (0.4, 0.1, 0.1, 0.4), strict=True))}
    assert {name: tokens[name] / tokens["all"] for name in expected} == pytest.approx(expected, abs=0.025)


def test_a_first_stage_has_its_own_tasks():
    only_covariates = dict.fromkeys(KINDS, 0) | {"covariate": 1}
    stage = {"share": 0.5, "context": 64, "min_horizon": 32, "max_group": 2, "kinds": only_covariates}
    sampler = make_sampler(first_stage=stage, min_horizon=4)
    first, second = built(sampler, range(10)), built(sampler, range(10, 20))
    assert {(part.kind, part.horizon) for part in first} == {("covariate", 32)}
    assert max(part.history for part in first) <= 64 < max(part.history for part in second)
    assert [max(np.bincount(part.groups).max() for part in parts) > 2 for parts in (first, second)] == [False, True]
    assert {part.kind for part in second} == set(KINDS)


def test_a_source_has_its_own_weight_in_the_first_stage():
    sources = [{"synthetic": "mixed", "first_weight": 0}, {"synthetic": "drills", "weight": 1e-9, "first_weight": 1}]
    sampler = make_sampler(sources=sources, first_stage={"share": 0.5, "min_context": 100})
    first, second = ([draw for step in steps for draw in sampler.plan(step)] for steps in (range(10), range(10, 20)))
    assert [{draw.source for draw in draws} for draws in (first, second)] == [{"synthetic drills"}, {"synthetic mixed"}]
    assert {draw.kind for draw in first} == {"univariate", "covariate"}
    assert min(sampler.build(draw).history for draw in first if draw.kind == "univariate") >= 100


def test_a_first_stage_brings_in_no_kind_that_the_run_leaves_out():
    none = dict.fromkeys(KINDS, 0)
    sampler = make_sampler(first_stage={"kinds": none | {"covariate": 1}}, kinds=none | {"multivariate": 1})
    assert {draw.kind for draw in sampler.plan(0)} == {"multivariate"}


def test_known_futures_often_end_inside_a_patch_as_they_do_in_forecasts():
    parts = built(make_sampler(min_horizon=4), range(30))
    assert {part.horizon % 16 for part in parts if part.kind == "univariate"} == {0}
    assert 0.25 < np.mean([part.horizon % 16 > 0 for part in parts if part.known.any()]) < 0.75


def test_no_row_shows_a_scored_rows_future(clock_table):
    kinds = dict.fromkeys(KINDS, 0) | {"cross_learning": 1}
    sampler = make_sampler(sources=[{"path": "clock.parquet", "group_by": "shop"}], kinds=kinds, augment=False)
    seen = Counter()
    for part in built(sampler, range(40)):
        for group in np.unique(part.groups):
            rows = part.select(part.groups == group)
            series, day = np.divmod(rows.values, 1000)
            origins = np.nanmax(day - np.arange(-rows.history, rows.horizon), axis=1)
            (origin,) = set(origins[rows.scored])
            visible = np.where(rows.known[:, None] | (np.arange(day.shape[1]) < rows.history), day, np.nan)
            assert np.nanmax(visible) < origin
            members = np.nanmax(series, axis=1)
            assert len(set(members % 2)) == 1
            if rows.known.any():
                assert rows.scored.sum() == len(set(members)) == 1
            else:
                assert len(set(members)) == len(members)
            seen["examples" if rows.known.any() else f"related {min(len(members), 2)}"] += 1
    assert seen["examples"] > 10
    assert seen["related 2"] > 10


def trained_and_validated(source):
    """The days, as the values say them, that training reads and that validation scores."""
    sampler = make_sampler(sources=[source], augment=False, train={"validation_tokens": 4096})
    validation = [sampler.build(draw, training=False) for draw in sampler.plan_validation()]
    parts = [part.values for part in built(sampler, range(100))], [p.values[p.scored, p.history :] for p in validation]
    return [np.unique(days[~np.isnan(days)]) for days in (np.concatenate([x.ravel() for x in xs]) for xs in parts)]


@pytest.mark.parametrize("layout", ["long", "families", "calendars", "corpus"])
def test_all_of_training_lies_before_all_of_validation(layout):
    spans = {"old": (0, 1000), "young": (800, 1000), "gone": (100, 500), "new": (990, 1000), "other": (300, 1000)}
    parts = [
        pd.DataFrame({"id": name, "day": np.arange(*span), "shop": n % 2, "target": 1e4 * n + np.arange(*span)})
        for n, (name, span) in enumerate(spans.items())
    ]
    table = pd.concat(parts).assign(timestamp=lambda frame: pd.to_datetime(frame["day"], unit="D"))
    if layout == "calendars":
        table = table[(table["id"] != "old") | (table["timestamp"].dt.day_of_week < 5)]
    if layout == "corpus":
        table = table.groupby("id")[["timestamp", "target"]].agg(list)
    table.to_parquet("shop.parquet")
    source = {"path": "shop.parquet", "group_by": ["shop"] * (layout == "families")}
    trained, validated = trained_and_validated(source)
    assert (trained % 1e4).max() < (validated % 1e4).min()
    assert (set(trained // 1e4), set(validated // 1e4)) == ({0, 1, 2, 4}, {0, 1, 3, 4})


def test_series_that_end_at_unrelated_times_each_keep_their_own_end_for_validation():
    parts = [pd.DataFrame({"id": n, "timestamp": np.arange(100 + 90 * n)}) for n in range(5)]
    pd.concat(parts).assign(target=lambda frame: 1e4 * frame["id"] + frame["timestamp"]).to_parquet("m.parquet")
    trained, validated = trained_and_validated("m.parquet")
    assert set(trained // 1e4) == set(validated // 1e4) == set(range(5))
    assert not set(trained) & set(validated)


def test_a_flat_history_is_not_blended_into_other_rows():
    values = np.random.default_rng(0).normal(size=(6, 40))
    values[2] = np.arange(40) == 35
    rows = np.arange(6)
    mixed = mix_up(Windows(values, 32, rows, rows < 0, rows >= 0), np.random.default_rng(0))
    assert np.abs(mixed.values).max() < 5
    assert mixed.values[2].tolist() == values[2].tolist()
    assert not np.allclose(mixed.values[0], values[0], atol=0.2)


def test_the_first_stage_is_shorter_than_the_second():
    stage = {"share": 0.5, "context": 64, "horizon": 16}
    sampler = make_sampler(context=512, horizon=64, first_stage=stage)
    first, second = built(sampler, range(10)), built(sampler, range(10, 20))
    assert max(part.history for part in first) <= 64 < 256 < max(part.history for part in second)
    assert max(part.horizon for part in first) == 16 < max(part.horizon for part in second) == 64


def test_short_series_are_used_and_the_rest_are_reported(caplog):
    pd.concat([sales(5, "a"), sales(2, "b"), sales(9, "c").assign(target=np.nan)]).to_csv("short.csv", index=False)
    sampler = make_sampler(sources=["short.csv"], augment=False)
    mention_left_out(sampler.config, prepare_sources(sampler.config))
    assert "1 series have no target value" in caplog.text
    assert "1 series have fewer than 4" in caplog.text
    assert not pack(built(sampler, [0]), TOY).labels.isnan().all()


def test_a_source_that_has_none_of_the_wanted_kinds_is_refused(clock_table):
    with pytest.raises(InputError, match=r"clock\.parquet can only supply"):
        make_sampler(sources=["clock.parquet"], kinds=dict.fromkeys(KINDS, 0) | {"covariate": 1})


COLUMNS = [Column("y", "target"), Column("event", "known", categorical=True)]


@given(st.integers(0, 2**32), st.sampled_from([3, 10**6]))
def test_categories_are_encoded_from_their_own_windows_history(seed, categories):
    rng = np.random.default_rng(seed)
    block = np.stack([rng.normal(size=(3, 40)), rng.choice(rng.choice(categories, 3, replace=False), (3, 40))], axis=1)
    encoded = build_windows(block, COLUMNS, 30)[0].values[1]

    history, codes = block[0, 0, :30], block[0, 1]
    standard = (history - history.mean()) / history.std()
    expected = [standard[codes[:30] == code].sum() / (1 + (codes[:30] == code).sum()) for code in codes]
    np.testing.assert_allclose(encoded, expected, atol=1e-5)


def test_m1_shares_no_values_with_the_scored_m3_series():
    def shapes(panel):
        """Every run of 12 steps, whatever its scale."""
        series = [panel.series(index)[0] for index in range(len(panel.lengths))]
        runs = np.concatenate([np.lib.stride_tricks.sliding_window_view(x, 12) for x in series if len(x) >= 12])
        runs = runs[(np.diff(runs) != 0).all(axis=1) & (np.diff(runs, 2) != 0).all(axis=1)]
        return {run.tobytes() for run in ((runs - runs[:, :1]) / np.ptp(runs, axis=1, keepdims=True)).round(4) + 0.0}

    m1, m3 = m1_panel(), m3_monthly_panel()
    assert len(m1.lengths) > 800
    assert len(m3.lengths) == 1428
    assert not shapes(m1) & shapes(m3)


def test_retrieved_neighbours_and_aligned_examples_show_nothing_after_the_origin(clock_table):
    source = {"path": "clock.parquet", "similar": 2, "examples": 2, "aligned": True, "season": 7}
    sampler = make_sampler(sources=[source], kinds=None, augment=False, train={"batch_tokens": 2048})
    companions = examples = 0
    for part in built(sampler, range(5)):
        for group in np.unique(part.groups):
            rows = part.select(part.groups == group)
            series, days = np.divmod(rows.values, 1000)
            assert rows.scored.tolist() == [True] + [False] * (len(days) - 1)
            last = days[:, rows.history - 1]
            seen = ~rows.known & ~np.isnan(last)
            assert (last[seen] == last[0]).all()
            assert len(set(series[seen, rows.history - 1])) == seen.sum()
            assert ((last[0] - last[rows.known]) % 7 == 0).all()
            assert (days[rows.known] <= last[0]).all(where=~np.isnan(days[rows.known]))
            companions, examples = companions + seen.sum() - 1, examples + rows.known.sum()
    assert min(companions, examples) > 20
