"""The published `ProbAttention` and its descendants: `[B,L,H,D]` heads in, and no weights."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from informer_fast.integrations import probe
from informer_fast.integrations.adapter import (
    Adapter,
    Call,
    Layer,
    Trial,
    gives_only,
    has,
    own_tensors,
    stay_the_hosts,
)
from informer_fast.integrations.maps import deferred_map
from informer_fast.kernels import probsparse_attention
from informer_fast.kernels.arguments import MAX_HEAD_SIZE
from informer_fast.kernels.counts import row_count
from informer_fast.kernels.maps import attention_map


def named_probsparse(layer: Layer) -> bool:
    """A name decides only what the report says of a layer, never that it is swapped."""
    return bool(re.search(r"Prob\w*Att", type(layer).__name__))


def heads_first(call: Call, parameters: tuple[str, ...]) -> list[Tensor] | None:
    """q, k and v as `[B,H,L,D]`, if the call gives only `parameters` and the kernels take them."""
    qkv: list[Any] = [call.get(name) for name in parameters[:3]]
    fit = all(isinstance(x, Tensor) and x.dim() == 4 and x.shape[3] <= MAX_HEAD_SIZE for x in qkv)
    return [x.transpose(1, 2) for x in qkv] if fit and gives_only(call, parameters) else None


@dataclass(frozen=True)
class Published(Adapter):
    # The hosts ignore their mask, `tau` and `delta`, but copies are often edited to use them.
    ignores_extras: bool = False
    may_have_one_head: bool = True

    kind = "ProbAttention of the published code"

    @staticmethod
    def resembles(layer: Layer) -> bool:
        return has(layer, "mask_flag", "factor", "scale")

    def objection(self, layer: Layer) -> str | None:
        return own_tensors(layer)

    def caveats(self, layer: Layer) -> Iterator[str]:
        if not self.ignores_extras:
            yield stay_the_hosts(self.parameters[3:])
        if self.may_have_one_head:
            yield (
                "with one head and a batch above 1 the numbers may differ, since most hosts pool "
                "the batch's selections and we do not"
            )

    def within(self, ancestors: tuple[nn.Module, ...]) -> Adapter:
        heads = getattr(ancestors[-1], "n_heads", 1) if ancestors else 1
        return replace(self, may_have_one_head=heads == 1)

    def with_more_calls(self) -> Adapter:
        return replace(self, ignores_extras=True)

    def run(self, layer: Layer, call: Call) -> Any:
        qkv = heads_first(call, self.parameters if self.ignores_extras else self.parameters[:3])
        # The hosts select no query out of one, where the operator would select it.
        if qkv is None or qkv[0].shape[2] < 2:
            return None
        q, k, v = qkv
        options = {"scale": layer.scale or None, "masked": bool(layer.mask_flag)}
        factor = int(layer.factor)
        sample = self.sample(layer, k, (q.shape[2], row_count(k.shape[2], factor)))
        out, selected = probsparse_attention(
            q, k, v, factor=factor, return_selected=True, **options, **sample
        )
        # The hosts make the map square, with rows to spare if there are fewer queries than keys.
        rows = max(q.shape[2], k.shape[2])
        return self.lay_out(out), self.map(layer, q, k, selected, rows=rows, **options)

    def lay_out(self, out: Tensor) -> Tensor:
        return out.transpose(1, 2).contiguous()

    def map(self, layer: Layer, *tensors: Tensor, **options: Any) -> Tensor | None:
        wanted = getattr(layer, "output_attention", False)
        return attention_map(*tensors, **options) if wanted else None

    def trials(self, twin: Layer) -> Iterator[Trial]:
        def call(q_len: int, k_len: int, size: float = 1.0) -> Call:
            shapes = ((probe.BATCH, n, probe.HEADS, probe.HEAD_SIZE) for n in (q_len, k_len, k_len))
            return self.call_with(*(probe.rows(*shape, size=size) for shape in shapes))

        short, long = probe.lengths(twin.factor)
        if self.ignores_extras:
            extras = dict.fromkeys(self.parameters[3:], probe.Untouchable())
            for training in (False, True):
                yield Trial("with extra arguments", call(short, short) | extras, training)
            return
        yield Trial(f"at length {short}", call(short, short))
        yield Trial("in training mode", call(short, short), training=True)
        yield Trial(f"at length {long}, on large inputs", call(long, long, size=6))
        yield Trial("at length 7", call(7, 7))
        if not twin.mask_flag:
            yield Trial("in cross-attention", call(short, long))
        if hasattr(twin, "output_attention"):
            flipped = {"output_attention": not twin.output_attention}
            yield Trial("with output_attention flipped", call(short, short), attributes=flipped)


class TimeSeriesLibrary(Published):
    """Its caller reads a dense `[B,H,L,D]` as `[B,L,H*D]`, and trained weights depend on that."""

    kind = "ProbAttention of Time-Series-Library or neuralforecast"

    def lay_out(self, out: Tensor) -> Tensor:
        return out.contiguous()


class PyPOTS(Published):
    """It returns the L x L map from every call, and its models never read it."""

    kind = "ProbAttention of PyPOTS"

    @staticmethod
    def resembles(layer: Layer) -> bool:
        return Published.resembles(layer) and not hasattr(layer, "output_attention")

    def map(self, layer: Layer, *tensors: Tensor, **options: Any) -> Tensor:
        return deferred_map(*tensors, **options)
