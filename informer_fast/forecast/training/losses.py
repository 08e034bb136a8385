"""The loss of a forecast, and its value on the validation windows."""

import torch
from torch import Tensor

from informer_fast.forecast.data.windows import Windows
from informer_fast.forecast.models.hybrid import HybridNetwork
from informer_fast.forecast.models.network import Network
from informer_fast.forecast.training.process_group import Team

_TRUSTS = (0.0, 0.25, 0.5, 0.75, 1.0)
# By the number of periods: Student's t at a one-sided confidence of 91%.
_STANDARD_ERRORS = {2: 3.5, 3: 2.05, 4: 1.76, 5: 1.64, 6: 1.57, 7: 1.53, 8: 1.5}


class Loss:
    """The point forecast's error, plus twice the quantiles' mean pinball loss."""

    def __init__(self, windows: Windows) -> None:
        settings, device = windows.settings, windows.device
        self._windows = windows
        weights = torch.arange(1, settings.pred_len + 1, device=device) ** settings.horizon_weight
        self._step_weights = (weights / weights.mean())[:, None]
        self._levels = torch.tensor(settings.quantiles, device=device)

    def terms(self, forecast: Tensor, origins: Tensor) -> tuple[Tensor, Tensor]:
        """For each forecast value `[...,B,pred_len,targets,outputs]`, its part of the loss.

        A missing target's is zero. The second result counts the others.
        """
        settings = self._windows.settings
        truth, observed = self._windows.truth(origins)
        errors = truth[..., None] - forecast
        if settings.inverse:
            errors = errors * self._windows.units(origins)[1][..., None].float()
        point, rest = errors[..., :1], errors[..., 1:]
        terms = point.square() if settings.loss == "mse" else point.abs()
        if settings.quantiles:
            pinball = torch.maximum(self._levels * rest, (self._levels - 1) * rest)
            terms = torch.cat([terms, pinball * (2 / len(self._levels))], dim=-1)
        return terms * (observed * self._step_weights)[..., None], observed.sum()


@torch.no_grad()
def validate(network: Network, windows: Windows, origins: Tensor, team: Team) -> float:
    """The mean loss. For the hybrid, this first sets how far each correction is trusted.

    A correction must beat the linear path by more than its gain varies between periods of the
    validation rows. A gain from one lucky week does not last.
    """
    team.adopt_buffers(network.eval())
    loss, pred_len = Loss(windows), windows.settings.pred_len
    is_hybrid = isinstance(network, HybridNetwork)
    trusts = network.trust.new_tensor(_TRUSTS if is_hybrid else [1.0])
    borders = _period_borders(origins, pred_len)
    n_periods = len(borders) + 1
    sums = trusts.new_zeros(len(trusts), n_periods, *network.outputs, dtype=torch.float64)
    count = origins.new_zeros(())
    for batch in windows.batches(team.share(origins)):
        base, correction = network(*windows.inputs(batch))
        periods = torch.bucketize(windows.rows(batch, 0, pred_len), borders, right=True).flatten()
        for trust, total in zip(trusts, sums, strict=True):
            terms, observed = loss.terms(base + trust * correction, batch)
            total.index_add_(0, periods, terms.flatten(0, 1).double())
        count += observed
    sums, count = team.total(sums), team.total(count)

    changes = sums - sums[0]
    doubt = _STANDARD_ERRORS[n_periods] * n_periods**0.5 * changes.std(1)
    best = (changes.sum(1) + doubt).argmin(0)
    network.trust.copy_(trusts[best])
    return float(sums.sum(1).gather(0, best[None]).sum() / count)


def _period_borders(origins: Tensor, pred_len: int) -> Tensor:
    """Periods hold rows, not windows, since windows that overlap share their luck.

    So do the steps of one forecast, so a period is at least a horizon long if two such fit.
    """
    covered = int(origins.diff().clamp(max=pred_len).sum()) + pred_len
    count = min(max(covered // pred_len, min(_STANDARD_ERRORS)), max(_STANDARD_ERRORS))
    rows = torch.cat([origins, origins + pred_len // 2, origins + pred_len - 1]).sort().values
    return rows[torch.arange(1, count, device=rows.device) * len(rows) // count]
