"""The model beyond a plain step: quantised, in ONNX Runtime, padded, and under torch.func."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.harness.report import Report, Row, number
from benchmarks.harness.settings import Settings
from benchmarks.model.cases import OURS, PUBLISHED, UNFUSED, ModelCase, build, make_inputs

LENGTHS = (96, 720)


def _cases(settings: Settings, batches: tuple[int, ...], widths: tuple[int, ...]) -> list[Any]:
    """Each case, and its first columns in a table."""
    return [
        (
            ModelCase(settings.device, batch, length, 48, 24, width),
            {"d_model": str(width), "L": str(length), "batch": str(batch)},
        )
        for width, length, batch in product(widths, settings.lengths or LENGTHS, batches)
    ]


def _milliseconds(report: Report, case: Any, steps: Mapping[str, Callable[[], object]]) -> Row:
    return {name: number(seconds * 1e3) for name, seconds in report.time(case, steps).items()}


def deployment(settings: Settings) -> Report:
    """On the CPU, which is all that dynamic quantisation serves."""
    report, rows = Report(settings, "model-deployment"), []
    for case, row in _cases(replace(settings, device="cpu"), (1, 32), (64, 512)):
        model, inputs = build(OURS, case).eval(), make_inputs(case)
        steps = {
            "float32": partial(model, *inputs),
            "int8": partial(torch.ao.quantization.quantize_dynamic(model, {nn.Linear}), *inputs),
            "ONNX Runtime": _in_onnx_runtime(model, case, inputs),
        }
        with torch.inference_mode():
            exact = steps["float32"]()
            error = (steps["int8"]() - exact).norm() / exact.norm()
            rows.append(row | _milliseconds(report, case, steps) | {"int8's error": f"{error:.1%}"})
    report.table("Milliseconds for a forecast", rows)
    return report


def _in_onnx_runtime(model: nn.Module, case: ModelCase, inputs: list[Tensor]) -> Any:
    import onnxruntime

    example = tuple(make_inputs(replace(case, batch=2)))
    shapes = [{0: torch.export.Dim.DYNAMIC}] * len(example)
    program: Any = torch.onnx.export(model, example, dynamic_shapes=shapes, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would go on spinning while the next contender is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    feed = {x.name: value.numpy() for x, value in zip(session.get_inputs(), inputs, strict=True)}
    return partial(session.run, None, feed)


def padding(settings: Settings) -> Report:
    """Lengths run evenly from a quarter of L to L."""
    report = Report(settings, "model-padding")
    for training in (False, True):
        rows = []
        for case, row in _cases(settings, (32,), (64, 512)):
            model, inputs = build(OURS, case).to(case.device).train(training), make_inputs(case)
            lengths = torch.linspace(case.length // 4, case.length, case.batch).long()
            mask = (torch.arange(case.length) >= lengths[:, None]).to(case.device)
            series = [
                [*(x[i, None, :length] for x in inputs[:2]), *(x[i, None] for x in inputs[2:])]
                for i, length in enumerate(lengths.tolist())
            ]
            calls = {"mask": [[*inputs, mask]], "loop": series, "no mask": [inputs]}
            steps = {name: partial(_run, model, batches) for name, batches in calls.items()}
            rows.append(row | _milliseconds(report, (case, training), steps))
        report.table(f"Milliseconds, {'forward + backward' if training else 'inference'}", rows)
    return report


def _run(model: nn.Module, batches: list[list[Tensor]]) -> None:
    with torch.set_grad_enabled(model.training):
        for inputs in batches:
            forecast = model(*inputs)
            if model.training:
                forecast.sum().backward()
    model.zero_grad()


def derivatives(settings: Settings) -> Report:
    report, rows = Report(settings, "model-derivatives"), []
    for case, row in _cases(settings, (8,), (64,)):
        models = {OURS: build(OURS, case), PUBLISHED: build(PUBLISHED, case)}
        models[OURS].fused = False  # type: ignore[assignment]
        for name, transform in _TRANSFORMS.items():
            steps = {
                who: partial(transform, model.to(case.device).eval(), *make_inputs(case))
                for who, model in models.items()
            }
            rows.append(row | {"derivative": name} | _milliseconds(report, (case, name), steps))
    report.table(f"Milliseconds, with {UNFUSED}", rows)
    return report


def _jvp(model: nn.Module, x: Tensor, *others: Tensor) -> object:
    return torch.func.jvp(lambda x: model(x, *others), (x,), (x,))


def _per_sample_gradients(model: nn.Module, *inputs: Tensor) -> object:
    def loss(weights: dict[str, Tensor], *sample: Tensor) -> Tensor:
        return torch.func.functional_call(model, weights, tuple(x[None] for x in sample)).sum()

    weights = {name: x.detach() for name, x in model.named_parameters()}
    return torch.vmap(partial(torch.func.grad(loss), weights), randomness="same")(*inputs)


def _gradient_penalty(model: nn.Module, x: Tensor, *others: Tensor) -> None:
    forecast = model(x.requires_grad_(), *others)
    torch.autograd.grad(forecast.sum(), x, create_graph=True)[0].square().sum().backward()


_TRANSFORMS: dict[str, Callable[..., object]] = {
    "jvp": _jvp,
    "per-sample gradients": _per_sample_gradients,
    "gradient penalty": _gradient_penalty,
}
