"""The default model: a linear forecast, corrected by a small Informer that starts at zero.

The Informer sees each column twice. Normalised by its window, a column shows its shape whatever the
level. At its level, it shows what a non-linear effect depends on, such as a cold day's temperature.
In place of zeros, the decoder gets the linear forecast of every column, and lagged copies of it.
"""

import torch
from torch import Tensor, nn

from informer_fast.forecast.data.schema import Schema
from informer_fast.forecast.data.windows import Windows, thinned
from informer_fast.forecast.models.linear import extend, fit_ridge
from informer_fast.forecast.models.network import Inputs, Network, PublishedNetwork
from informer_fast.forecast.settings import HYBRID, Settings
from informer_fast.forecast.time_marks import cycle_count
from informer_fast.model import ProbAttention

_LEAST_VARIANCE = 1e-2  # of a window, in scaled units
_SAMPLED_WINDOWS, _SAMPLED_TARGETS, _SAMPLED_VALUES = 4096, 8, 2**24


def build_network(settings: Settings, schema: Schema) -> Network:
    return (HybridNetwork if settings.model == HYBRID else PublishedNetwork)(settings, schema)


class HybridNetwork(Network):
    ridge: Tensor  # [seq_len, pred_len], for the targets
    input_ridge: Tensor  # the same, for the other columns
    offsets: Tensor  # [pred_len, targets, outputs]: from the linear forecast to its quantiles
    bounds: Tensor  # [2, columns]: the lowest and highest training values
    lags: Tensor  # [2, columns]

    def __init__(self, settings: Settings, schema: Schema) -> None:
        width, marks = len(schema.columns), cycle_count(schema.cycles)
        enc_in, dec_in = 2 * width * settings.patch_len + marks, 4 * width + marks
        # The calendar goes in as columns, so the Informer's own marks are the fewest it takes.
        super().__init__(settings, len(schema.targets), enc_in, dec_in, embed="timeF", freq="m")
        for parameter in self.head[0].parameters():
            nn.init.zeros_(parameter)
        for layer in self.informer.decoder.modules():
            if isinstance(layer, ProbAttention):
                # The published running sum grows along the rows, and drowns their own values.
                layer.masked_fill = "mean"
        self.n_inputs = width - len(schema.targets)
        self.register_buffer("ridge", torch.zeros(settings.seq_len, settings.pred_len))
        self.register_buffer("input_ridge", torch.zeros_like(self.ridge))
        self.register_buffer("offsets", torch.zeros(settings.pred_len, *self.outputs))
        self.register_buffer("bounds", torch.zeros(2, width))
        self.register_buffer("lags", torch.full((2, width), settings.pred_len))
        self.register_buffer("trust", torch.zeros(self.outputs))

    def forward(self, history: Tensor, marks: Tensor) -> tuple[Tensor, Tensor]:
        rows = self._extended(history)
        inputs, deviation = self._inputs(rows, marks)
        base = rows[:, self.settings.seq_len :, self.n_inputs :, None] + self.offsets
        return base, self._run_informer(inputs) * deviation[:, :, self.n_inputs :, None]

    def informer_inputs(self, history: Tensor, marks: Tensor) -> Inputs:
        return self._inputs(self._extended(history), marks)[0]

    def _extended(self, history: Tensor) -> Tensor:
        """The history, followed by its linear forecast."""
        inputs, targets = history[..., : self.n_inputs], history[..., self.n_inputs :]
        future = torch.cat([extend(inputs, self.input_ridge), extend(targets, self.ridge)], dim=2)
        return torch.cat([history, future], dim=1)

    def _inputs(self, rows: Tensor, marks: Tensor) -> tuple[Inputs, Tensor]:
        """What the Informer reads, and each window's deviation."""
        seq_len, first = self.settings.seq_len, self.settings.seq_len - self.settings.label_len
        centred = rows - rows[:, :seq_len].mean(1, keepdim=True)
        deviation = (centred[:, :seq_len].square().mean(1, keepdim=True) + _LEAST_VARIANCE).sqrt()
        levels = rows.clamp(*self.bounds)  # beyond what it has seen, a network only guesses
        views = torch.cat([centred / deviation, levels], dim=2)

        steps = torch.arange(first, rows.shape[1], device=rows.device)[:, None]
        earlier = (steps - self.lags[:, None]).clamp(min=0)
        lagged = [levels.gather(1, index.expand(len(rows), -1, -1)) for index in earlier]
        x_enc = torch.cat(self._patched(views[:, :seq_len], marks), dim=2)
        x_dec = torch.cat([views[:, first:], *lagged, marks[:, first:]], dim=2)
        is_future = (steps >= seq_len).to(rows.dtype).expand(len(rows), -1, -1)
        return (x_enc, torch.zeros_like(x_enc[..., :1]), x_dec, is_future), deviation

    @torch.no_grad()
    def fit_linear_path(
        self, windows: Windows, train: Tensor, validation: Tensor, ridge: Tensor
    ) -> None:
        """Sets what follows in closed form, given the linear baseline's weights."""
        self.ridge.copy_(ridge)
        if self.n_inputs:
            self.input_ridge.copy_(fit_ridge(windows, train, validation, targets=False))
        if levels := self.settings.quantiles:
            most = max(_SAMPLED_VALUES // self.offsets[..., 0].numel(), 64)
            errors = self._linear_errors(windows, thinned(train, min(most, _SAMPLED_WINDOWS)))
            # One step at a time, since torch refuses the quantiles of a large tensor.
            steps = [
                step.nanquantile(errors.new_tensor(levels), dim=0) for step in errors.unbind(1)
            ]
            self.offsets[..., 1:] = torch.stack(steps).mT.nan_to_num()

    @torch.no_grad()
    def fit_lags(self, windows: Windows, train: Tensor) -> None:
        """After the linear path, and before any training."""
        self.lags[1] = self._most_telling_lags(windows, thinned(train, _SAMPLED_WINDOWS))

    @torch.no_grad()
    def widen_bounds(self, windows: Windows, train: Tensor) -> None:
        """To the values at both ends of each training history."""
        seen = (windows.values[rows] for rows in (train - self.settings.seq_len, train - 1))
        self.bounds.copy_(torch.stack(torch.cat([self.bounds, *seen]).aminmax(dim=0)))

    def _linear_errors(self, windows: Windows, origins: Tensor) -> Tensor:
        """NaN where the truth is missing."""
        truth, observed = windows.truth(origins)
        history = windows.targets[windows.rows(origins, -self.settings.seq_len, 0)]
        return (truth - extend(history, self.ridge)).where(observed, torch.nan)

    def _most_telling_lags(self, windows: Windows, origins: Tensor) -> Tensor:
        """For each column, the lag at which it goes most with the linear path's errors.

        Sizes are compared as well as values, so an effect need not be linear to be found.
        Attention could learn such a lag, but not in the few steps that the default takes.
        """
        seq_len, device = self.settings.seq_len, origins.device
        generator = torch.Generator().manual_seed(0)
        steps = torch.randint(self.settings.pred_len, origins.shape, generator=generator).to(device)
        chunks = list(zip(origins.split(128), steps.split(128), strict=True))

        def at(rows: Tensor, index: Tensor) -> Tensor:
            return rows[torch.arange(len(rows), device=device)[:, None], index]

        errors = torch.cat([at(self._linear_errors(windows, o), s[:, None]) for o, s in chunks])
        errors = errors[:, 0, -_SAMPLED_TARGETS:]
        effects = torch.cat([errors, errors.abs()], dim=1)
        effects = (effects - effects.nanmean(0)).nan_to_num()
        effects /= effects.norm(dim=0) + 1e-12
        lags, products = torch.arange(seq_len + 1, device=device), effects.new_zeros(())
        for (chunk, step), effect in zip(chunks, effects.split(128), strict=True):
            causes = at(self._extended(windows.history(chunk)), seq_len + step[:, None] - lags)
            both = torch.stack([causes, causes.abs()], dim=3)
            products = products + torch.einsum("blck,be->lcke", both, effect)
        return products.square().sum((2, 3)).argmax(0)
