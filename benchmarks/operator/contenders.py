"""Our backends and their peers behind one interface, and the steps that timers run."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import informer_fast
from benchmarks.operator import peers
from benchmarks.operator.cases import (
    LENGTHS,
    Case,
    Inputs,
    make_inputs,
    padding_mask,
    standard_case,
)
from benchmarks.operator.peers import Attend

Step = Callable[[], tuple[Tensor, ...]]

KERNEL_BACKENDS = {"cpu": ("cpu",), "cuda": ("triton", "cuda")}
PUBLISHED, PLAIN, COMPILED, FULL, SDPA = "published", "plain", "compiled", "full", "sdpa"
PEERS = (PUBLISHED, PLAIN, COMPILED, FULL, SDPA)
_PLAIN_FORMS = {"autograd": peers.plain_autograd, "by hand": peers.plain_by_hand}
_SDPA_BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


@dataclass(frozen=True)
class Contender:
    """One form of a way to attend. Of the forms that share a name, tables show the best."""

    name: str
    build: Callable[[Case], Attend]
    form: str = ""
    # Entered around the timed region, so that a peer is not charged for selecting it.
    context: Callable[[], AbstractContextManager[Any]] = nullcontext

    def __str__(self) -> str:
        return f"{self.name} ({self.form})" if self.form else self.name


def present_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def runs_here(device: str, backend: str) -> bool:
    """Prints why not, if it does not."""
    case = standard_case(device, LENGTHS[0])
    try:
        shared(backend).build(case)(*make_inputs(case)[:3])
    except Exception as error:
        print(f"Left out {backend}: {type(error).__name__}: {error}", flush=True)
        return False
    return True


def make_steps(attend: Attend, sets: Sequence[Inputs], backward: bool) -> list[Step]:
    """For each input set, a call that returns the output and, if `backward`, the gradients.

    The leaves are new, and no result holds the autograd graph. So no AccumulateGrad node outlives
    its step to tie a later one to the stream it was made on, which would break graph capture.
    """

    def run(leaves: list[Tensor], grad_out: Tensor) -> tuple[Tensor, ...]:
        out = attend(*leaves)
        if not backward:
            return (out,)
        grads = torch.autograd.grad(out, leaves, grad_out)
        return out.detach(), *grads

    return [
        partial(run, [x.detach().requires_grad_(backward) for x in inputs[:3]], inputs.grad_out)
        for inputs in sets
    ]


def shared(backend: str) -> Contender:
    """The public operator as a model calls it, drawing its own seed."""
    return Contender(backend, partial(_operator, backend=backend))


def per_query_name(backend: str) -> str:
    return f"{backend} per-query"


def per_query(backend: str) -> Contender:
    """The public operator with a sample for each query, which is already on the device."""

    def build(case: Case) -> Attend:
        index = torch.randint(case.length, (case.length, case.n_top), device=case.device)
        return _operator(case, backend=backend, sample_index=index)

    return Contender(per_query_name(backend), build)


def module(backend: str) -> Contender:
    """The drop-in `ProbAttention` layer, in training mode."""

    def build(case: Case) -> Attend:
        layer = informer_fast.ProbAttention(case.masked, case.factor, backend=backend)
        return lambda *qkv: layer(*(x.transpose(1, 2) for x in qkv))[0].transpose(1, 2)

    return Contender(backend, build)


def ours(backends: Sequence[str]) -> list[Contender]:
    return [contender(backend) for backend in backends for contender in (shared, per_query)]


def rendering() -> Contender:
    return Contender(
        PUBLISHED, lambda case: partial(peers.published_attention, n_top=case.n_top), "rendering"
    )


def neuralforecast() -> Contender:
    return Contender(
        PUBLISHED, lambda case: peers.neuralforecast_attention(case.factor), "neuralforecast"
    )


def published() -> Contender:
    return neuralforecast() if peers.has_neuralforecast() else rendering()


def sdpa(device: str) -> list[Contender]:
    def build(_: Case) -> Attend:
        return F.scaled_dot_product_attention

    if device != "cuda":
        return [Contender(SDPA, build)]
    return [
        Contender(SDPA, build, form, partial(sdpa_kernel, backend))
        for form, backend in _SDPA_BACKENDS.items()
    ]


def plain() -> list[Contender]:
    return [Contender(PLAIN, partial(_with_sample, x), form) for form, x in _PLAIN_FORMS.items()]


def plain_compiled() -> list[Contender]:
    """Each shape compiles once in a process, and a run has more shapes than Dynamo allows."""

    def many_shapes() -> AbstractContextManager[Any]:
        return torch._dynamo.config.patch(recompile_limit=64)

    return [
        Contender(COMPILED, partial(_compiled, x), form, many_shapes)
        for form, x in _PLAIN_FORMS.items()
    ]


def all_peers(device: str, compiled: bool) -> list[Contender]:
    return [
        published(),
        *plain(),
        *(plain_compiled() if compiled else []),
        Contender(FULL, lambda _: peers.full_attention),
        *sdpa(device),
    ]


def _operator(case: Case, **options: Any) -> Attend:
    if case.padded:
        mask = padding_mask(case)
        options |= {"key_padding_mask": mask, "query_padding_mask": mask}
    options |= {"factor": case.factor, "masked": case.masked, "dropout_p": case.dropout_p}
    return partial(informer_fast.probsparse_attention, **options)


def _with_sample(attend: Callable[..., Tensor], case: Case) -> Attend:
    draw = partial(torch.randint, case.length, (case.n_top,), device=case.device)
    return lambda q, k, v: attend(q, k, v, draw())


def _compiled(attend: Callable[..., Tensor], case: Case) -> Attend:
    return _with_sample(torch.compile(attend, fullgraph=True, dynamic=False), case)
