"""Forecasters as rules. Each yields, period by period, its orders at `LEVELS`: for that period, and
for the total of the `HORIZON` periods from it. It is shown only the record before that period."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

LEVELS, HORIZON = np.array([8 / 11, 0.95]), 7
# The rivals that are fitted choose their parameters again after this many periods.
REFIT_EVERY = 7
RECENT_SEASONS = 8
# The errors of AutoETS's totals are those of its forecasts from this period on.
FIRST_ORIGIN = 25

Orders = Iterator[tuple[np.ndarray, np.ndarray]]
_NONE = np.full(len(LEVELS), np.nan)


def auto_ets(y: np.ndarray, design: pd.DataFrame, first: int, season: int) -> Orders:
    """Its forecast, plus the quantiles of its own errors.

    The errors of totals are those of the same model's forecasts from each earlier period.
    """
    from statsforecast.models import AutoETS

    model, totals = None, {}
    for now in range(first, len(y)):
        if (now - first) % REFIT_EVERY == 0:
            model = AutoETS(season_length=season).fit(y[:now])
        for origin in range(max(totals, default=FIRST_ORIGIN - 1) + 1, now + 1):
            totals[origin] = model.forward(y[:origin], HORIZON)["mean"].sum()
        made = model.forward(y[:now], HORIZON, fitted=True)
        errors = [y[o : o + HORIZON].sum() - t for o, t in totals.items() if o + HORIZON <= now]
        yield (
            made["mean"][0] + np.quantile(y[:now] - made["fitted"], LEVELS),
            made["mean"].sum() + np.quantile(errors or [np.nan], LEVELS),
        )


def same_season(y: np.ndarray, design: pd.DataFrame, first: int, season: int) -> Orders:
    """The quantile of the last eight rows of the same weekday or month; or of the last weeks."""
    step = 1 if season == 52 else season
    for now in range(first, len(y)):
        yield np.quantile(y[now - step :: -step][:RECENT_SEASONS], LEVELS), _NONE


def lightgbm(y: np.ndarray, design: pd.DataFrame, first: int, season: int) -> Orders:
    """Quantile regression on the design, two lags and two moving averages."""
    from lightgbm import LGBMRegressor

    past = pd.Series(y).shift()
    lags = [past, past.shift(season - 1), past.rolling(4).mean(), past.rolling(14).mean()]
    features, models = np.column_stack([design, *lags]), []
    for now in range(first, len(y)):
        if (now - first) % REFIT_EVERY == 0:
            settings = {"objective": "quantile", "num_leaves": 8, "n_jobs": 1, "verbose": -1}
            models = [
                LGBMRegressor(alpha=level, **settings).fit(features[:now], y[:now]).booster_
                for level in LEVELS
            ]
        yield np.array([model.predict(features[[now]])[0] for model in models]), _NONE


def chronos(y: np.ndarray, design: pd.DataFrame, first: int, season: int) -> Orders:
    """`amazon/chronos-2`, pretrained, with no covariates. It may have seen some of these series."""
    from chronos import Chronos2Pipeline

    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
    records = [y[:now].astype(np.float32) for now in range(first, len(y))]
    quantiles, _ = pipeline.predict_quantiles(records, 1, list(LEVELS), batch_size=32)
    for each in quantiles:
        yield each.numpy().ravel(), _NONE


RIVALS = {
    "AutoETS": auto_ets,
    "same season": same_season,
    "LightGBM": lightgbm,
    "Chronos-2": chronos,
}
