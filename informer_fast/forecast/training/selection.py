"""What the default model takes from the validation windows: its blend and its quantiles."""

from itertools import combinations_with_replacement

import torch
from torch import Tensor

from informer_fast.forecast.data.windows import Windows
from informer_fast.forecast.models.hybrid import MEMBERS, HybridNetwork

_SHARES = 5  # a blend is made of fifths
_PRIOR_HORIZONS = 3  # of validation rows, which count as much as the prior
_GROWTH_POWERS = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1)


@torch.no_grad()
def choose_forecast(
    network: HybridNetwork, windows: Windows, origins: Tensor, prior: dict[str, float]
) -> None:
    """Blends the members in `prior` for each target, and calibrates the result's quantiles."""
    errors, spreads = [], []
    for batch in windows.batches(origins):
        window = windows.inputs(batch)
        members, spread = network.eval().members(window)
        errors.append(windows.future(batch)[..., None] - members)
        spreads.append(spread[..., 0])
    error, steps = torch.cat(errors), windows.settings.pred_len
    known = (each.nan_to_num().double() for each in errors)
    products = torch.stack([torch.einsum("bstm,bstn->tmn", x, x) for x in known]).sum(0)
    # Overlapping windows have correlated errors, so count independent horizons.
    horizons = 1 + int(origins.diff().clamp(max=steps).sum()) / steps
    network.blend.copy_(best_blend(products, prior, horizons))
    if levels := windows.settings.quantiles:
        ratios = (error * network.blend).sum(3) / torch.cat(spreads)
        network.calibration.copy_(_quantiles(ratios.where(ratios.isfinite(), torch.nan), levels))


def best_blend(products: Tensor, prior: dict[str, float], horizons: float) -> Tensor:
    """`[targets,MEMBERS]`, from the products of their errors, `[targets,MEMBERS,MEMBERS]`.

    The fewer the horizons, the more a blend must gain to depart from `prior`, since the best of a
    few is mostly lucky. None may have more squared error than a baseline.
    """
    picks = combinations_with_replacement([MEMBERS.index(name) for name in prior], _SHARES)
    blends = torch.eye(len(MEMBERS)).to(products)[torch.tensor(list(picks))].mean(1)
    errors = torch.einsum("bm,tmn,bn->bt", blends, products, blends) + 1e-9
    expected = products.new_tensor([prior.get(name, 0) for name in MEMBERS])
    departures = (blends - expected).square().sum(1, keepdim=True)
    costs = errors / errors.amin(0) + _PRIOR_HORIZONS / horizons * departures
    best_baseline = errors[blends[:, :-1].amax(1) == 1].amin(0)
    return blends[costs.where(errors <= best_baseline, torch.inf).argmin(0)]


def _quantiles(ratios: Tensor, levels: tuple[float, ...]) -> Tensor:
    """`[pred_len,targets,levels]`. A step has few errors, so all are pooled by a power of it."""
    steps = torch.arange(1, ratios.shape[1] + 1).to(ratios)[:, None]

    def laplace_loss(power: float) -> float:
        log_sizes = (power * steps.log()).expand_as(ratios)[~ratios.isnan()]
        return float((ratios / steps**power).abs().nanmean().log() + log_sizes.mean())

    growth = steps ** min(_GROWTH_POWERS, key=laplace_loss)
    each = (ratios / growth).flatten(0, 1).unbind(1)
    found = torch.stack([target.nanquantile(ratios.new_tensor(levels)) for target in each])
    return growth[..., None] * found.nan_to_num()
