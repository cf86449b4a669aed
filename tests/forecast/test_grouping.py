import numpy as np
import pandas as pd
import pytest
from helpers import sales
from hypothesis import given
from hypothesis import strategies as st

from chronoforge import InputError
from chronoforge.config.tables import Grouping, TableSpec
from chronoforge.data import similar
from chronoforge.data.grouping import example_origins, grouped
from chronoforge.data.panel import Column, Panel
from chronoforge.data.tables.reading import read_table
from chronoforge.data.windows import SCORED
from chronoforge.forecast import engine

GROUPINGS = [{"group_by": "shop"}, {"together": True}, {"similar": 2}, {"similar": 1, "group_by": "shop"}]


def shops():
    table = sales(60, "abcdef")
    return table.assign(shop=table["id"].isin(list("abc")), promo=table.index % 7 == 3)


def of(forecast, ids):
    return forecast[forecast["id"].isin(list(ids))]["mean"].to_numpy()


def disturbed(table, rows):
    return table.assign(target=table["target"].where(~rows, table["target"] * (1.5 + np.sin(table.index))))


def test_a_group_forecasts_as_its_series_would_as_targets_of_one_table(toy):
    table = shops()
    wide = table.pivot(index="timestamp", columns="id", values="target").reset_index()
    expected = toy.predict(wide, 5, target=list("abc"))["mean"]
    np.testing.assert_allclose(of(toy.predict(table, 5, group_by="shop"), "abc"), expected, rtol=1e-5)


@pytest.mark.parametrize("options", [{"group_by": "shop"}, {"group_by": "shop", "similar": 2}])
def test_a_series_depends_on_its_own_group_only(toy, options):
    table = shops()
    before, after = (toy.predict(t, 5, **options) for t in (table, disturbed(table, table["id"] == "f")))
    assert np.array_equal(of(before, "abc"), of(after, "abc"))
    assert not np.allclose(of(before, "d"), of(after, "d"))


@pytest.mark.parametrize("options", GROUPINGS)
def test_a_series_that_ends_early_sees_nothing_later_of_the_others(toy, options):
    table = shops()
    later = table["timestamp"] >= "2024-02-10"
    ragged = table[~later | (table["id"] != "a")]
    forecast = of(toy.predict(ragged, 5, **options), "a")
    assert np.array_equal(forecast, of(toy.predict(disturbed(ragged, later[ragged.index]), 5, **options), "a"))
    np.testing.assert_allclose(forecast, of(toy.predict(table[~later], 5, **options), "a"), rtol=1e-5)
    assert not np.allclose(forecast, of(toy.predict(ragged, 5), "a"))


@pytest.mark.parametrize("options", [*GROUPINGS, {"examples": 2}])
def test_series_keep_their_covariates_when_grouped(toy, options):
    history, plan = (shops().query(f"timestamp {side} '2024-02-25'") for side in ("<", ">="))
    plans = plan, plan.assign(promo=plan["promo"] | (plan["id"] == "a"))
    plain, promoted = (toy.predict(history, 5, known="promo", future=future, **options) for future in plans)
    assert len(plain) == 30
    assert not np.allclose(of(plain, "a"), of(promoted, "a"))


@pytest.mark.parametrize("options", [*GROUPINGS, {"examples": 2, "aligned": True, "together": True}])
def test_row_order_and_chunk_size_do_not_matter(toy, options, monkeypatch):
    table = shops().drop(range(60, 100))
    expected = toy.predict(table, 5, total=True, **options)
    monkeypatch.setitem(engine.CHUNK_ACTIVATIONS, "cpu", 1)
    shuffled = table.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(toy.predict(shuffled, 5, total=True, **options), expected, rtol=1e-5)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 9), st.integers(0, 2)), min_size=1, max_size=30), st.data())
def test_every_series_is_scored_once_in_a_bounded_group_cut_at_one_time(facts, data):
    starts, lengths, clusters = np.array(facts).T
    panel = Panel([Column("y", "target")], np.sin(np.arange(lengths.sum())), lengths, starts, clusters)
    grouping = data.draw(st.sampled_from([Grouping(together=True), Grouping(similar=3)]))
    members = pd.DataFrame(grouped(panel, lengths - 1, grouping, 2, np.ones_like(lengths), 4)._asdict())
    assert members["series"][members["parts"] == SCORED].tolist() == np.flatnonzero(lengths > 1).tolist()
    for _, group in members.groupby("groups"):
        assert group["series"].nunique() == len(group) <= 4
        assert len(set(starts[group["series"]] + group["origins"])) == len(set(clusters[group["series"]])) == 1


@given(st.integers(1, 400), st.integers(1, 30), st.integers(2, 30), st.booleans())
def test_examples_are_over_by_the_origin_and_in_phase_only_if_aligned(origin, horizon, season, aligned):
    earlier = example_origins(np.array(origin), season, horizon, Grouping(examples=4, aligned=aligned))
    earlier = earlier[earlier > 0]
    assert (earlier + horizon <= origin).all()
    assert len(set(earlier)) == len(earlier)
    assert (((origin - earlier) % season == 0) == aligned).all()


def test_an_aligned_example_acts_as_the_lagged_series_with_a_known_future(toy):
    table = sales(75)
    lagged = table.assign(lag=table["target"].shift(7), target=table["target"].where(table.index < 70))
    expected = toy.predict(lagged, 5, known="lag")
    pd.testing.assert_frame_equal(toy.predict(table[:70], 5, examples=1, aligned=True), expected, rtol=1e-5)


@pytest.mark.parametrize("pairs", [2**26, 0], ids=["exact", "indexed"])
def test_retrieval_finds_series_of_the_same_shape_at_any_scale(monkeypatch, pairs):
    monkeypatch.setattr(similar, "EXACT_PAIRS", pairs)
    rng, count = np.random.default_rng(0), 2000
    values = (9 + rng.normal(size=(50, 40))[np.arange(count) % 50] + rng.normal(0, 0.1, (count, 40))).T
    table = pd.DataFrame(values * rng.lognormal(size=count)).reset_index(names="timestamp")
    table = table.melt("timestamp", var_name="id", value_name="target").query("id > 0 or timestamp >= 30")
    panel, everyone = read_table(table.astype({"id": int}), TableSpec()).panel, np.arange(count)
    found = similar.nearest(panel, everyone, everyone, 40, 3)
    assert (found % 50 == everyone[:, None] % 50).all()
    assert (found != everyone[:, None]).all()


def test_grouping_a_lone_series_changes_nothing(toy):
    pd.testing.assert_frame_equal(toy.predict(sales(), 5, similar=3, together=True), toy.predict(sales(), 5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_by": "shops"}, "'shops'"),
        ({"group_by": "promo"}, "changes within a series"),
        ({"similar": -1}, "similar"),
        ({"aligned": True}, "examples"),
        ({"routing": "even"}, "Unknown routing"),
        ({"routing": "uniform:1-2"}, "blocks 0 to 1"),
    ],
)
def test_bad_grouping_options_are_named(toy, options, message):
    with pytest.raises(InputError, match=message):
        toy.predict(shops(), 5, **options)
