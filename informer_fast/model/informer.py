"""Informer (Zhou et al., AAAI 2021), with the published constructors and checkpoints."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from informer_fast.kernels.arguments import MAX_HEAD_SIZE, check_integer
from informer_fast.kernels.backends import BACKENDS
from informer_fast.model import checkpoint
from informer_fast.model.attention import AttentionLayer, FullAttention, ProbAttention
from informer_fast.model.checks import (
    check_choice,
    check_history_mask,
    check_input,
    check_probability,
    refuse_masks,
)
from informer_fast.model.decoder import Decoder, DecoderLayer
from informer_fast.model.embedding import EMBEDDINGS, TIME_FEATURE_COUNTS, Embedding
from informer_fast.model.encoder import Encoder, EncoderLayer, EncoderStack
from informer_fast.model.fusable import Fusable, fusable
from informer_fast.model.layers import ACTIVATIONS, FeedForward
from informer_fast.model.padding import given, real_rows_first


class Informer(Fusable):
    """Forecasts `out_len` steps of `c_out` columns in one pass.

    Args:
        enc_in, dec_in: the columns of the encoder's and the decoder's input.
        seq_len, label_len: the usual lengths of the history and of the decoder's known rows. No
            weight depends on them, so other lengths work too.
        factor: `factor * ceil(ln L)` queries get exact attention.
        attn: `"prob"`, or `"full"` for exact self-attention.
        embed, freq: how time marks are embedded, and so which columns they have.
        output_attention: return `(forecast, maps)`, with a map for each encoder layer.
        distil: halve the length between encoder layers.
        mix: reshape the decoder's self-attention heads as the published model does.
        device: accepted and, as published, moves nothing; use `.to(device)`.
        sampling: `"shared"`, or `"published"` for the published random draws.
        backend: chooses the kernels of `probsparse_attention` and of the fused layers.
        fused: `False` runs the plain modules, which compute the same function.
    """

    def __init__(
        self,
        enc_in: int,
        dec_in: int,
        c_out: int,
        seq_len: int,
        label_len: int,
        out_len: int,
        factor: int = 5,
        d_model: int = 512,
        n_heads: int = 8,
        e_layers: Any = 3,
        d_layers: int = 2,
        d_ff: int | None = 512,
        dropout: float = 0.0,
        attn: str = "prob",
        embed: str = "fixed",
        freq: str = "h",
        activation: str = "gelu",
        output_attention: bool = False,
        distil: bool = True,
        mix: bool = True,
        device: torch.device | str | None = None,
        *,
        sampling: str = "shared",
        backend: str = "auto",
        fused: bool = True,
    ) -> None:
        super().__init__()
        _check_sizes(enc_in=enc_in, dec_in=dec_in, c_out=c_out, seq_len=seq_len, out_len=out_len)
        _check_sizes(d_model=d_model, n_heads=n_heads, d_layers=d_layers)
        hidden = 4 * d_model if d_ff is None else d_ff
        _check_sizes(d_ff=hidden)
        check_integer("label_len", label_len, 0)
        check_probability("dropout", dropout)
        check_choice("attn", attn, ("prob", "full"))
        check_choice("embed", embed, EMBEDDINGS)
        check_choice("freq", freq, TIME_FEATURE_COUNTS)
        check_choice("activation", activation, ACTIVATIONS)
        check_choice("backend", backend, ("auto", *BACKENDS))
        widest_head = MAX_HEAD_SIZE if attn == "prob" else d_model
        check_integer("the head size, d_model // n_heads,", d_model // n_heads, 1, widest_head)

        def self_attention(masked: bool) -> AttentionLayer:
            inner = (
                ProbAttention(masked, factor, sampling=sampling, backend=backend)
                if attn == "prob"
                else FullAttention(masked, dropout)
            )
            return AttentionLayer(inner, d_model, n_heads, mix=masked and mix)

        def feed_forward() -> FeedForward:
            return FeedForward(d_model, hidden, dropout, activation)

        def encoder_layer() -> EncoderLayer:
            return EncoderLayer(self_attention(masked=False), feed_forward(), d_model, dropout)

        def encoder(depth: int) -> Encoder:
            _check_sizes(e_layers=depth)
            return Encoder([encoder_layer() for _ in range(depth)], d_model, distil)

        def decoder_layer() -> DecoderLayer:
            own = self_attention(masked=True)
            cross = AttentionLayer(FullAttention(False, dropout), d_model, n_heads)
            return DecoderLayer(own, cross, feed_forward(), d_model, dropout)

        self.pred_len = out_len
        self.embed = embed
        self.output_attention = output_attention
        self.enc_embedding = Embedding(enc_in, d_model, embed, freq, dropout)
        self.dec_embedding = Embedding(dec_in, d_model, embed, freq, dropout)
        self.encoder: Any = self._build_encoder(encoder, e_layers)
        self.decoder = Decoder([decoder_layer() for _ in range(d_layers)], d_model)
        self.projection = nn.Linear(d_model, c_out)

        # Modules are registered in call order.
        sparse_layers = (module for module in self.modules() if isinstance(module, ProbAttention))
        for seed, layer in enumerate(sparse_layers):
            layer.eval_seed = seed
        for part in self._fusable_parts():
            part.backend = backend
        self.fused = fused

    @property
    def fused(self) -> bool:
        return self.runs_fused

    @fused.setter
    def fused(self, fused: bool) -> None:
        check_choice("fused", fused, (True, False))
        for part in self._fusable_parts():
            part.runs_fused = bool(fused)

    def _fusable_parts(self) -> list[Fusable]:
        return [module for module in self.modules() if isinstance(module, Fusable)]

    def _build_encoder(self, encoder: Callable[[int], Encoder], e_layers: Any) -> nn.Module:
        return encoder(e_layers)

    def forward(
        self,
        x_enc: Tensor,
        x_mark_enc: Tensor,
        x_dec: Tensor,
        x_mark_dec: Tensor,
        enc_padding_mask: Tensor | None = None,
        enc_self_mask: None = None,
        dec_self_mask: None = None,
        dec_enc_mask: None = None,
    ) -> Any:
        """The forecast `[B,out_len,c_out]`, or `(forecast, maps)` with `output_attention`.

        Args:
            x_enc: the history, `[B,seq_len,enc_in]`.
            x_dec: known rows, then `out_len` placeholders: `[B,label_len+out_len,dec_in]`.
            x_mark_enc, x_mark_dec: the time marks of those rows.
            enc_padding_mask: bool `[B,seq_len]`, True for the history's padding.
        """
        refuse_masks(
            enc_self_mask=enc_self_mask, dec_self_mask=dec_self_mask, dec_enc_mask=dec_enc_mask
        )
        *inputs, padding = self._prepare(x_enc, x_mark_enc, x_dec, x_mark_dec, enc_padding_mask)
        forecast, maps = self._forecast(*inputs, **given(padding))
        if padding is not None:  # where the mask could not be checked on the host
            forecast = forecast.masked_fill(padding[:, self._fewest_rows - 1, None, None], math.nan)
        return (forecast, maps) if self.output_attention else forecast

    @fusable
    def _forecast(
        self,
        x_enc: Tensor,
        x_mark_enc: Tensor,
        x_dec: Tensor,
        x_mark_dec: Tensor,
        padding: Tensor | None = None,
    ) -> tuple[Tensor, Any]:
        memory, maps, padding = self._encode(x_enc, x_mark_enc, self.output_attention, padding)
        future = self.dec_embedding(x_dec, x_mark_dec)
        decoded, _ = self.decoder(future, memory, self.pred_len, need_maps=False, **given(padding))
        return self.projection(decoded), maps

    def _encode(
        self, x: Tensor, marks: Tensor, need_maps: bool, padding: Tensor | None
    ) -> tuple[Tensor, Any, Tensor | None]:
        """The encoder's output, its maps, and the output's padding."""
        history = self.enc_embedding(x, marks)
        history = history if padding is None else history[:, :-2]  # it was `wrapped`
        memory, maps = self.encoder(history, need_maps=need_maps, **given(padding))
        return memory, maps, None if padding is None else self.encoder.output_padding(padding)

    def cross_attention_maps(
        self,
        x_enc: Tensor,
        x_mark_enc: Tensor,
        x_dec: Tensor,
        x_mark_dec: Tensor,
        enc_padding_mask: Tensor | None = None,
    ) -> list[Tensor]:
        """For each decoder layer, forecast steps by encoded history rows: `[B,H,out_len,rows]`."""
        x, marks, *_, padding = self._prepare(
            x_enc, x_mark_enc, x_dec, x_mark_dec, enc_padding_mask
        )
        memory, _, padding = self._encode(x, marks, False, padding)
        future = self.dec_embedding(x_dec, x_mark_dec)
        return self.decoder(future, memory, self.pred_len, need_maps=True, **given(padding))[1]

    def published_state_dict(self) -> dict[str, Tensor]:
        """The weights as the published code saves and loads them."""
        return checkpoint.to_published(self.state_dict(), self.embed)

    def convert_optimizer_state(self, published: dict[str, Any]) -> dict[str, Any]:
        """The `state_dict` of a published model's optimiser, as one for `self.parameters()`."""
        return checkpoint.convert_optimizer_state(published, dict(self.named_parameters()))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # torch hands over its own copy of the dict, also when this model is part of a larger one.
        checkpoint.adopt_published(state_dict, prefix, list(self.state_dict()), self.embed)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    @property
    def _fewest_rows(self) -> int:
        """Each encoder of a stack reads half as many as the one before."""
        return 2 ** (len(self.encoder.encoders) - 1) if hasattr(self.encoder, "encoders") else 1

    def _prepare(
        self,
        x_enc: Tensor,
        x_mark_enc: Tensor,
        x_dec: Tensor,
        x_mark_dec: Tensor,
        mask: Tensor | None,
    ) -> tuple[Any, ...]:
        """The checked inputs, with the history's real rows first, and its padding."""
        check_input("enc", x_enc, x_mark_enc, self.enc_embedding, self._fewest_rows)
        check_input("dec", x_dec, x_mark_dec, self.dec_embedding, self.pred_len)
        if x_dec.shape[0] != x_enc.shape[0]:
            raise ValueError(f"x_dec has batch {x_dec.shape[0]}, but x_enc has {x_enc.shape[0]}")
        padding = None
        if mask is not None:
            check_history_mask(mask, x_enc, self._fewest_rows)
            padding, x_enc, x_mark_enc = real_rows_first(mask, x_enc, x_mark_enc)
        return x_enc, x_mark_enc, x_dec, x_mark_dec, padding


class InformerStack(Informer):
    """`Informer` with several encoders: the i-th has `e_layers[i]` layers and reads the last
    `L // 2**i` rows. The arguments are the same, and `e_layers` defaults to `(3, 2, 1)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if len(args) < 10:  # e_layers is the tenth
            kwargs.setdefault("e_layers", (3, 2, 1))
        super().__init__(*args, **kwargs)

    def _build_encoder(self, encoder: Callable[[int], Encoder], e_layers: Any) -> nn.Module:
        if not isinstance(e_layers, Sequence) or not e_layers:
            raise TypeError(f"e_layers must list each encoder's depth, as (3, 2, 1): {e_layers!r}")
        return EncoderStack([encoder(depth) for depth in e_layers])


def _check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        check_integer(name, size, 1)
