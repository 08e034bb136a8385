"""The published `.npy` files of test forecasts, written a batch at a time."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from informer_fast.forecast.data.windows import Windows
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.settings import HYBRID

_MOST_HYBRID_BYTES = 2**29


def array_bytes(windows: Windows, n_windows: int) -> int:
    """Of pred.npy and true.npy together."""
    settings = windows.settings
    return 2 * n_windows * settings.pred_len * windows.n_targets * (8 if settings.inverse else 4)


def wants_arrays(windows: Windows, n_windows: int) -> bool:
    """They grow with the windows, not with the file. Published command lines expect them."""
    return windows.settings.model != HYBRID or array_bytes(windows, n_windows) <= _MOST_HYBRID_BYTES


def check_disk(windows: Windows, n_windows: int, folder: Path) -> None:
    need, free = array_bytes(windows, n_windows), shutil.disk_usage(folder).free
    if wants_arrays(windows, n_windows) and need > free:
        raise UserError(
            f"pred.npy and true.npy need {need / 1e9:.1f} GB, and the disk has {free / 1e9:.1f} GB "
            "free; lower --pred_len, or forecast one column with --features MS"
        )


def as_saved(windows: Windows, scaled: Tensor, origins: Tensor) -> np.ndarray:
    return windows.unscaled(scaled, origins) if windows.settings.inverse else scaled.cpu().numpy()


class ArrayWriter:
    def __init__(self, windows: Windows, n_windows: int, files: list[BinaryIO]) -> None:
        self._windows, self._files = windows, files
        self._sums, self._count = np.zeros(4), 0
        shape = (n_windows, windows.settings.pred_len, windows.n_targets)
        dtype = np.dtype(np.float64 if windows.settings.inverse else np.float32)
        for file in files:
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)

    def add(self, origins: Tensor, forecast: Tensor) -> None:
        truth, observed = self._windows.truth(origins)
        both = (forecast, truth.where(observed, torch.nan))
        pred, true = (as_saved(self._windows, scaled, origins) for scaled in both)
        for file, array in zip(self._files, (pred, true), strict=False):
            file.write(array.tobytes())
        known = ~np.isnan(true)
        with np.errstate(all="ignore"):
            errors = np.abs(pred - true)[known].astype(np.float64)
            ratios = errors / np.abs(true[known])
            self._sums += [x.sum() for x in (errors, errors**2, ratios, ratios**2)]
        self._count += len(errors)

    def metrics(self) -> np.ndarray:
        """MAE, MSE, RMSE, MAPE and MSPE; the last two are not finite if the truth holds a zero."""
        mae, mse, mape, mspe = self._sums / self._count
        return np.array([mae, mse, mse**0.5, mape, mspe])


@contextmanager
def array_files(windows: Windows, n_windows: int, folder: Path) -> Iterator[ArrayWriter]:
    names = ("pred.npy", "true.npy") if wants_arrays(windows, n_windows) else ()
    with ExitStack() as stack:
        files: list[BinaryIO] = [stack.enter_context((folder / n).open("wb")) for n in names]
        writer = ArrayWriter(windows, n_windows, files)
        yield writer
    np.save(folder / "metrics.npy", writer.metrics())
