"""What the default model takes from the validation windows: its blend and its quantiles."""

from itertools import combinations_with_replacement

import torch
from torch import Tensor

from informer_fast.forecast.data.windows import Windows
from informer_fast.forecast.models.hybrid import MEMBERS, HybridNetwork

_SHARES = 4  # a blend is made of quarters
# By the number of periods: Student's t at a one-sided confidence of 91%.
_STANDARD_ERRORS = {2: 3.5, 3: 2.05, 4: 1.76, 5: 1.64, 6: 1.57, 7: 1.53, 8: 1.5}
_GROWTH_POWERS = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1)


@torch.no_grad()
def choose_forecast(
    network: HybridNetwork, windows: Windows, origins: Tensor, names: tuple[str, ...]
) -> None:
    """Blends the members in `names` for each target, and calibrates the result's quantiles."""
    errors, spreads = [], []
    for batch in windows.batches(origins):
        window = windows.inputs(batch)
        members, spread = network.eval().members(window)
        errors.append(windows.future(batch)[..., None] - members)
        spreads.append(spread[..., 0])
    error, steps = torch.cat(errors), windows.settings.pred_len
    borders = period_borders(origins, steps)
    periods = torch.bucketize(windows.rows(origins, 0, steps), borders, right=True)
    parts = (error[periods == period].nan_to_num().double() for period in range(len(borders) + 1))
    products = torch.stack([torch.einsum("rtm,rtn->tmn", part, part) for part in parts])
    network.blend.copy_(best_blend(products, names))
    if levels := windows.settings.quantiles:
        ratios = (error * network.blend).sum(3) / torch.cat(spreads)
        network.calibration.copy_(_quantiles(ratios.where(ratios.isfinite(), torch.nan), levels))


def best_blend(products: Tensor, names: tuple[str, ...]) -> Tensor:
    """`[targets,MEMBERS]`, from the products of their errors, `[periods,targets,MEMBERS,MEMBERS]`.

    A blend must beat the best baseline by more than its gain varies between the periods. A gain
    from one lucky week does not last.
    """
    singles = torch.eye(len(MEMBERS)).to(products)
    picks = combinations_with_replacement([MEMBERS.index(name) for name in names], _SHARES)
    blends = singles[torch.tensor(list(picks))].mean(1)
    errors = torch.einsum("bm,ptmn,bn->bpt", blends, products, blends)
    is_baseline = blends[:, :-1].amax(1) == 1
    best = errors[is_baseline].sum(1).argmin(0)
    changes = errors - errors[is_baseline].take_along_dim(best[None, None], 0)
    doubt = _STANDARD_ERRORS[len(products)] * len(products) ** 0.5 * changes.std(1)
    return blends[(changes.sum(1) + doubt).argmin(0)]


def period_borders(origins: Tensor, pred_len: int) -> Tensor:
    """Periods hold rows, not windows, since windows that overlap share their luck.

    So do the steps of one forecast, so a period is at least a horizon long if two such fit.
    """
    covered = int(origins.diff().clamp(max=pred_len).sum()) + pred_len
    count = min(max(covered // pred_len, min(_STANDARD_ERRORS)), max(_STANDARD_ERRORS))
    rows = torch.cat([origins, origins + pred_len // 2, origins + pred_len - 1]).sort().values
    return rows[torch.arange(1, count, device=rows.device) * len(rows) // count]


def _quantiles(ratios: Tensor, levels: tuple[float, ...]) -> Tensor:
    """`[pred_len,targets,levels]`. One step has too few errors, so all share a power of the step."""
    steps = torch.arange(1, ratios.shape[1] + 1).to(ratios)[:, None]

    def laplace_loss(power: float) -> float:
        log_sizes = (power * steps.log()).expand_as(ratios)[~ratios.isnan()]
        return float((ratios / steps**power).abs().nanmean().log() + log_sizes.mean())

    growth = steps ** min(_GROWTH_POWERS, key=laplace_loss)
    each = (ratios / growth).flatten(0, 1).unbind(1)
    found = torch.stack([target.nanquantile(ratios.new_tensor(levels)) for target in each])
    return growth[..., None] * found.nan_to_num()
