"""The default model: a small Informer over patches, blended with the baselines.

A forecast takes these steps, all in torch so that they export: repair the history, forecast with
each member, blend, add calibrated quantiles, and clip at zero.
"""

from statistics import NormalDist

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from informer_fast.forecast.data.marks import cycle_count
from informer_fast.forecast.data.repair import filled, is_huge, level_shift
from informer_fast.forecast.data.schema import Schema
from informer_fast.forecast.data.windows import Window
from informer_fast.forecast.models.baselines import naive_forecasts, seasons_of
from informer_fast.forecast.models.legacy import LegacyNetwork
from informer_fast.forecast.models.linear import extend
from informer_fast.forecast.models.network import Network, PublishedNetwork
from informer_fast.forecast.models.patches import PatchInformer
from informer_fast.forecast.settings import HYBRID, Settings

_NAIVE = "last_value", "moving_average", "seasonal_naive", "weekly_naive"
MEMBERS = ("smoothing", "linear", *_NAIVE, "network")
_LEAST_VARIANCE, _LEAST_INPUT_VARIANCE = 0.01, 0.1  # of a window, in scaled units
_FARTHEST_INPUT = 6.0  # in deviations; a rare category lies much further out
_LINEAR_RATE = 0.1  # how fast the network's copy of the ridge learns, against its other weights
_EFFECT_WIDTH, _COLUMN_DROPOUT = 32, 0.2


def build_network(settings: Settings, schema: Schema) -> Network:
    if settings.model != HYBRID:
        return PublishedNetwork(settings, schema)
    return (LegacyNetwork if schema.is_legacy else HybridNetwork)(settings, schema)


class HybridNetwork(Network):
    """`forward` is the network alone, on a window that needs no repair. fitting.py sets buffers."""

    def __init__(self, settings: Settings, schema: Schema) -> None:
        n_known, n_targets, marks = (
            len(schema.known),
            len(schema.targets),
            cycle_count(schema.cycles),
        )
        n_inputs, steps = len(schema.columns) - n_targets, settings.pred_len
        super().__init__(settings, schema, PatchInformer(settings, n_targets, 2 * n_inputs, marks))
        self.n_known, self.n_inputs, self.seasons = n_known, n_inputs, seasons_of(settings, schema)
        self.ridge, self.input_ridge, self.smoothing = (
            nn.Buffer(torch.zeros(settings.seq_len, steps)) for _ in range(3)
        )
        self.effects = nn.Buffer(torch.zeros(n_known, n_targets))
        self.bounds = nn.Buffer(torch.zeros(2, len(schema.columns)))  # the lowest and the highest
        self.is_nonnegative = nn.Buffer(torch.zeros(n_targets))
        self.least_shift = nn.Buffer(torch.tensor(torch.inf))  # as `level_shift` measures it
        self.blend = nn.Buffer(torch.zeros(n_targets, len(MEMBERS)))
        normal = torch.tensor([NormalDist().inv_cdf(level) for level in settings.quantiles])
        self.normal_quantiles = nn.Buffer(normal, persistent=False)
        # From the forecast to each quantile, in units of the network's spread.
        self.calibration = nn.Buffer(normal.repeat(steps, n_targets, 1))
        self.ridge_change = nn.Parameter(torch.zeros_like(self.ridge))
        self.cycle = nn.Parameter(torch.zeros(marks, n_targets))  # what the calendar adds
        if n_known:
            first, last = (
                nn.Linear(n_known + marks, _EFFECT_WIDTH),
                nn.Linear(_EFFECT_WIDTH, n_targets),
            )
            nn.init.zeros_(last.weight)
            self.curved_effects = nn.Sequential(first, nn.ReLU(), last)

    def forward(self, window: Window) -> Tensor:
        point, spread = self._network(window._replace(history=window.history.nan_to_num()))
        return torch.cat([point, point.detach() + spread * self.normal_quantiles], dim=3)

    def shipped(self, window: Window) -> Tensor:
        members, spread = self.members(window)
        forecast = (members * self.blend).sum(3, keepdim=True)
        if self.settings.quantiles:
            forecast = torch.cat([forecast, forecast + spread * self.calibration], dim=3)
        negatives = (window.history[..., self.n_inputs :] < window.zero).sum(1, keepdim=True)
        floor = window.zero.where((self.is_nonnegative > 0) & (negatives == 0), -torch.inf)
        return forecast.maximum(floor[..., None])

    def members(self, window: Window) -> tuple[Tensor, Tensor]:
        """`[B,pred_len,targets,MEMBERS]`, and the network's spread."""
        oldest = window.history[:, : -(-self.settings.seq_len // 4), self.n_inputs :]
        is_new = (~oldest.isnan()).sum(1)[:, None, :, None] == 0
        window = self.repaired(window)
        history = window.history[..., self.n_inputs :]
        # A season that the history does not hold is in no blend.
        seasons = [min(rows, history.shape[1]) for rows in (self.seasons * 2)[:2]]
        each = naive_forecasts(lambda at: history[:, at], self.settings, seasons, history.device)
        each |= self._linear_forecasts(window)
        point, spread = self._network(window)
        members = torch.cat([*(each[name][..., None] for name in MEMBERS[:-1]), point], dim=3)
        # Smoothing alone needs no whole history.
        return members.where(~is_new, members[..., :1]), spread

    def baselines(self, window: Window) -> dict[str, Tensor]:
        return self._linear_forecasts(self.repaired(window))

    def repaired(self, window: Window) -> Window:
        """Without huge or missing cells and all at the targets' latest level."""
        seq_len, width = self.settings.seq_len, window.history.shape[2]
        future = F.pad(window.future, (0, width - self.n_known), value=torch.nan)
        rows = torch.cat([window.history, future], dim=1)
        is_stray = is_huge(rows, least_range=1) & (
            (rows < self.bounds[0]) | (rows > self.bounds[1])
        )
        rows = filled(rows.where(~is_stray, torch.nan), self.seasons[0])
        # Rows before a series starts have no time.
        has_started = (~window.history.isnan()).sum(2, keepdim=True).cumsum(1) > 0
        marks = window.marks * F.pad(has_started.float(), (0, 0, 0, future.shape[1]), value=1.0)
        window = Window(rows[:, :seq_len], marks, rows[:, seq_len:, : self.n_known], window.zero)
        shift, clarity = level_shift(self.without_effects(window)[0], self.seasons[0])
        shift = F.pad(shift * (clarity > self.least_shift), (self.n_inputs, 0))
        return window._replace(history=window.history + shift)

    def without_effects(
        self, window: Window, curved: bool = False
    ) -> tuple[Tensor, Tensor | float]:
        """The targets' history less what the known columns add, and what they will add."""
        history, seq_len = window.history[..., self.n_inputs :], self.settings.seq_len
        if not self.n_known:
            return history, 0.0
        known = torch.cat([window.history[..., : self.n_known], window.future], dim=1)
        effects = known @ self.effects
        if curved:
            known = known.clamp(-_FARTHEST_INPUT, _FARTHEST_INPUT)
            effects = effects + self.curved_effects(torch.cat([known, window.marks], dim=2))
        return history - effects[:, :seq_len], effects[:, seq_len:]

    def informer_inputs(self, window: Window) -> tuple[Tensor, ...]:
        return self._inputs(self.repaired(window))[0]

    def _linear_forecasts(self, window: Window) -> dict[str, Tensor]:
        history, effects = self.without_effects(window)
        maps = {"linear": self.ridge, "smoothing": self.smoothing}
        return {name: extend(history, weights) + effects for name, weights in maps.items()}

    def _network(self, window: Window) -> tuple[Tensor, Tensor]:
        """The forecast and its spread, each `[B,pred_len,targets,1]`."""
        inputs, base, deviation = self._inputs(window)
        output = self._run_informer(inputs)
        return base + deviation * output[..., :1], deviation * F.softplus(output[..., -1:])

    def _inputs(self, window: Window) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
        """The Informer's inputs, and the offset and scale of its output."""
        history, effects = self.without_effects(window, curved=True)
        varies = history.amax(1, keepdim=True) > history.amin(1, keepdim=True)
        cycle, seq_len = window.marks @ self.cycle * varies, self.settings.seq_len
        history, effects = history - cycle[:, :seq_len], effects + cycle[:, seq_len:]
        linear = extend(history, self.ridge + _LINEAR_RATE * self.ridge_change)
        own, mean, variance = self._normalised(torch.cat([history, linear], dim=1), _LEAST_VARIANCE)
        others = own[..., :0]
        if self.n_inputs:
            future = [window.future] * bool(self.n_known)
            if self.n_known < self.n_inputs:
                future += [
                    extend(window.history[..., self.n_known : self.n_inputs], self.input_ridge)
                ]
            rows = torch.cat(
                [window.history[..., : self.n_inputs], torch.cat(future, dim=2)], dim=1
            )
            # Each column twice: normalised for its shape, and as it is for non-linear effects.
            others = torch.cat([self._normalised(rows, _LEAST_INPUT_VARIANCE)[0], rows], dim=2)
            kept = F.dropout(torch.ones_like(others[:, :1]), _COLUMN_DROPOUT, self.training)
            others = others.clamp(-_FARTHEST_INPUT, _FARTHEST_INPUT) * kept
        # Adding to `linear` instead would correlate their errors, and blends would gain less.
        base = mean + effects
        unit = (variance + _LEAST_VARIANCE).sqrt() * (variance > 0)  # a constant stays as it is
        return (own, others, window.marks), base[..., None], unit[..., None]

    def _normalised(self, rows: Tensor, least_variance: float) -> tuple[Tensor, Tensor, Tensor]:
        mean = rows[:, : self.settings.seq_len].mean(1, keepdim=True)
        centred = rows - mean
        variance = centred[:, : self.settings.seq_len].square().mean(1, keepdim=True)
        return centred * (variance + least_variance).rsqrt(), mean, variance
