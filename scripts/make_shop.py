"""Write a made-up shop's daily sales to sales.csv, and its prices and promotions for the next 28 days to plan.csv."""

import numpy as np
import pandas as pd

DAYS, HORIZON, PRODUCTS = 730, 28, 12


def product(number: int, rng: np.random.Generator) -> pd.DataFrame:
    dates = pd.date_range("2024-01-01", periods=DAYS + HORIZON)
    promo = np.repeat(rng.random(len(dates)) < 0.15, 4)[: len(dates)]
    price = (rng.uniform(2, 9) * np.where(promo, 0.8, 1)).round(2)
    week = np.array([0.8, 0.8, 0.9, 1.0, 1.3, 1.6, 0.6])[dates.day_of_week]
    year = 1 + 0.2 * np.sin(2 * np.pi * dates.day_of_year / 365 + rng.uniform(0, 6))
    units = rng.poisson(rng.uniform(15, 80) * week * year * np.where(promo, 2.2, 1))
    columns = {"sku": f"P{number:02}", "date": dates, "units": units, "price": price, "promo": promo.astype(int)}
    return pd.DataFrame(columns).assign(aisle=("bakery", "dairy", "drinks")[number % 3])


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    shop = pd.concat(product(number, generator) for number in range(PRODUCTS))
    shop[shop.index < DAYS].to_csv("sales.csv", index=False)
    shop[shop.index >= DAYS].drop(columns=["units", "aisle"]).to_csv("plan.csv", index=False)
