"""The loss of a forecast, and its value on the validation windows."""

import torch
from torch import Tensor

from informer_fast.forecast.data.windows import Windows
from informer_fast.forecast.models.network import Network
from informer_fast.forecast.training.process_group import ProcessGroup


class Loss:
    """The point forecast's error, plus twice the quantiles' mean pinball loss."""

    def __init__(self, windows: Windows) -> None:
        settings, device = windows.settings, windows.device
        self._windows = windows
        weights = torch.arange(1, settings.pred_len + 1, device=device) ** settings.horizon_weight
        self._step_weights = (weights / weights.mean())[:, None]
        self._levels = torch.tensor(settings.quantiles, device=device)

    def terms(self, forecast: Tensor, origins: Tensor) -> tuple[Tensor, Tensor]:
        """For each forecast value `[B,pred_len,targets,outputs]`, its part of the loss.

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
def validate(network: Network, windows: Windows, origins: Tensor, group: ProcessGroup) -> float:
    """The mean loss of what is trained: for the default model, its network alone."""
    group.adopt_buffers(network.eval())
    loss, sums = Loss(windows), windows.values.new_zeros(2, dtype=torch.float64)
    for batch in windows.batches(group.share(origins)):
        terms, count = loss.terms(network(windows.inputs(batch)), batch)
        sums += torch.stack([terms.sum(dtype=sums.dtype), count])
    total, count = group.total(sums)
    return float(total / count)
