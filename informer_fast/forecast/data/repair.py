"""Repairs to `[B,rows,columns]` that a forecast should not be misled by. ONNX can express each."""

import torch
from torch import Tensor
from torch.nn import functional as F

_HUGE = 5  # times the range of the ordinary cells, beyond either end of it
_MOST_UNEVENNESS = 2 / 3  # of the changes that make a shift, as a share of their mean


def known_mean(values: Tensor, dim: int) -> Tensor:
    """`nanmean`, which ONNX lacks."""
    is_known = ~values.isnan()
    return values.where(is_known, 0).sum(dim, keepdim=True) / is_known.sum(dim, keepdim=True)


def filled_forward(scaled: Tensor, first: float = 0.0) -> Tensor:
    """A missing cell takes the last value before it, or else `first`.

    ONNX has no running maximum, so each column's n-th value goes to slot n, and is read from there.
    """
    is_known = ~scaled.isnan()
    counts, values = is_known.long().cumsum(-2), scaled.where(is_known, first)
    slots = F.pad(values, (0, 0, 1, 0), value=first)
    return slots.scatter(-2, counts.where(is_known, 0), values).gather(-2, counts)


def filled(rows: Tensor, season: int) -> Tensor:
    """A missing cell takes the mean of its place in the season, at the level of its neighbour."""
    length = rows.shape[1]
    season = season if season <= length else 1
    seasons = F.pad(rows, (0, 0, 0, -length % season), value=torch.nan).unflatten(1, (-1, season))
    profile = known_mean(seasons, 1)[:, 0]
    profile = profile.where(~profile.isnan(), known_mean(rows, 1))
    profile = profile.where(~profile.isnan(), 0)[
        :, torch.arange(length, device=rows.device) % season
    ]
    level = filled_forward(filled_forward(rows - profile, torch.nan).flip(1)).flip(1)
    return rows.where(~rows.isnan(), profile + level)


def is_huge(rows: Tensor, least_range: float = 0.0) -> Tensor:
    """Outliers, judged by the range without the two highest and lowest cells and 1% more."""
    rank = min(3 + rows.shape[1] // 100, rows.shape[1])
    high, low = (
        sign * (sign * rows).where(~rows.isnan(), -torch.inf).topk(rank, 1).values[:, -1:]
        for sign in (1, -1)
    )
    reach = _HUGE * (high - low).clamp(min=least_range)
    return (high >= low) & (reach > 0) & ((rows > high + reach) | (rows < low - reach))


def stray_cells(values: Tensor, season: int) -> Tensor:
    """The huge cells of one series' `[rows,columns]`, but for seasonal peaks and a new level."""
    if not len(values) or not (huge := is_huge(values[None])[0]).any():
        return torch.zeros_like(values, dtype=torch.bool)
    at_end = huge.flip(0).cumprod(0).flip(0).bool()
    around = F.pad(huge, (0, 0, season, season))
    recurs = (around[: len(huge)] | around[2 * season :]) & (season > 1)
    return huge & ~recurs & ~(at_end & (at_end.sum(0) > 2))


def level_shift(rows: Tensor, season: int) -> tuple[Tensor, Tensor]:
    """The offsets that move earlier rows to the latest level, and the shift's significance.

    After a change, a season of rows differs from the season before by one amount. The second
    result, `[B,1,columns]`, is that amount in deviations of the same measure elsewhere in the rows.
    """
    length = rows.shape[1]
    lag = season * -(-6 // season) if 4 * season <= length else 6
    if length < 4 * lag:
        return torch.zeros_like(rows), torch.zeros_like(rows[:, :1])
    changes = rows[:, lag:] - rows[:, :-lag]
    changes = changes - changes.sort(1).values[:, (length - lag) // 2, None]  # less any trend
    # A new level must have lasted for half a season.
    starts = torch.arange(length - lag - lag // 2 + 1, device=rows.device)
    stops = (starts + lag).clamp(max=length - lag)
    counts = (stops - starts)[:, None].to(rows.dtype)
    sums = (F.pad(x.cumsum(1), (0, 0, 1, 0)) for x in (changes, changes.square()))
    means, squares = ((x[:, stops] - x[:, starts]) / counts for x in sums)
    strengths = means.square() * counts
    best = strengths.argmax(1, keepdim=True)
    usual = known_mean(strengths.where((starts[:, None] - best).abs() >= lag, torch.nan), 1)
    size, square, strength = (x.gather(1, best) for x in (means, squares, strengths))
    is_even = square < (1 + _MOST_UNEVENNESS**2) * size.square()  # unlike a spike
    is_before = torch.arange(length, device=rows.device)[:, None] < best + lag
    return size * is_before, (strength / (usual + 1e-6)).sqrt() * is_even
