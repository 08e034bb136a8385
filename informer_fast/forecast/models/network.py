"""An Informer made into a forecaster of windows, with the options that every model shares."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from informer_fast.forecast.data.schema import Schema
from informer_fast.forecast.data.windows import Window, Windows
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.models.linear import extend
from informer_fast.forecast.settings import Settings
from informer_fast.model import Informer, InformerStack


class Network(nn.Module):
    """A forecast is `[B,pred_len,targets,outputs]`: the point forecast, then any quantiles."""

    baseline_ridge: Tensor | None = None  # the linear baseline, unless the model holds its own

    def __init__(self, settings: Settings, schema: Schema, informer: Any) -> None:
        super().__init__()
        self.settings, self.informer = settings, informer
        self.outputs = (
            len(schema.targets),
            getattr(informer, "n_outputs", 1 + len(settings.quantiles)),
        )
        self.head = [self.informer.projection]  # in a list, so that it is registered only once
        if settings.gated_decoder:
            gated: Any = nn.Sequential(Gate(settings.d_model), self.informer.projection)
            self.informer.projection = gated
        bias = torch.zeros(settings.pred_len, *self.outputs)
        self.step_bias = nn.Parameter(bias) if settings.step_bias else None
        self.frozen: list[nn.Module] = []

    def informer_inputs(self, window: Window) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def baselines(self, window: Window) -> dict[str, Tensor]:
        """The forecasts of those baselines that were fitted along with the model."""
        if self.baseline_ridge is None:
            return {}
        return {"linear": extend(window.history[..., -self.outputs[0] :], self.baseline_ridge)}

    def shipped(self, window: Window) -> Tensor:
        """The scaled forecast that is scored, predicted and exported, so ONNX must express it."""
        forecast: Tensor = self(window)
        # Sorting keeps quantiles from crossing, and never makes their loss worse.
        if len(self.settings.quantiles) < 2:
            return forecast
        return torch.cat([forecast[..., :1], forecast[..., 1:].sort(-1).values], dim=-1)

    @torch.no_grad()
    def forecast(self, windows: Windows, origins: Tensor) -> Tensor:
        if self.training:
            self.eval()
        return self.shipped(windows.inputs(origins))

    @torch.no_grad()
    def encoder_maps(self, windows: Windows, origin: Tensor) -> dict[tuple[int, int], Tensor]:
        """`[H,L,L]` for each encoder and layer, on one window."""
        self.eval().informer.output_attention = True
        try:
            _, maps = self.informer(*self.informer_inputs(windows.inputs(origin.view(1))))
        finally:
            self.informer.output_attention = False
        encoders = enumerate(maps if isinstance(maps[0], list) else [maps])
        return {(i, j): one[0].cpu() for i, layers in encoders for j, one in enumerate(layers)}

    def freeze(self, layers: int) -> None:
        """Fixes each encoder's first layers, their distilling, and the embedding below them."""
        if layers > (deepest := max(self.settings.encoder_depths)):
            raise UserError(f"--freeze is {layers}, but the run has {deepest} encoder layers")
        stack: Any = self.informer.encoder
        self.frozen = [self.informer.enc_embedding] if layers else []
        for encoder in getattr(stack, "encoders", [stack]):
            self.frozen += [*encoder.attn_layers[:layers], *encoder.conv_layers[:layers]]
        for module in self.frozen:
            module.requires_grad_(False)

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        for module in self.frozen:
            module.eval()  # or its batch statistics would move
        return self

    def weights(self) -> dict[str, Tensor]:
        """A copy of the state, with the Informer's entries named as it names them."""
        return {
            name.removeprefix("informer."): tensor.to("cpu", copy=True).contiguous()
            for name, tensor in self.state_dict().items()
        }

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        names = {name.removeprefix("informer."): name for name in self.state_dict()}
        self.load_state_dict({names.get(name, name): value for name, value in weights.items()})

    def _run_informer(self, inputs: tuple[Tensor, ...]) -> Tensor:
        # A CUDA graph cannot hold autocast's cache of weights.
        precision = {"enabled": self.settings.use_amp, "cache_enabled": False}
        with torch.autocast(inputs[0].device.type, torch.bfloat16, **precision):
            output = self.informer(*inputs).float().unflatten(2, self.outputs)
        return output if self.step_bias is None else output + self.step_bias

    def _patched(self, history: Tensor, marks: Tensor) -> tuple[Tensor, Tensor]:
        """Each `patch_len` rows side by side, with the last one's marks. The oldest may be lost."""
        seq_len, patch_len = self.settings.seq_len, self.settings.patch_len
        first = seq_len % patch_len
        patches = history[:, first:].unflatten(1, (-1, patch_len)).flatten(2)
        return patches, marks[:, first + patch_len - 1 : seq_len : patch_len]


class PublishedNetwork(Network):
    def __init__(self, settings: Settings, schema: Schema) -> None:
        width, embedding = len(schema.columns), {"embed": settings.embed, "freq": schema.freq}
        informer = build_informer(settings, schema, width * settings.patch_len, width, **embedding)
        super().__init__(settings, schema, informer)

    def informer_inputs(self, window: Window) -> tuple[Tensor, ...]:
        history, marks, future, _ = window
        first, fill = self.settings.seq_len - self.settings.label_len, self.settings.padding
        x_dec = F.pad(history[:, first:], (0, 0, 0, self.settings.pred_len), value=fill)
        if future.shape[2]:
            x_dec[:, self.settings.label_len :, : future.shape[2]] = future
        return (*self._patched(history, marks), x_dec, marks[:, first:])

    def forward(self, window: Window) -> Tensor:
        return self._run_informer(self.informer_inputs(window))


class Gate(nn.Linear):
    """Scales each feature by a factor from 0 to 1 that the whole row decides."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x).sigmoid()


def build_informer(
    settings: Settings, schema: Schema, enc_in: int, dec_in: int, **embedding: str
) -> Informer:
    c_out = len(schema.targets) * (1 + len(settings.quantiles))
    _check_history_length(settings)
    stacked = settings.model == "informerstack"
    shared = ["factor", "d_model", "n_heads", "d_layers", "d_ff", "dropout", "attn"]
    shared += ["activation", "distil", "mix", "sampling", "backend"]
    options: dict[str, Any] = {name: getattr(settings, name) for name in shared} | embedding
    try:
        return (InformerStack if stacked else Informer)(
            *(enc_in, dec_in, c_out, settings.seq_len, settings.label_len, settings.pred_len),
            e_layers=settings.s_layers if stacked else settings.e_layers,
            **options,
        )
    except ValueError as error:
        raise UserError(str(error)) from None


def _check_history_length(settings: Settings) -> None:
    """Each encoder needs a row, and with a batch of one BatchNorm needs two at each distilling."""
    for i, depth in enumerate(settings.encoder_depths):
        rows = settings.seq_len // settings.patch_len >> i
        normalises_alone = settings.distil and depth > 1 and settings.batch_size == 1
        if rows < 1 or (normalises_alone and (rows - 1) >> (depth - 2) < 1):
            raise UserError(
                f"--seq_len {settings.seq_len} is too short for encoders of depth "
                f"{list(settings.encoder_depths)}, since each further layer and encoder reads half "
                "as many rows"
            )
