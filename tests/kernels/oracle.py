"""Checks a backend in stages against the definition, written with autograd and run in float64.

Selection is discontinuous, so it is checked first, allowing only near-ties at the cut to differ.
Outputs and gradients are then checked given that selection.
"""

import math
from dataclasses import dataclass, field

import pytest
import torch

from informer_fast import probsparse_attention, sample_keys
from informer_fast.kernels.sampler import keep_mask


@dataclass(frozen=True)
class Case:
    q_len: int
    k_len: int | None = None
    qk_dim: int = 16
    v_dim: int | None = None
    batch: int = 1
    heads: int = 2
    layout: str = "dense"
    sample: tuple | None = None  # the shape of sample_index
    options: dict = field(default_factory=dict)

    def tensors(self, dtype, device):
        """q, k, v and the gradient of the output."""
        generator = torch.Generator().manual_seed(self.q_len)
        k_len, v_dim = self.k_len or self.q_len, self.v_dim or self.qk_dim
        sizes = (self.q_len, self.qk_dim), (k_len, self.qk_dim), (k_len, v_dim), (self.q_len, v_dim)
        values = (torch.randn(self.batch, self.heads, *size, generator=generator) for size in sizes)
        return [LAYOUTS[self.layout](x.to(device, dtype)) for x in values]

    def arguments(self):
        arguments = {"seed": 7, **self.options}
        if self.sample:
            generator = torch.Generator().manual_seed(1)
            k_len = self.k_len or self.q_len
            arguments["sample_index"] = torch.randint(k_len, self.sample, generator=generator)
        return arguments


def _inside_nans(x, index, extra_rows, width):
    buffer = x.new_full((*x.shape[:2], x.shape[2] + extra_rows, width), torch.nan)
    return buffer[:, :, : x.shape[2], index].copy_(x)


LAYOUTS = {
    "dense": lambda x: x,
    "by_position": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "sliced": lambda x: _inside_nans(x, slice(8, 8 + x.shape[3]), 2, 3 * x.shape[3] + 8),
    "unaligned": lambda x: _inside_nans(x, slice(1, 1 + x.shape[3]), 1, x.shape[3] + 3),
    "gapped": lambda x: _inside_nans(x, slice(None, None, 2), 0, 2 * x.shape[3]),
    "broadcast": lambda x: x[:1, :1].expand_as(x),
}


def skip_unless_served(target, dtype, head_size=1):
    if dtype not in target.dtypes or head_size > target.max_head_size:
        pytest.skip(f"{target.name} does not serve {dtype} at head size {head_size}")


def count(length, factor=5, override=None):
    wanted = factor * math.ceil(math.log(length)) if override is None else override
    return min(max(wanted, 1), length)


def run(backend, q, k, v, grad_out, **arguments):
    """The selection, and (out, grad_q, grad_k, grad_v)."""
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    out, selected = probsparse_attention(
        *leaves, backend=backend, return_selected=True, **arguments
    )
    return selected, (out.detach(), *torch.autograd.grad(out, leaves, grad_out))


def check_selection(selected, q, k, factor=5, n_top=None, seed=0, sample_index=None, **_):
    q, k, (q_len, k_len) = q.double(), k.double(), (q.shape[2], k.shape[2])
    assert selected.dtype == torch.int64
    assert selected.shape == (*q.shape[:2], count(q_len, factor, n_top))
    assert (selected.diff(dim=-1) > 0).all()
    assert ((selected >= 0) & (selected < q_len)).all()

    if sample_index is None:
        sample_index = sample_keys(k_len, count(k_len, factor), seed)
    sample = sample_index.to(q.device).expand(q_len, -1)
    dots = torch.stack([(q * k[:, :, keys]).sum(-1) for keys in sample.unbind(1)], dim=-1)
    scores = dots.amax(-1) - dots.sum(-1) / k_len
    worst_in = scores.gather(2, selected).amin(-1)
    best_out = scores.scatter(2, selected, -torch.inf).amax(-1)
    rounding = 8 * torch.finfo(torch.float32).eps * dots.abs().amax((2, 3))
    assert (worst_in >= best_out - rounding * (1 + sample.shape[1] / k_len)).all()


def plain(dtype, selected, tensors, scale=None, masked=False, masked_fill="sum", **rest):
    """(out, grad_q, grad_k, grad_v) for a given selection, computed in `dtype`."""
    q, k, v, grad_out = (x.detach().to(dtype).contiguous().requires_grad_() for x in tensors)
    k_len, dropout_p = k.shape[2], rest.get("dropout_p", 0)
    keys = torch.arange(k_len, device=q.device)
    logits = q.take_along_dim(selected[..., None], 2) @ k.mT
    logits = logits * (q.shape[3] ** -0.5 if scale is None else scale)
    fill = v.mean(2, keepdim=True).expand_as(grad_out)
    if masked:
        logits = logits.masked_fill(keys > selected[..., None], -torch.inf)
        # Running sums are float32 or better on every backend; torch's own vary with the device.
        fill = v.to(torch.promote_types(dtype, torch.float32)).cumsum(2)
        fill = (fill / (keys[:, None] + 1) if masked_fill == "mean" else fill).to(dtype)
    weights = logits.softmax(-1)
    if dropout_p:
        keep = keep_mask(rest["seed"], dropout_p, selected, k_len, rest.get("first_head", 0))
        weights = weights * keep / ((1 - dropout_p) or 1)
    out = fill.scatter(2, selected[..., None].expand(-1, -1, -1, v.shape[3]), weights @ v)
    return out.detach(), *torch.autograd.grad(out, (q, k, v), grad_out)


def check_values(results, selected, tensors, **arguments):
    """Allows twice the error of plain PyTorch in the same dtype, plus a rounding floor."""
    dtype, k_len = tensors[0].dtype, tensors[1].shape[2]

    def parts(out, *grads):
        # Running sums are far larger than attended rows, and would hide their errors.
        return out, out.take_along_dim(selected[..., None], 2), *grads

    exact = parts(*plain(torch.float64, selected, tensors, **arguments))
    rounded = parts(*plain(dtype, selected, tensors, **arguments))
    names = "out", "selected rows", "grad_q", "grad_k", "grad_v"
    # A float32 sum of L terms wanders by about sqrt(L) roundings; half types round once.
    roundings = 16 + math.sqrt(k_len) / 2 if torch.finfo(dtype).bits >= 32 else 1
    for name, got, want, peer in zip(names, parts(*results), exact, rounded, strict=True):
        assert (got.dtype, got.shape) == (dtype, want.shape), name
        # With few keys a gradient can cancel to zero from terms of order one.
        magnitude = max(want.abs().max().item(), 4 / k_len)
        floor = roundings * torch.finfo(dtype).eps * magnitude
        error, allowed = (got - want).abs().max().item(), 2 * (peer - want).abs().max().item()
        assert error <= allowed + floor, f"{name}: error {error:.3g} > {allowed:.3g} + {floor:.3g}"


def check(target, tensors, oracle_device=None, **arguments):
    selected, results = run(target.name, *tensors, **arguments)
    selected = selected.to(oracle_device)
    tensors, results = ([x.to(oracle_device) for x in each] for each in (tensors, results))
    check_selection(selected, *tensors[:2], **arguments)
    check_values(results, selected, tensors, **arguments)


def check_case(target, case, dtype):
    skip_unless_served(target, dtype, max(case.qk_dim, case.v_dim or 0))
    # On the CPU, because compute-sanitizer's racecheck cannot run cuBLAS's half-precision products.
    check(target, case.tensors(dtype, target.device), "cpu", **case.arguments())
