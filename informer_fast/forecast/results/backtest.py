"""Past forecasts beside the truth, one row for each value."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from informer_fast.forecast.data.windows import Windows
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.models.network import Network
from informer_fast.forecast.results.future import finite_forecast, in_file_order, unused

_MOST_ROWS = 2**20  # about as many as a spreadsheet holds


def backtest_frame(
    network: Network, windows: Windows, origins: Tensor, stride: int, log: Callable[[str], None]
) -> pd.DataFrame:
    """As in the scores, a time without a true value is left out."""
    schema, settings = windows.schema, windows.settings
    if not isinstance(stride, int | np.integer) or stride < 1:
        raise UserError(f"--stride must be a whole number from 1 up, not {stride!r}")
    series = windows.series_of(origins)
    origins = origins[(origins - origins[torch.searchsorted(series, series)]) % stride == 0]
    count = len(origins)
    origins = windows.sampled(origins, (_MOST_ROWS - 1) // (settings.pred_len * windows.n_targets))
    if len(origins) < count:
        log(
            f"Note: this is an even sample of {len(origins)} of the {count} forecasts; "
            "--max_windows 0 gives all"
        )
    forecast = windows.unscaled(finite_forecast(network, windows, origins), origins)
    truth = [windows.in_file(origin, 0) for origin in origins.tolist()]
    numbers = in_file_order(np.concatenate([np.stack(truth)[..., None], forecast], axis=3), schema)

    rows = windows.rows(origins, 0, settings.pred_len).repeat_interleave(windows.n_targets)
    ids = windows.ids_of(rows)
    first_rows = origins.repeat_interleave(len(rows) // len(origins))
    times = {"origin": windows.times_of(first_rows), "time": windows.times_of(rows)}
    names = np.tile(np.array(schema.file_order, object), len(rows) // windows.n_targets)
    headers = ["truth", "forecast", *(f"q{level:g}" for level in settings.quantiles)]
    values = dict(zip(headers, numbers.reshape(len(rows), -1).T, strict=True))
    values = ({"column": names} if windows.n_targets > 1 else {}) | values
    before, after = ({unused(name, ids): x for name, x in d.items()} for d in (times, values))
    return pd.DataFrame(before | ids | after)[~np.isnan(values["truth"])].reset_index(drop=True)
