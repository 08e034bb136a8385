"""Every fused route. Each computes what its module's `forward` defines, from the same weights.

A module takes its route if eligibility.py finds all its parts plain. Otherwise its definition runs,
and each part decides for itself. Routes hand each other `Rows`, in only the forms that are read.
The public ones take weights or torch's modules, and serve other codebases' layers too.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from informer_fast.kernels import layers
from informer_fast.kernels.arguments import MAX_HEAD_SIZE, Options, Seed
from informer_fast.kernels.layers import Affine, Branch, Context, Form, Rows
from informer_fast.model import eligibility
from informer_fast.model.attention import AttentionLayer, ProbAttention, merge_heads
from informer_fast.model.decoder import Decoder, DecoderLayer
from informer_fast.model.embedding import Embedding, TimeFeatureEmbedding, sinusoids
from informer_fast.model.encoder import Distilling, Encoder, EncoderLayer, EncoderStack
from informer_fast.model.fusable import Fusable, Method
from informer_fast.model.informer import Informer
from informer_fast.model.layers import FeedForward
from informer_fast.model.padding import halved, unwrapped, wrapped

Input = Rows | Tensor
# A call of the operator, or a function from `[B,L,H,D]` heads to such heads and a map.
Inner = layers.Call | Callable[..., tuple[Tensor, Tensor | None]]


class Projections(NamedTuple):
    """Those of an attention layer, and how it splits and joins its heads."""

    q: Affine
    k: Affine
    v: Affine
    out: Affine
    heads: int
    mix: bool = False


def _route_of(kind: type[Fusable]) -> Callable[[Method], Method]:
    def register(route: Method) -> Method:
        def enter(module: Fusable, *args: Any, **kwargs: Any) -> Any:
            rows = *args, *(x for name, x in kwargs.items() if name != "padding")
            inputs = [x for x in rows if isinstance(x, Tensor)]
            context = eligibility.begin(module, kind, inputs) if inputs else None
            return context and _as_tensors(route(context, module, *args, **kwargs))

        kind.fused_route = enter
        return route

    return register


def _as_tensors(result: Any) -> Any:
    if isinstance(result, Rows):
        return result.full
    if isinstance(result, Branch):
        return with_bias(result)
    return tuple(map(_as_tensors, result)) if isinstance(result, tuple) else result


def with_bias(branch: Branch) -> Tensor:
    return as_product(branch.rows if branch.bias is None else branch.rows + branch.bias)


def as_product(x: Tensor) -> Tensor:
    """In autocast's dtype, which a CPU's products need not have taken."""
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


def affine(module: Any, prefix: str = "") -> Affine:
    parameters = module._parameters  # attributes take ten times as long
    weight, bias = parameters[prefix + "weight"], parameters[prefix + "bias"]
    return weight, weight.new_zeros(len(weight)) if bias is None else bias


def dropout_rate(dropout: Any) -> float:
    return dropout.p if dropout.training else 0.0


def linear(context: Context, x: Input, *affines: Affine, padding: Tensor | None = None) -> Tensor:
    weights, biases = zip(*affines, strict=True)
    product = partial(layers.linear, context, weights=weights, biases=biases)
    return layers.on_real_rows(context, product, x, padding, len(weights) * weights[0].numel())


@_route_of(Informer)
def _forecast(
    context: Context,
    model: Any,
    x_enc: Tensor,
    marks_enc: Tensor,
    x_dec: Tensor,
    marks_dec: Tensor,
    padding: Tensor | None = None,
) -> tuple[Tensor, Any]:
    encode = _stack if type(model.encoder) is EncoderStack else _encoder
    # No name holds the embedded history, so its full rows are freed once they have been added.
    memory, maps = encode(
        context,
        model.encoder,
        _history(context, model.enc_embedding, x_enc, marks_enc, padding),
        model.output_attention,
        Form.ROUNDED,
        padding,
    )
    padding = None if padding is None else model.encoder.output_padding(padding)
    future = _embedding(context, model.dec_embedding, x_dec, marks_dec, Form.BOTH)
    # The last norm and the projection gain only where they would be cast. As modules they have a
    # second derivative, which methods that work on the last layer alone need.
    casts = torch.is_autocast_enabled(context.kernels.device.type)
    head = casts and eligibility.is_plain_linear(model.projection, context)
    form = Form.ROUNDED if head else Form.FULL
    rows, _ = _decoder(context, model.decoder, future, memory, model.pred_len, False, form, padding)
    if head:
        return as_product(linear(context, rows, affine(model.projection))), maps
    return model.projection(rows.full), maps


@cache
def _positions(length: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Never freed, since a CUDA graph may read it. Made on the CPU, so any stream may read it."""
    with torch.inference_mode(False):
        return sinusoids(length, width, torch.device("cpu")).contiguous().to(device, dtype)


@_route_of(Embedding)
def _embedding(
    context: Context, module: Any, x: Tensor, marks: Tensor, form: Form = Form.FULL
) -> Rows:
    conv, temporal, length = affine(module.value_embedding), module.temporal_embedding, x.shape[1]
    table = _positions(1 << length.bit_length(), len(conv[1]), x.device, conv[1].dtype)
    is_linear = type(temporal) is TimeFeatureEmbedding
    times = layers.Marks(marks, *affine(temporal.embed)) if is_linear else temporal(marks)
    return layers.embed(context, x, conv, table[:length], times, dropout_rate(module.dropout), form)


def _history(
    context: Context, module: Any, x: Tensor, marks: Tensor, padding: Tensor | None
) -> Input:
    if padding is None:
        return _embedding(context, module, x, marks, Form.BOTH)
    return context.full(context.full(_embedding(context, module, x, marks))[:, :-2])


def _stack(
    context: Context, stack: Any, x: Input, need_maps: bool, form: Form, padding: Tensor | None
) -> tuple[Tensor, list[Any]]:
    outputs, maps = [], []
    parts = stack.split(context.full(x), padding), stack.split(context.rounded(x), padding)
    for encoder, (full, own_padding), (rounded, _) in zip(stack.encoders, *parts, strict=True):
        recent = Rows(full, rounded)
        rows, encoder_maps = _encoder(context, encoder, recent, need_maps, form, own_padding)
        outputs.append(context.rounded(rows))
        maps.append(encoder_maps)
    return torch.cat(outputs, dim=1), maps


@_route_of(Encoder)
def _encoder(
    context: Context,
    encoder: Any,
    x: Input,
    need_maps: bool,
    form: Form = Form.FULL,
    padding: Tensor | None = None,
) -> tuple[Rows, list[Tensor | None]]:
    maps, depth = [], len(encoder.attn_layers)
    for i, layer in enumerate(encoder.attn_layers):
        distils = i < len(encoder.conv_layers)
        read = Form.ROUNDED if distils else Form.BOTH if i + 1 < depth else Form.FULL
        x, weights = _encoder_layer(context, layer, x, need_maps, read, padding)
        maps.append(weights)
        if distils:
            x = _distil(context, encoder.conv_layers[i], x, Form.BOTH, padding)
            padding = None if padding is None else halved(padding)
    return add_norm(context, x, None, encoder.norm, 0.0, form), maps


@_route_of(EncoderLayer)
def _encoder_layer(
    context: Context,
    layer: Any,
    x: Input,
    need_map: bool,
    form: Form = Form.FULL,
    padding: Tensor | None = None,
) -> tuple[Rows, Tensor | None]:
    rate = dropout_rate(layer.dropout)
    branch, weights = _attention(context, layer.attention, x, x, need_map=need_map, padding=padding)
    x = add_norm(context, x, branch, layer.norm1, rate, Form.BOTH)
    branch = _feed_forward(context, layer.feed_forward, x, padding)
    return add_norm(context, x, branch, layer.norm2, rate, form), weights


@_route_of(Distilling)
def _distil(
    context: Context, module: Any, x: Input, form: Form = Form.FULL, padding: Tensor | None = None
) -> Rows:
    return distil(context, x, module.conv, module.norm, form, padding)


def distil(
    context: Context,
    x: Input,
    convolution: Any,
    norm: Any,
    form: Form = Form.FULL,
    padding: Tensor | None = None,
) -> Rows:
    conv = affine(convolution)
    if padding is None:
        x = layers.circular_conv(context, x, conv)
    else:
        x = layers.circular_conv(context, wrapped(context.rounded(x), padding), conv)
        x = unwrapped(x, padding)
    if convolution.padding[0] == 2:  # the circle's ends come once more
        x = x.index_select(1, torch.arange(-1, x.shape[1] + 1, device=x.device) % x.shape[1])
    running, momentum = (norm.running_mean, norm.running_var), None
    if norm.training:
        momentum = norm.momentum
        norm.num_batches_tracked.add_(1)
    return layers.norm_elu_pool(
        context, x, affine(norm), running, momentum, norm.eps, form, padding
    )


@_route_of(Decoder)
def _decoder(
    context: Context,
    decoder: Any,
    x: Input,
    memory: Input,
    out_len: int,
    need_maps: bool,
    form: Form = Form.FULL,
    padding: Tensor | None = None,
) -> tuple[Rows, list[Tensor]]:
    maps, length = [], context.full(x).shape[1]
    for i, layer in enumerate(decoder.layers, start=1):
        is_last = i == len(decoder.layers)
        first_row, read = (length - out_len, Form.FULL) if is_last else (0, Form.BOTH)
        x, weights = _decoder_layer(context, layer, x, memory, first_row, need_maps, read, padding)
        if need_maps and weights is not None:
            maps.append(weights[:, :, -out_len:])
    if form is Form.FULL:
        return Rows(decoder.norm(context.full(x)), None), maps
    return add_norm(context, x, None, decoder.norm, 0.0, form), maps


@_route_of(DecoderLayer)
def _decoder_layer(
    context: Context,
    layer: Any,
    x: Input,
    memory: Input,
    first_row: int,
    need_map: bool,
    form: Form = Form.FULL,
    padding: Tensor | None = None,
) -> tuple[Rows, Tensor | None]:
    rate = dropout_rate(layer.dropout)
    branch, _ = _attention(context, layer.self_attention, x, x, first_row=first_row)
    x = add_norm(context, context.full(x)[:, first_row:], branch, layer.norm1, rate, Form.BOTH)
    branch, weights = _attention(
        context, layer.cross_attention, x, memory, need_map=need_map, padding=padding
    )
    x = add_norm(context, x, branch, layer.norm2, rate, Form.BOTH)
    branch = _feed_forward(context, layer.feed_forward, x)
    return add_norm(context, x, branch, layer.norm3, rate, form), weights


def add_norm(
    context: Context, x: Input, branch: Branch | None, norm: Any, dropout_p: float, form: Form
) -> Rows:
    return layers.add_norm(context, x, branch, affine(norm), norm.eps, dropout_p, form)


def add(context: Context, x: Input, branch: Branch, dropout_p: float) -> Tensor:
    """The residual sum of a pre-norm layer."""
    return context.full(x) + layers.dropout(context, branch, dropout_p)


feed_forward = layers.feed_forward


@_route_of(FeedForward)
def _feed_forward(context: Context, block: Any, x: Input, padding: Tensor | None = None) -> Branch:
    activation = "relu" if type(block.activation) is torch.nn.ReLU else "gelu"
    weights = affine(block.expand), affine(block.contract)

    def run(rows: Input) -> Tensor:
        return feed_forward(context, rows, *weights, activation, dropout_rate(block.dropout)).rows

    multiplies = 2 * weights[0][0].numel()
    return Branch(layers.on_real_rows(context, run, x, padding, multiplies), weights[1][1])


@_route_of(AttentionLayer)
def _attention(
    context: Context,
    layer: Any,
    x: Input,
    source: Input,
    *,
    first_row: int = 0,
    need_map: bool = False,
    padding: Tensor | None = None,
) -> tuple[Branch, Tensor | None]:
    inner = layer.inner_attention
    need_map = need_map or getattr(inner, "output_attention", False)
    q, k, v = map(affine, (layer.query_projection, layer.key_projection, layer.value_projection))
    weights = Projections(q, k, v, affine(layer.out_projection), layer.n_heads, layer.mix)
    rows = context.rounded(x)
    source = rows if x is source else context.rounded(source)
    if layer.mix and source is rows and not need_map:
        weights = _without_unread_heads(context, rows, weights, first_row)
    call = None if need_map else _draw_call(context, inner, weights, rows, source, padding)
    attend = call or partial(inner, need_map=need_map, padding=padding)
    return attention(context, rows, source, weights, attend, first_row, padding)


def attention(
    context: Context,
    x: Tensor,
    source: Tensor,
    weights: Projections,
    inner: Inner,
    first_row: int = 0,
    padding: Tensor | None = None,
) -> tuple[Branch, Tensor | None]:
    """It leaves out the products whose results are repeated, zero or never read."""
    is_self, rows, attention_map = x is source, context.rounded(x), None
    q, k, v, back, heads, mix = weights
    call = inner if isinstance(inner, layers.Call) else None
    pays = call and layers.compact_rows_pay(context, rows, call.options)
    compact = call if pays and is_self and padding is None else None
    if compact and not (compact.options.masked or mix or first_row):
        return Branch(layers.attend_and_project(context, rows, q, k, v, back, compact)), None
    if compact and (compact.options.masked or mix):
        out = layers.project_and_attend(context, rows, q, k, v, compact)
    else:
        if is_self:
            packed = [linear(context, rows, q, k, v, padding=padding)]
        else:
            packed = [linear(context, rows, q), linear(context, source, k, v, padding=padding)]
        if call:
            out = layers.attend(context, packed, call, mix, padding)
            out = out.transpose(1, 2) if mix else out
        elif callable(inner):
            out, attention_map = inner(*layers.split_heads(packed, heads))
    merged = merge_heads(out, back[0].shape[1], mix, first_row)
    return Branch(layers.linear(context, merged, back[:1]), back[1]), attention_map


def _without_unread_heads(
    context: Context, x: Tensor, weights: Projections, first_row: int
) -> Projections:
    """With `mix`, the rows from `first_row` on read only the last heads."""
    unread = first_row * weights.heads // x.shape[1]
    first_output = unread * (len(weights.q[1]) // weights.heads)
    if not context.kernels.pays_to_skip(3 * first_output * x.numel()):
        return weights
    q, k, v = ((weight[first_output:], bias[first_output:]) for weight, bias in weights[:3])
    return weights._replace(q=q, k=k, v=v, heads=weights.heads - unread)


def _draw_call(
    context: Context,
    inner: Any,
    weights: Projections,
    x: Tensor,
    source: Tensor,
    padding: Tensor | None,
) -> layers.Call | None:
    """What `inner` would pass to the operator, or None if torch's attention is to run."""
    if type(inner) is ProbAttention:
        sample = inner.draw_sample(x, x.shape[1], source.shape[1], padding)
        settings = inner.factor, inner.scale, inner.mask_flag, inner.masked_fill
        return operator_call(context, weights, Options(*settings, backend=inner.backend), *sample)
    dropout_p = inner.dropout if inner.training else 0.0
    return exact_call(context, weights, x.shape[1], inner.causal, dropout_p)


def operator_call(
    context: Context,
    weights: Projections,
    options: Options,
    seed: Seed | None = 0,
    sample_index: Tensor | None = None,
) -> layers.Call:
    seed = context.draw_seed() if seed is None else seed
    return layers.Call(weights.heads, options, seed, sample_index)


def exact_call(
    context: Context, weights: Projections, q_len: int, causal: bool, dropout_p: float
) -> layers.Call | None:
    """None where torch's attention is the faster, or the only one."""
    if context.kernels.name != "cpu" or len(weights.q[1]) > weights.heads * MAX_HEAD_SIZE:
        return None
    return layers.exact_call(context, weights.heads, q_len, causal, dropout_p)
