"""Effects of covariates, and holidays."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import sales, write_config

from chronoforge import Forecaster, InputError, train
from chronoforge.forecast import inference

RNG = np.random.default_rng(0)
FULL = sales(154, "abc").assign(
    promo=RNG.random(462) < 0.2,
    price=RNG.choice([2.0, 3.0, 3.0, 3.0, 3.5], 462),
    event=RNG.choice(["", "fair", "none"], 462),
    visits=RNG.normal(size=462),
)
HISTORY, PLAN = FULL.query("timestamp < '2024-05-20'"), FULL.query("timestamp >= '2024-05-20'").drop(columns="target")
ROLES = {"horizon": 14, "known": ["promo", "price", "event"], "past": "visits"}


@pytest.mark.parametrize("more", [{}, {"total": True}, {"calibrate": True}, {"together": True}, {"sum_by": "id"}])
def test_the_baseline_and_the_effects_add_up_to_the_unchanged_mean(toy, more):
    found = toy.predict(HISTORY, future=PLAN, explain=True, **ROLES, **more)
    plain = toy.predict(HISTORY, future=PLAN, **ROLES, **more)
    pd.testing.assert_frame_equal(found[plain.columns], plain)
    parts = found.drop(columns=plain.columns)
    assert parts.columns.tolist() == ["baseline", "effect_promo", "effect_price", "effect_event", "effect_visits"]
    np.testing.assert_allclose(parts.sum(axis=1), found["mean"], rtol=1e-12)
    assert (parts.abs().max() > 1e-3).all()


def test_the_baseline_is_the_forecast_of_the_stated_neutral_future(toy, caplog):
    found = toy.predict(HISTORY, future=PLAN, explain=True, **ROLES)
    neutral = PLAN.assign(promo=False, price=3.0, event="")
    expected = toy.predict(HISTORY, future=neutral, **ROLES | {"past": []})
    np.testing.assert_allclose(found["baseline"], expected["mean"], rtol=1e-5)
    assert "'promo' at 0; 'price' at 3; 'event' at ''; no 'visits'" in caplog.text


def test_effects_do_not_depend_on_the_order_of_the_covariates(toy):
    first, second = (
        toy.predict(HISTORY, 14, future=PLAN, explain=True, known=known)
        for known in (ROLES["known"], ROLES["known"][::-1])
    )
    pd.testing.assert_frame_equal(first, second[first.columns], atol=1e-3)


def test_a_covariate_that_stays_neutral_has_no_effect_and_costs_no_pass(toy, monkeypatch):
    rows, predict = [], inference.predict_windows
    monkeypatch.setattr(
        inference, "predict_windows", lambda *given: rows.append(given[1].scored.sum()) or predict(*given)
    )
    found = toy.predict(HISTORY, 14, future=PLAN.assign(price=3.0), known=["promo", "price"], explain=True)
    assert (found["effect_price"] == 0).all()
    assert rows == [3, 3]


def test_effects_are_drawn(toy):
    toy.forecast(HISTORY, PLAN, explain=True, **ROLES).plot(Path("plot.svg"))
    assert all(word in Path("plot.svg").read_text() for word in ("baseline", "promo", "visits"))


@pytest.mark.xdist_group("published")
def test_a_known_lift_and_elasticity_are_recovered(published_forecaster):
    rng, spells = np.random.default_rng(0), (3, 107)
    promo, price = (
        x.repeat(7, axis=1).ravel() for x in (rng.random(spells) < 0.25, rng.choice([0.8, 1, 1, 1.2], spells))
    )
    table = sales(749, range(3)).assign(promo=promo, price=price, noise=rng.normal(size=promo.size))
    table["target"] *= (1 + 0.5 * table["promo"]) * table["price"] ** -1.5
    known = ["promo", "price", "noise"]
    found = published_forecaster.predict(table, 84, known=known, as_of="2025-10-26", explain=True).merge(table)
    promoted, repriced = found.query("promo and price == 1"), found.query("not promo and price != 1")
    assert promoted["effect_promo"].sum() / promoted["baseline"].sum() == pytest.approx(0.5, rel=0.15)
    slope = np.polyfit(np.log(repriced["price"]), np.log1p(repriced["effect_price"] / repriced["baseline"]), 1)[0]
    assert slope == pytest.approx(-1.5, rel=0.15)
    assert found["effect_noise"].abs().mean() < 0.03 * found["mean"].mean()


@pytest.mark.parametrize(
    ("freq", "options", "marked"),
    [
        ("D", {}, {"2023-11-10": 1, "2023-11-11": 1, "2023-11-23": 1, "2023-12-25": 1}),
        (
            "12h",
            {"as_of": "2023-12-10"},
            {"2023-12-25": 1, "2023-12-25 12:00": 1, "2024-01-01": 1, "2024-01-01 12:00": 1},
        ),
        ("W-SUN", {"horizon": 9}, {"2023-11-12": 2, "2023-11-26": 1, "2023-12-31": 1}),
        ("W-MON", {"horizon": 8}, {"2023-11-06": 2, "2023-11-20": 1, "2023-12-25": 1}),
        ("MS", {"horizon": 1}, {"2023-11-01": 3}),
        ("QE", {"horizon": 1}, {"2023-12-31": 5}),
        ("D", {"horizon": 2, "resample": "ME", "aggregate": "sum"}, {"2023-11-30": 3, "2023-12-31": 1}),
    ],
)
def test_holidays_are_counted_in_each_step_and_need_no_plan(toy, freq, options, marked):
    table = pd.DataFrame({"timestamp": pd.date_range("2019", "2024", freq=freq)}).assign(
        target=lambda frame: frame.index % 7
    )
    forecast = toy.forecast(table, holidays="us", **{"horizon": 60, "as_of": "2023-10-31"} | options)
    ahead = forecast.table.frame(forecast.origins, forecast.origins + forecast.horizon, "known")
    assert ahead.set_index("timestamp")["holidays"].loc[lambda count: count > 0].to_dict() == {
        pd.Timestamp(day): count for day, count in marked.items()
    }


@pytest.mark.parametrize(("country", "message"), [("UX", "not known"), ("DE-BYY", "Did you mean 'DE-BY'")])
def test_an_unknown_country_is_refused(toy, country, message):
    with pytest.raises(InputError, match=message):
        toy.predict(HISTORY, 3, holidays=country)


def test_a_model_that_was_fine_tuned_with_holidays_keeps_using_them(toy_model):
    HISTORY.to_csv("sales.csv", index=False)
    data = {"sources": [{"path": "sales.csv", "holidays": "US", "known": "promo"}], "horizon": 14}
    run = train(
        write_config(
            model={"init": str(toy_model)}
            | dict.fromkeys(["size", "width", "feed_forward", "blocks", "heads", "head_dim"]),
            data=data,
            train={"steps": 2},
        )
    )
    found = Forecaster.load(run).predict(HISTORY, 14, future=PLAN, explain=True)
    assert found["effect_holidays"].abs().max() > 0
    assert "effect_holidays" not in Forecaster.load(run).predict(HISTORY, 14, future=PLAN, explain=True, holidays="")
