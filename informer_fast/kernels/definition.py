"""ProbSparse attention in plain PyTorch: sample, score, select, attend, fill.

Nothing here writes in place or reads a value on the host. So torch can differentiate it any number
of times and in either mode, batch it with `vmap`, and export it to ONNX.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from informer_fast.kernels import sampler
from informer_fast.kernels.arguments import Options
from informer_fast.kernels.padding import RealRows
from informer_fast.kernels.problem import Inputs

Method = TypeVar("Method", bound=Callable[..., Any])


def _without_autocast[Method: Callable[..., Any]](method: Method) -> Method:
    @wraps(method)
    def call(self: "Definition", *args: Any) -> Any:
        if self.q.is_meta or not torch.is_autocast_enabled(self.q.device.type):
            return method(self, *args)
        with torch.autocast(self.q.device.type, enabled=False):
            return method(self, *args)

    return cast(Method, call)


class Definition:
    """One call. It holds q, k and v in float32 or wider, with each sequence's real rows first."""

    def __init__(self, inputs: Inputs, options: Options) -> None:
        q, k, v, self.seed, self.sample_index, extents, query_order, key_order = inputs
        self.options, self.dtype = options, q.dtype
        self.scale = q.shape[3] ** -0.5 if options.scale is None else options.scale
        self.queries = self.keys = RealRows()
        self.k_len: Any = k.shape[2]
        self.counts = None
        if extents is not None:
            q_len, k_len, *self.counts = extents.long()[:, None, None, None].unbind(4)
            self.queries = RealRows(query_order, _row_index(q) >= q_len * (k_len > 0))
            self.keys = RealRows(key_order, _row_index(k) >= k_len)
            self.k_len = k_len.clamp(min=1)  # a row of zeros stands in where there is no key
        wide = torch.promote_types(q.dtype, torch.float32)
        self.q = self.queries.to_front(q).to(wide)
        self.k, self.v = (self.keys.to_front(x).to(wide) for x in (k, v))

    @_without_autocast
    def select(self, n_top: int, n_sample: int) -> Tensor:
        """`[B,H,u]`, ascending, counting real rows only. A shorter sequence's ends in -1s."""
        dots = peaks = self._sampled_dots(n_sample)
        if self.counts:
            unused = _row_index(dots) >= self.counts[1]
            peaks, dots = dots.masked_fill(unused, -torch.inf), dots.masked_fill(unused, 0)
        scores = (peaks.amax(2, keepdim=True) - dots.sum(2, keepdim=True) / self.k_len).squeeze(2)
        if not self.counts:
            return _largest(scores, n_top).sort(2).values
        ranking = _largest(scores.masked_fill(self.queries.hidden[..., 0], -torch.inf), n_top)
        spare = (_row_index(ranking) >= self.counts[0]) | self.queries.hidden[:, :, :1]
        last = ranking.masked_fill(spare[..., 0], scores.shape[2]).sort(2).values
        return last.masked_fill(spare[..., 0], -1)

    @_without_autocast
    def attend(self, selected: Tensor) -> Tensor:
        rows = self._rows(selected)
        weights = self._dropped(self._softmax(_gather(self.q, rows), rows), rows)
        if self.options.masked:
            fill = self._averaged(self.v.cumsum(2))
        else:
            fill = self._averaged(self.v.sum(2, keepdim=True)).expand(*self.q.shape[:3], -1)
        return self.queries.put_back(_scatter(fill, rows, weights @ self.v).to(self.dtype))

    @_without_autocast
    def gradients(self, selected: Tensor, grad_out: Tensor) -> tuple[Tensor, ...]:
        """Those of `attend`, for a backward pass that has kept only the inputs."""
        rows, grad_out = self._rows(selected), self.queries.to_front(grad_out).to(self.q.dtype)
        q_top, grad_top = _gather(self.q, rows), _gather(grad_out, rows)
        softmax = self._softmax(q_top, rows)
        grad_softmax = self._dropped(grad_top @ self.v.mT, rows)
        expected = (softmax * grad_softmax).sum(3, keepdim=True)
        grad_logits = softmax * (grad_softmax - expected) * self.scale

        grad_fill = _scatter(grad_out, rows, torch.zeros_like(grad_top))
        if self.options.masked:
            grad_fill = self._averaged(grad_fill).flip(2).cumsum(2).flip(2)
        else:
            grad_fill = self._averaged(grad_fill.sum(2, keepdim=True))

        grad_q = _scatter(torch.zeros_like(self.q), rows, grad_logits @ self.k)
        grad_k = grad_logits.mT @ q_top
        grad_v = self._dropped(softmax, rows).mT @ grad_top + grad_fill
        grads = self.queries.put_back(grad_q), *map(self.keys.put_back, (grad_k, grad_v))
        return tuple(grad.to(self.dtype) for grad in grads)

    def _sampled_dots(self, n_sample: int) -> Tensor:
        """`[B,H,U,Lq]`."""
        q, k, sample = self.q.detach(), self.k.detach(), self.sample_index
        if sample is None:
            sample = sampler.draw_keys(self.k_len, n_sample, self.seed, q.device)
        if sample.dim() == 2:  # a column at a time, since all of them would be U copies of K
            columns = (k.index_select(2, keys) for keys in sample.unbind(1))
            return torch.stack([torch.einsum("bhld,bhld->bhl", q, x) for x in columns], dim=2)
        return (_gather(k, sample.mT) if self.counts else k.index_select(2, sample)) @ q.mT

    def _rows(self, selected: Tensor) -> Tensor:
        """`[B,H,u,1]`. Where there is a -1, the last row is padding."""
        last = self.q.shape[2] - 1
        return (torch.where(selected < 0, last, selected) if self.counts else selected)[..., None]

    def _softmax(self, q_top: Tensor, rows: Tensor) -> Tensor:
        logits, keys = (q_top * self.scale) @ self.k.mT, _row_index(self.k).mT
        if self.options.masked:
            logits = logits.masked_fill(keys > rows, -torch.inf)
        if self.counts:
            logits = logits.masked_fill(keys >= self.k_len, -torch.inf)
        return logits.softmax(3)

    def _dropped(self, weights: Tensor, rows: Tensor) -> Tensor:
        if not (rate := self.options.dropout_p):
            return weights
        keep = sampler.keep_mask(self.seed, rate, rows[..., 0], weights.shape[3])
        return weights * keep * sampler.keep_scale(rate)

    def _averaged(self, sums: Tensor) -> Tensor:
        if not self.options.masked:
            return sums / self.k_len
        return sums / (_row_index(sums) + 1) if self.options.masked_fill == "mean" else sums


def _largest(scores: Tensor, count: int) -> Tensor:
    """Ties go to the lower index, which ONNX's TopK promises and torch's does not."""
    if torch.onnx.is_in_onnx_export():
        return scores.topk(count).indices
    return scores.argsort(dim=2, descending=True, stable=True)[..., :count]  # NaN ranks first


def _row_index(x: Tensor) -> Tensor:
    return torch.arange(x.shape[2], device=x.device)[:, None]


def _gather(x: Tensor, rows: Tensor) -> Tensor:
    return x.gather(2, rows.expand(*x.shape[:2], -1, x.shape[3]))


def _scatter(x: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    return x.scatter(2, rows.expand_as(values), values)
