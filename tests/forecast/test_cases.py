"""Everyday series with a right answer, through the command's own defaults but a small network."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from informer_fast.forecast import train

pytestmark = pytest.mark.usefixtures("workspace", "no_report")
WEEK = np.array([50.0, 52, 55, 54, 60, 70, 40])  # from Monday
DAYS = 560
NEXT_MONDAY = "2022-07-18"
QUICK = {"d_model": 8, "train_epochs": 2, "epoch_steps": 10, "batch_size": 32}


def daily(changes=None, seed=0):
    """The week with noise of 0.5. `changes` maps rows to the values that replace theirs."""
    y = np.resize(WEEK, DAYS) + np.random.default_rng(seed).normal(scale=0.5, size=DAYS)
    for row, value in (changes or {}).items():
        y[row] = value
    return pd.DataFrame({"date": pd.date_range("2021-01-04", periods=DAYS), "y": y})


def plus(frame, first, amounts):
    frame.loc[first:, "y"] += np.resize(amounts, DAYS - first)
    return frame


def promotions():
    promo = np.r_[np.random.default_rng(1).random(DAYS - 7) < 0.2, 0, 1, 0, 0, 1, 1, 0]
    frame = plus(daily(), 0, 25 * promo).assign(promo=promo)
    frame.loc[DAYS - 7 :, "y"] = np.nan
    return frame


def shop_hours():
    times = pd.date_range("2023-01-02", "2023-03-25", freq="h")
    times = times[(times.day_of_week < 5) & (times.hour >= 10) & (times.hour < 16)]
    return pd.DataFrame({"date": times, "y": times.hour + np.resize(daily()["y"], len(times)) / 99})


def sales_on_some_days():
    frame = daily().assign(y=np.random.default_rng(0).poisson(0.8, DAYS))
    return frame[(frame["y"] > 0) | (frame.index == DAYS - 1)]


def periodic(values, step):
    return pd.DataFrame(
        {"date": pd.date_range("1970", periods=len(values), freq=step), "y": values}
    )


def items(**frames):
    return pd.concat([frame.assign(item=name) for name, frame in frames.items()])


SEASON = 30 + 10 * np.cos(np.arange(12) * np.pi / 6)
WAVY_RISE = 40 + 0.3 * np.arange(55) + np.sin(np.arange(55) / 4)


class Case(NamedTuple):
    frame: Callable[[], pd.DataFrame]
    right: object = WEEK
    within: float = 1.5
    start: str = NEXT_MONDAY
    note: str = ""
    options: dict = {}  # noqa: RUF012


CASES = {
    "level rises": Case(lambda: plus(daily(), DAYS - 20, 50), WEEK + 50, 3),
    "level just fell": Case(lambda: plus(daily(), DAYS - 4, -30), WEEK - 30, 3),
    # It changes within the validation rows, where a network that is barely trained looks no worse.
    "new pattern": Case(
        lambda: plus(daily(), DAYS - 140, WEEK[::-1] - WEEK),
        WEEK[::-1],
        options={"d_model": 64, "train_epochs": 12, "epoch_steps": 20, "batch_size": 128},
    ),
    "newer pattern": Case(lambda: plus(daily(), DAYS - 91, WEEK[::-1] - WEEK), WEEK[::-1], 2),
    "early spike": Case(lambda: daily({100: 4000}), note="4000 in 'y' at 2021-04-14"),
    "validation spike": Case(lambda: daily({420: -3000}), note="-3000 in 'y'"),
    "recent spike": Case(lambda: daily({DAYS - 9: 8888}), note="8888 in 'y'"),
    "last spike": Case(lambda: daily({DAYS - 1: 7e30}), note="7e+30 in 'y'"),
    "fill value": Case(lambda: daily({150: 9.96921e36}), note="9.96921e+36"),
    "missing code": Case(lambda: daily(dict.fromkeys(range(4, DAYS, 24), -200)), note="-200"),
    "future rows": Case(
        promotions, WEEK + 25 * np.array([0, 1, 0, 0, 1, 1, 0]), start="2022-07-11", note="'promo'"
    ),
    "shop hours": Case(shop_hours, np.r_[10:16, 10] + 0.55, 0.5, "2023-03-27 10:00"),
    "closed Sundays": Case(lambda: daily().query("date.dt.day_of_week < 6"), np.r_[WEEK[:6], 50]),
    "weekdays lately": Case(
        lambda: daily().query("date.dt.day_of_week < 5 or index < 350"), np.r_[WEEK[:5], 50, 52]
    ),
    "days without a sale": Case(sales_on_some_days, [0.8] * 7, 0.3, options={"gaps": "zero"}),
    "five years of months": Case(
        lambda: periodic(np.resize(SEASON, 60), "MS"), SEASON, 1, "1975", options={"pred_len": 12}
    ),
    "yearly rise": Case(
        lambda: periodic(WAVY_RISE[:50], "YS"), WAVY_RISE[50:], 1.5, "2020", options={"pred_len": 5}
    ),
    "new item": Case(
        lambda: items(a=daily(), b=daily(seed=1), c=daily(seed=2)[-10:]), np.tile(WEEK, 3), 2
    ),
    "ended item": Case(
        lambda: items(a=daily(), b=daily(seed=1)[:280]), np.tile(WEEK, 2), note="past: 'b' on"
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_forecast_is_right(case):
    frame, lines = case.frame(), []
    options = {"target": "y", "pred_len": 7} | QUICK | case.options
    run = train(frame, "run", device="cpu", say=lines.append, **options)
    forecast = pd.read_csv("run/forecast.csv", parse_dates=["date"])
    assert forecast["date"][0] == pd.Timestamp(case.start)
    np.testing.assert_allclose(forecast["y"], case.right, rtol=0, atol=case.within)
    np.testing.assert_allclose(run.predict(frame, say=None)["y"], forecast["y"], rtol=1e-6)
    assert case.note in "\n".join(lines)
