"""The default model of format 2, kept so that its runs open: an Informer corrects a ridge."""

import torch
from torch import Tensor, nn

from informer_fast.forecast.data.marks import cycle_count
from informer_fast.forecast.data.schema import Schema
from informer_fast.forecast.data.windows import Window
from informer_fast.forecast.models.linear import extend
from informer_fast.forecast.models.network import Network, build_informer
from informer_fast.forecast.settings import Settings
from informer_fast.model import ProbAttention

_LEAST_VARIANCE = 1e-2  # of a window, in scaled units


class LegacyNetwork(Network):
    def __init__(self, settings: Settings, schema: Schema) -> None:
        width, marks = len(schema.columns), cycle_count(schema.cycles)
        sizes = 2 * width * settings.patch_len + marks, 4 * width + marks
        informer = build_informer(settings, schema, *sizes, embed="timeF", freq="m")
        super().__init__(settings, schema, informer)
        for layer in informer.decoder.modules():
            if isinstance(layer, ProbAttention):
                layer.masked_fill = "mean"
        self.n_inputs = width - len(schema.targets)
        self.ridge = nn.Buffer(torch.zeros(settings.seq_len, settings.pred_len))
        self.input_ridge = nn.Buffer(torch.zeros_like(self.ridge))
        self.offsets = nn.Buffer(torch.zeros(settings.pred_len, *self.outputs))  # of the quantiles
        self.bounds = nn.Buffer(torch.zeros(2, width))
        self.lags = nn.Buffer(torch.zeros(2, width, dtype=torch.int64))
        self.trust = nn.Buffer(
            torch.zeros(self.outputs)
        )  # the share of the correction that is used

    def forward(self, window: Window) -> Tensor:
        inputs, linear, deviation = self._inputs(window)
        return linear + self.offsets + self.trust * self._run_informer(inputs) * deviation

    def informer_inputs(self, window: Window) -> tuple[Tensor, ...]:
        return self._inputs(window)[0]

    def _inputs(self, window: Window) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
        """What the Informer reads, and the targets' linear forecast and deviation."""
        seq_len, first = self.settings.seq_len, self.settings.seq_len - self.settings.label_len
        history, marks, split = window.history, window.marks, self.n_inputs
        linear = extend(history[..., split:], self.ridge)
        future = torch.cat([extend(history[..., :split], self.input_ridge), linear], dim=2)
        rows = torch.cat([history, future], dim=1)
        centred = rows - history.mean(1, keepdim=True)
        deviation = (centred[:, :seq_len].square().mean(1, keepdim=True) + _LEAST_VARIANCE).sqrt()
        levels = rows.clamp(*self.bounds)
        views = torch.cat([centred / deviation, levels], dim=2)

        steps = torch.arange(first, rows.shape[1], device=rows.device)[:, None]
        earlier = (steps - self.lags[:, None]).clamp(min=0)
        lagged = [levels.gather(1, index.expand(rows.shape[0], -1, -1)) for index in earlier]
        x_enc = torch.cat(self._patched(views[:, :seq_len], marks), dim=2)
        x_dec = torch.cat([views[:, first:], *lagged, marks[:, first:]], dim=2)
        is_future = (steps >= seq_len).to(rows.dtype).expand(rows.shape[0], -1, -1)
        inputs = x_enc, torch.zeros_like(x_enc[..., :1]), x_dec, is_future
        return inputs, linear[..., None], deviation[..., split:, None]

    @torch.no_grad()
    def absorb_trust(self) -> None:
        """Moves it into the last layer, from where fine-tuning can change it."""
        self.head[0].weight *= self.trust.view(-1, 1)
        self.head[0].bias *= self.trust.flatten()
        if self.step_bias is not None:
            self.step_bias.mul_(self.trust)
        self.trust.fill_(1)
