"""The whole model's cases, who runs them, and the arithmetic that a step needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.model.published import Assembled, Published
from benchmarks.operator.contenders import Step
from informer_fast import Informer, InformerStack
from informer_fast.kernels.counts import row_count
from informer_fast.model.attention import FullAttention

# batch, seq_len, label_len, out_len
SHAPES = ((32, 96, 48, 24), (16, 336, 168, 168), (8, 720, 336, 720), (4, 2048, 48, 96))
GPU_LENGTHS = (96, 720, 2048)
FACTOR, HEADS, DROPOUT, MARKS = 5, 8, 0.05, 4
OURS, UNFUSED, PUBLISHED = "ours", "fused=False", "published"
SDPA = "sdpa"  # our plain modules, with exact attention throughout
COMPILED = ", compiled"  # ends the name of any of them
ASSEMBLED = "neuralforecast"  # a second form of PUBLISHED


@dataclass(frozen=True)
class ModelCase:
    device: str
    batch: int
    length: int
    label_len: int
    out_len: int
    d_model: int = 512
    columns: int = 7
    stack: bool = False
    attn: str = "prob"
    sampling: str = "shared"
    bfloat16: bool = False  # under autocast
    variant: str = "standard"


def standard_cases(device: str, lengths: tuple[int, ...] = ()) -> list[ModelCase]:
    """A GPU takes batch 32. On a CPU, a length not in SHAPES gets as many rows as the first."""
    known = {shape[1]: shape for shape in SHAPES}
    lengths = lengths or (GPU_LENGTHS if device == "cuda" else tuple(known))
    shapes = [known.get(x, (max(1, 3072 // x), x, x // 2, -(x // -4))) for x in lengths]
    cases = [ModelCase(device, *shape) for shape in shapes]
    return [replace(x, batch=32, bfloat16=True) for x in cases] if device == "cuda" else cases


def variant_cases(case: ModelCase) -> list[ModelCase]:
    return [
        replace(case, variant="d_model 64", d_model=64),
        replace(case, variant="321 columns", columns=321),
        replace(case, variant="InformerStack", stack=True),
        replace(case, variant='attn="full"', attn="full"),
        replace(case, variant='sampling="published"', sampling="published"),
        replace(
            case, variant="float32" if case.bfloat16 else "bfloat16", bfloat16=not case.bfloat16
        ),
    ]


def build(name: str, case: ModelCase) -> nn.Module:
    if name.endswith(COMPILED):
        compiled = build(name.removesuffix(COMPILED), case)
        compiled.compile(dynamic=False)
        return compiled
    torch.manual_seed(0)
    if name == ASSEMBLED:
        return Assembled(case.columns, case.out_len, case.d_model, 4 * case.d_model, DROPOUT)
    kind, depth = (InformerStack, (3, 2, 1)) if case.stack else (Informer, 2)
    model = kind(
        *(case.columns, case.columns, case.columns, case.length, case.label_len, case.out_len),
        *(FACTOR, case.d_model, HEADS),
        e_layers=depth,
        d_layers=1,
        d_ff=4 * case.d_model,
        dropout=DROPOUT,
        attn="full" if name == SDPA else case.attn,
        embed="timeF",
        sampling=case.sampling,
        fused=name == OURS,
    )
    for path, layer in model.named_modules():
        if isinstance(layer, FullAttention):
            layer.runs_fused = True  # the peers keep torch's own attention kernel
            # ProbSparse drops no weights, and without that torch uses that kernel on a CPU too.
            if name == SDPA and "cross" not in path:
                layer.dropout = 0.0
    return Published(model) if name == PUBLISHED else model


def make_inputs(case: ModelCase) -> list[Tensor]:
    lengths = case.length, case.label_len + case.out_len
    shapes = [(case.batch, length, width) for length in lengths for width in (case.columns, MARKS)]
    return [torch.randn(shape, device=case.device) for shape in shapes]


def make_passes(
    model: nn.Module, case: ModelCase
) -> tuple[Callable[[], Tensor], Callable[[Tensor], None]]:
    """A forward pass on a fixed batch, and the backward pass of its forecast's loss."""
    inputs = make_inputs(case)
    target = torch.randn(case.batch, case.out_len, case.columns, device=case.device)

    def forward() -> Tensor:
        with torch.autocast(case.device, torch.bfloat16, enabled=case.bfloat16):
            return model(*inputs)

    return forward, lambda forecast: F.mse_loss(forecast.float(), target).backward()


def make_step(model: nn.Module, case: ModelCase, training: bool) -> Step:
    """Inference, or forward, backward and fused Adam. No gradient outlives a step."""
    forward, backward = make_passes(model.to(case.device).train(training), case)
    capturable = case.device == "cuda"
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True, capturable=capturable)

    def step() -> tuple[Tensor, ...]:
        with torch.set_grad_enabled(training):
            forecast = forward()
            if training:
                backward(forecast)
                optimizer.step()
                optimizer.zero_grad()
        return (forecast.detach(),)

    return step


def step_operations(case: ModelCase) -> float:
    """In the matrix products of our training step on a standard case: what we skip is not counted,
    and neither is what we compute twice."""
    width, square = case.d_model, case.d_model**2
    feed_forward, encoded = 8 * square, -(case.length // -2)

    def self_attention(length: int, masked: bool) -> float:
        top = row_count(length, FACTOR)
        compact, attending = (2, 4) if masked else (5, 7)
        return square * (7 * length + compact * (top + 1)) + attending * top * length * width

    encoder = sum(self_attention(x, False) + 3 * x * feed_forward for x in (case.length, encoded))
    distilling = 3 * 1.5 * square * case.length
    rows = case.label_len + case.out_len
    read_heads = 1 - case.label_len * HEADS // rows / HEADS
    forecast_row = 3 * square + feed_forward + (2 * encoded + case.columns) * width
    decoder = read_heads * self_attention(rows, True) + 3 * case.out_len * forecast_row
    cross_keys_and_values = 3 * 2 * square * encoded
    features = -((3 * case.columns + MARKS + 2) // -8) * 8  # with the biases, in whole vectors
    embeddings = 2 * features * width * (case.length + rows)
    return 2 * case.batch * (encoder + distilling + decoder + cross_keys_and_values + embeddings)
