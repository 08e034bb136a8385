"""Forecasts next week's sales, given the promotions that are planned."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from informer_fast.forecast import train

random = np.random.default_rng(0)
days = pd.date_range("2023-01-02", periods=700)
promo = np.r_[random.random(693) < 0.2, 0, 1, 0, 0, 1, 0, 0]
sales = 100 + 15 * (days.day_of_week == 5) + 30 * promo + random.normal(size=700)
table = pd.DataFrame({"date": days, "promo": promo, "sales": sales})
table.loc[693:, "sales"] = np.nan  # rows without a target are the future

with TemporaryDirectory() as folder:
    run = train(table, Path(folder) / "run", target="sales", known=["promo"], train_epochs=2)
    forecast = run.predict(table)
print(forecast.merge(table[["date", "promo"]]))
