"""The hosts' own Informers and attention layers, at the published experiment's sizes.

Each builder takes a batch size and a length, and gives a module and a call of it to differentiate.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

HEADS, WIDTH, FEED_FORWARD, FACTOR, DROPOUT = 8, 512, 2048, 5, 0.05
LABELS, HORIZON, COLUMNS = 48, 24, 7

# The hosts that are not packages, and the module that each has once it is on PYTHONPATH.
CHECKOUTS = {"informer2020": "models.model", "library": "models.Informer"}


class Subject(NamedTuple):
    module: Any
    call: Callable[[Any], Tensor]
    inputs: tuple[Tensor, ...] = ()  # those that get a gradient, beside the weights


Builder = Callable[[int, int], Subject]


def _on_heads(layer: nn.Module, batch: int, length: int) -> Subject:
    qkv = [torch.randn(batch, length, HEADS, WIDTH // HEADS).requires_grad_() for _ in range(3)]
    return Subject(layer, lambda x: x(*qkv, None)[0], tuple(qkv))


def _on_windows(model: nn.Module, batch: int, length: int) -> Subject:
    inputs = [
        torch.randn(batch, n, width) for n in (length, LABELS + HORIZON) for width in (COLUMNS, 4)
    ]
    return Subject(model, lambda x: x(*inputs))


def published_model(batch: int, length: int) -> Subject:
    sizes = length, LABELS, HORIZON, FACTOR, WIDTH, HEADS, 2, 1, FEED_FORWARD, DROPOUT
    model = import_module(CHECKOUTS["informer2020"]).Informer(*[COLUMNS] * 3, *sizes, embed="timeF")
    return _on_windows(model, batch, length)


def library_model(batch: int, length: int) -> Subject:
    settings = SimpleNamespace(
        **dict.fromkeys(("enc_in", "dec_in", "c_out"), COLUMNS),
        task_name="long_term_forecast",
        label_len=LABELS,
        pred_len=HORIZON,
        d_model=WIDTH,
        n_heads=HEADS,
        d_ff=FEED_FORWARD,
        e_layers=2,
        d_layers=1,
        factor=FACTOR,
        dropout=DROPOUT,
        distil=True,
        embed="timeF",
        freq="h",
        activation="gelu",
    )
    return _on_windows(import_module(CHECKOUTS["library"]).Model(settings), batch, length)


def neuralforecast_layer(batch: int, length: int, masked: bool = False) -> Subject:
    layer = import_module("neuralforecast.models.informer").ProbAttention(masked, FACTOR)
    return _on_heads(layer, batch, length)


def neuralforecast_model(batch: int, length: int) -> Subject:
    model = import_module("neuralforecast.models").Informer(
        h=HORIZON,
        input_size=length,
        hidden_size=WIDTH,
        n_head=HEADS,
        conv_hidden_size=FEED_FORWARD,
        factor=FACTOR,
        dropout=DROPOUT,
    )
    windows = {"insample_y": torch.randn(batch, length, 1), "futr_exog": None}
    return Subject(model, lambda x: x(windows))


def pypots_layer(batch: int, length: int) -> Subject:
    layer = import_module("pypots.nn.modules.informer").ProbAttention(False, FACTOR)
    return _on_heads(layer, batch, length)


def pypots_model(batch: int, length: int) -> Subject:
    imputer = import_module("pypots.imputation").Informer(
        length, COLUMNS, 2, WIDTH, HEADS, FEED_FORWARD, FACTOR, DROPOUT, device="cpu", verbose=False
    )
    values = torch.randn(batch, length, COLUMNS)
    inputs = {"X": values, "missing_mask": (values < 1).float()}
    return Subject(imputer.model, lambda x: x(inputs)["reconstruction"])


def transformers_layer(
    batch: int, length: int, masked: bool = False, dropout: float = 0.0
) -> Subject:
    kind = import_module("transformers.models.informer.modeling_informer")
    layer = kind.InformerProbSparseAttention(WIDTH, HEADS, dropout, masked, FACTOR)
    rows = torch.randn(batch, length, WIDTH, requires_grad=True)
    mask = torch.full((length, length), -torch.inf).triu(1).expand(batch, 1, -1, -1)
    return Subject(layer, lambda x: x(rows, attention_mask=mask if masked else None)[0], (rows,))


def transformers_model(batch: int, length: int) -> Subject:
    transformers = import_module("transformers")
    sizes = {"attention_heads": HEADS, "ffn_dim": FEED_FORWARD}
    config = transformers.InformerConfig(
        prediction_length=HORIZON,
        context_length=length,
        lags_sequence=[1],
        num_time_features=1,
        d_model=WIDTH,
        decoder_layers=1,
        encoder_layerdrop=0.0,
        decoder_layerdrop=0.0,
        **{f"{part}_{name}": x for part in ("encoder", "decoder") for name, x in sizes.items()},
    )
    inputs = {
        "past_values": torch.randn(batch, length + 1),
        "past_time_features": torch.randn(batch, length + 1, 1),
        "past_observed_mask": torch.ones(batch, length + 1),
        "future_values": torch.randn(batch, HORIZON),
        "future_time_features": torch.randn(batch, HORIZON, 1),
    }
    return Subject(transformers.InformerForPrediction(config), lambda x: x(**inputs).loss)


def torch_layer(batch: int, length: int) -> Subject:
    rows = torch.randn(batch, length, WIDTH, requires_grad=True)
    layer = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
    return Subject(layer, lambda x: x(rows, rows, rows, need_weights=False)[0], (rows,))


def torch_model(batch: int, length: int) -> Subject:
    rows = torch.randn(batch, length, WIDTH)
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, FEED_FORWARD, DROPOUT, batch_first=True)
    return Subject(nn.TransformerEncoder(layer, 2), lambda x: x(rows))


BUILDERS: dict[str, dict[str, Builder]] = {
    "informer2020": {"model": published_model},
    "library": {"model": library_model},
    "neuralforecast": {
        "layer": neuralforecast_layer,
        "masked": partial(neuralforecast_layer, masked=True),
        "model": neuralforecast_model,
    },
    "pypots": {"layer": pypots_layer, "model": pypots_model},
    "transformers": {
        "layer": transformers_layer,
        "dropout": partial(transformers_layer, dropout=0.1),
        "masked": partial(transformers_layer, masked=True),
        "model": transformers_model,
    },
    "torch": {"layer": torch_layer, "model": torch_model},
}
for _parts in BUILDERS.values():
    _parts["fused"] = _parts["model"]


def is_present(host: str) -> bool:
    try:
        return find_spec(CHECKOUTS.get(host, host)) is not None
    except ModuleNotFoundError:  # of the package around it
        return False
