"""Whether --explain recovers a known promotion lift and price elasticity, and passes over a noise covariate.

python scripts/benchmark effects MODEL
"""

import argparse

import numpy as np
import pandas as pd

from chronoforge import Forecaster

SERIES, HORIZON = 8, 28


def shop(steps: int, spell: int, lift: float, elasticity: float) -> pd.DataFrame:
    """Promotions and prices last `spell` days."""
    rng, spells = np.random.default_rng(0), (SERIES, steps // spell + 1)
    promo = (rng.random(spells) < 0.2).repeat(spell, axis=1)[:, :steps]
    price = rng.choice([0.8, 0.9, 1, 1, 1, 1.1, 1.2], spells).repeat(spell, axis=1)[:, :steps]
    weekly = 1 + 0.2 * np.sin(2 * np.pi * np.arange(steps) / 7)
    units = rng.poisson(200 * weekly * (1 + lift * promo) * price**elasticity)
    columns = {"target": units, "promo": promo, "price": price, "noise": rng.normal(size=units.shape)}
    index = pd.MultiIndex.from_product([range(SERIES), range(steps)], names=["id", "timestamp"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index).reset_index()


def recovered(model: Forecaster, table: pd.DataFrame) -> dict[str, float]:
    today = table["timestamp"].max() - HORIZON
    found = model.predict(table, HORIZON, known=["promo", "price", "noise"], as_of=today, explain=True).merge(table)
    promoted, repriced = found.query("promo and price == 1"), found.query("not promo and price != 1")
    change = np.log1p(repriced["effect_price"] / repriced["baseline"])
    return {
        "lift found": promoted["effect_promo"].sum() / promoted["baseline"].sum(),
        "elasticity found": np.polyfit(np.log(repriced["price"]), change, 1)[0],
        "noise": found["effect_noise"].abs().mean() / found["mean"].mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = Forecaster.load(parser.parse_args().model)
    cases = [
        {"steps": steps, "spell": spell, "lift": lift, "elasticity": elasticity}
        for steps in (393, 758)
        for spell in (1, 5)
        for lift, elasticity in ((0.3, -1), (0.8, -2))
    ]
    print(pd.DataFrame([case | recovered(model, shop(**case)) for case in cases]).round(3).to_string(index=False))
