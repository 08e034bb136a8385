"""The linear path: one ridge map for all columns, from a mean-removed history to its future."""

from collections.abc import Callable

import torch
from torch import Tensor

from informer_fast.forecast.data.windows import Windows, thinned

_PENALTIES = [10.0**power for power in range(-6, 3)]  # for each training example
_MOST_EXAMPLES = 2**17  # each column of each window is one
_CHUNK_VALUES = 2**22
_FILLING_ROUNDS = 6

# From origins to `[B,seq_len+pred_len,columns]`, with NaN for a value to forecast that is missing.
Examples = Callable[[Tensor], Tensor]


def extend(history: Tensor, weights: Tensor) -> Tensor:
    """`[B,seq_len,C]` to `[B,pred_len,C]`, by `[seq_len,pred_len]` weights."""
    level = history.mean(1, keepdim=True)
    return ((history - level).mT.contiguous() @ weights).mT + level


def fit_ridge(
    windows: Windows,
    train: Tensor,
    validation: Tensor,
    examples: Examples | None = None,
    final: Tensor | None = None,
) -> Tensor:
    """Solved in closed form, for the targets or else for `examples`.

    The penalty is the one that does best on the validation windows; with it, `final` windows may
    replace the training ones. A missing value is replaced by its own forecast and the fit repeated,
    which converges to leaving it out.
    """
    seq_len, pred_len = windows.settings.seq_len, windows.settings.pred_len
    past = torch.arange(-seq_len, 0, device=windows.device)
    examples = examples or (lambda x: torch.cat([windows.at(x, past), windows.future(x)], dim=1))
    width = examples(train[:1]).shape[2]
    parts = [train, validation] + ([] if final is None else [final])
    parts = [thinned(origins, max(_MOST_EXAMPLES // width, 256)) for origins in parts]
    weights = windows.values.new_zeros(seq_len, pred_len, dtype=torch.float64)
    for _ in range(_FILLING_ROUNDS):
        moments, is_whole = zip(
            *(_moments(examples, x, width, weights) for x in parts), strict=True
        )
        if not all(each.isfinite().all() for each in moments):
            return (weights * torch.nan).float()  # the trainer names the cause
        weights = _solve(*moments)
        if all(is_whole):
            break
    return weights.float().contiguous()


def _solve(fitted: Tensor, checked: Tensor, final: Tensor | None = None) -> Tensor:
    seq_len = len(fitted)

    def solution(moments: Tensor, penalty: float) -> Tensor:
        diagonal = penalty * torch.eye(seq_len, dtype=moments.dtype, device=moments.device)
        return torch.linalg.solve_ex(moments[:, :seq_len] + diagonal, moments[:, seq_len:]).result

    def validation_error(penalty: float) -> float:
        """|XW - Y|^2, less the |Y|^2 that all candidates share."""
        weights = solution(fitted, penalty)
        return float((weights * (checked[:, :seq_len] @ weights - 2 * checked[:, seq_len:])).sum())

    return solution(fitted if final is None else final, min(_PENALTIES, key=validation_error))


def _moments(
    examples: Examples, origins: Tensor, width: int, weights: Tensor
) -> tuple[Tensor, bool]:
    """X'X beside X'Y, over the number of examples; and whether nothing had to be filled in."""
    seq_len, pred_len = weights.shape
    moments, is_whole = weights.new_zeros(seq_len, seq_len + pred_len), True
    for chunk in origins.split(max(_CHUNK_VALUES // (moments.shape[1] * width), 1)):
        rows = examples(chunk).mT.flatten(0, 1).double()
        rows -= rows[:, :seq_len].mean(1, keepdim=True)
        history, future = rows[:, :seq_len], rows[:, seq_len:]
        if (is_missing := future.isnan()).any():
            future.copy_(future.where(~is_missing, history @ weights))
            is_whole = False
        moments.addmm_(history.T, rows)
    return moments / (len(origins) * width), is_whole


def fit_effects(windows: Windows, rows: Tensor, lag: int) -> Tensor:
    """`[known,targets]`: what a unit of each known column adds to each target.

    It is fitted to the changes over `lag` rows, which hold neither the level nor the season.
    """
    changes = (windows.values[rows] - windows.values[(rows - lag).clamp(min=0)]).double()
    counts = windows.observed[rows] & windows.at(rows, rows.new_tensor([-lag]))[:, 0].isfinite()
    causes = changes[:, : len(windows.schema.known)]
    moments = torch.einsum("rt,rk,rl->tkl", counts.double(), causes, causes)
    moments += (1 + len(rows) / 1e4) * torch.eye(causes.shape[1], device=rows.device)
    products = (changes[:, -windows.n_targets :] * counts).T @ causes
    return torch.linalg.solve_ex(moments, products).result.T.float()
