"""The linear path: one ridge map for all columns, from a mean-removed history to its future."""

import torch
from torch import Tensor

from informer_fast.forecast.data.windows import Windows, thinned

_PENALTIES = [10.0**power for power in range(-6, 3)]  # for each training example
_MOST_EXAMPLES = 2**17  # each column of each window is one
_CHUNK_VALUES = 2**22
_FILLING_ROUNDS = 6


def extend(history: Tensor, weights: Tensor) -> Tensor:
    """`[B,seq_len,C]` to `[B,pred_len,C]`, by `[seq_len,pred_len]` weights."""
    level = history.mean(1, keepdim=True)
    return ((history - level).mT.contiguous() @ weights).mT + level


def fit_ridge(windows: Windows, train: Tensor, validation: Tensor, targets: bool = True) -> Tensor:
    """The weights for the targets, or else for the other columns, solved in closed form.

    The penalty is the one that does best on the validation windows. A missing target is replaced
    by its own forecast and the fit repeated, which converges to leaving it out.
    """
    columns = windows.targets if targets else windows.values[:, : -windows.n_targets]
    observed = windows.observed if targets else None
    most = max(_MOST_EXAMPLES // columns.shape[1], 256)
    parts = [thinned(origins, most) for origins in (train, validation)]
    seq_len, pred_len = windows.settings.seq_len, windows.settings.pred_len
    weights = columns.new_zeros(seq_len, pred_len, dtype=torch.float64)
    for _ in range(_FILLING_ROUNDS):
        (fitted, is_whole), (checked, is_whole_too) = (
            _moments(windows, columns, observed, origins, weights) for origins in parts
        )
        if not (fitted.isfinite().all() and checked.isfinite().all()):
            return (weights * torch.nan).float()  # the trainer names the cause
        weights = _solve(fitted, checked, seq_len)
        if is_whole and is_whole_too:
            break
    return weights.float()


def _solve(fitted: Tensor, checked: Tensor, seq_len: int) -> Tensor:
    spectrum, basis = torch.linalg.eigh(fitted[:, :seq_len])
    rotated = basis.T @ fitted[:, seq_len:]

    def validation_error(weights: Tensor) -> float:
        """|XW - Y|^2, less the |Y|^2 that all candidates share."""
        return float((weights * (checked[:, :seq_len] @ weights - 2 * checked[:, seq_len:])).sum())

    candidates = (basis @ (rotated / (spectrum[:, None] + penalty)) for penalty in _PENALTIES)
    return min(candidates, key=validation_error)


def _moments(
    windows: Windows, columns: Tensor, observed: Tensor | None, origins: Tensor, weights: Tensor
) -> tuple[Tensor, bool]:
    """X'X beside X'Y, over the number of examples; and whether nothing had to be filled in."""
    seq_len, pred_len = weights.shape
    moments, is_whole = weights.new_zeros(seq_len, seq_len + pred_len), True
    for chunk in origins.split(max(_CHUNK_VALUES // (moments.shape[1] * columns.shape[1]), 1)):
        rows = windows.rows(chunk, -seq_len, pred_len)
        examples = columns[rows].mT.flatten(0, 1).double()
        examples -= examples[:, :seq_len].mean(1, keepdim=True)
        history, future = examples[:, :seq_len], examples[:, seq_len:]
        if observed is not None and not (known := observed[rows[:, seq_len:]]).all():
            future.copy_(future.where(known.mT.flatten(0, 1), history @ weights))
            is_whole = False
        moments.addmm_(history.T, examples)
    return moments / (len(origins) * columns.shape[1]), is_whole
