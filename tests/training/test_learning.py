import numpy as np
import pandas as pd
from helpers import write_config

from chronoforge import Forecaster, train
from chronoforge.forecast.quantiles import quantile_loss

HISTORY, HORIZON, LEVELS = 64, 16, np.array([0.1, 0.5, 0.9])


def promoted_sales(series, days, seed):
    rng = np.random.default_rng(seed)
    week = 1 + 0.3 * np.sin(2 * np.pi * (np.arange(days) + rng.integers(0, 7, (series, 1))) / 7)
    promo = rng.random((series, days)) < 0.15
    units = np.exp(rng.uniform(2, 6, (series, 1))) * week * np.where(promo, 2.5, 1) * rng.lognormal(0, 0.1, promo.shape)
    ids, steps = np.indices(promo.shape).reshape(2, -1)
    return pd.DataFrame({"id": ids, "timestamp": steps, "target": units.ravel(), "promo": promo.ravel()})


def test_the_model_learns_to_use_a_known_promotion():
    promoted_sales(2000, 400, seed=0).to_parquet("sales.parquet")
    data = {"sources": [{"path": "sales.parquet", "known": "promo"}], "context": HISTORY, "horizon": HORIZON}
    data |= {"min_context": None, "augment": False}
    data["kinds"] = {"univariate": 0.15, "cross_learning": 0, "multivariate": 0, "covariate": 0.85}
    model = {"patch_size": 8, "width": 64, "feed_forward": 128, "blocks": 2, "heads": 2, "head_dim": 32}
    # A row is 11 tokens, so this is 64 series a step on average.
    settings = {"steps": 600, "batch_tokens": round(64 * 11 / (0.15 + 0.85 / 2)), "checkpoint_every": 600}
    forecaster = Forecaster.load(train(write_config(data=data, model=model, train=settings)), precision="fp32")

    unseen = promoted_sales(1000, HISTORY + HORIZON, seed=1)
    past, future = unseen[unseen["timestamp"] < HISTORY], unseen[unseen["timestamp"] >= HISTORY]
    actuals, columns = future["target"].to_numpy(), list(map(str, LEVELS))
    informed = forecaster.predict(past, HORIZON, known="promo", future=future)[columns].to_numpy()
    blind = forecaster.predict(past, HORIZON)[columns].to_numpy()
    with_promo, without = (quantile_loss(q, actuals, LEVELS).sum() / actuals.sum() for q in (informed, blind))
    below = (actuals < informed[:, 0]).mean()
    print(f"weighted quantile loss {with_promo:.4f} against {without:.4f}; {below:.1%} below P10")
    assert with_promo <= 0.4 * without
    assert 0.07 <= below <= 0.13
