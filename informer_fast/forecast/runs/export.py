"""A run as one ONNX graph, from values in the file's units to the forecast in those units."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta, timezone
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from informer_fast.forecast.data.repair import filled_forward
from informer_fast.forecast.data.scaling import unscaled
from informer_fast.forecast.data.table import listed
from informer_fast.forecast.data.windows import Window, calendar_marks
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.models.network import Network
from informer_fast.forecast.results.future import forecast_headers, in_file_order
from informer_fast.forecast.runs.record import Record
from informer_fast.forecast.settings import HYBRID
from informer_fast.forecast.training.trainer import reseed
from informer_fast.model import ProbAttention


class _InFileUnits(nn.Module):
    """The network, between the steps that `Windows` takes before and after it."""

    def __init__(self, network: Network, record: Record) -> None:
        super().__init__()
        self.network, self.record = copy.deepcopy(network).cpu(), record
        self.network.settings = replace(network.settings, use_amp=False)
        self.mean = nn.Buffer(torch.tensor(record.scaler.mean))
        self.deviation = nn.Buffer(torch.tensor(record.scaler.deviation))

    def forward(
        self,
        values: Tensor,
        times: Tensor | None = None,
        series: Tensor | None = None,
        known: Tensor | None = None,
    ) -> Tensor:
        settings, schema = self.record.settings, self.record.schema
        length, targets = settings.seq_len + settings.pred_len, slice(-len(schema.targets), None)
        if times is None:
            times = torch.zeros(values.shape[0], length, dtype=torch.int64)
        mean, deviation = (
            (x if series is None else x[series])[:, None] for x in (self.mean, self.deviation)
        )
        history = ((values - mean) / deviation).float()
        history = history if schema.repairs(settings) else filled_forward(history)
        future = history.new_zeros(values.shape[0], settings.pred_len, 0)
        if known is not None:
            future = (
                (known - mean[..., : known.shape[2]]) / deviation[..., : known.shape[2]]
            ).float()
        mean, deviation = mean[..., targets], deviation[..., targets]
        marks = calendar_marks(times[:, -length:], schema, settings)
        window = Window(history[:, -settings.seq_len :], marks, future, (-mean / deviation).float())
        scaled = self.network.shipped(window).double()
        forecast = unscaled(scaled, mean[..., None], deviation[..., None])
        return in_file_order(forecast, schema)


def onnx_bytes(network: Network, record: Record) -> bytes:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError("export needs the onnx extra: pip install 'informer_fast[onnx]'")
    settings, schema, descriptions = record.settings, record.schema, describe(record)
    batch, rows = torch.export.Dim("batch"), torch.export.Dim("rows", min=settings.seq_len)
    length = settings.seq_len + 2  # the exporter treats sizes of 0 and 1 as constants
    possible = {
        "values": (torch.zeros(2, length, len(schema.columns)).double(), {1: rows}),
        "times": (torch.zeros(2, length + settings.pred_len).long(), {1: rows + settings.pred_len}),
        "series": (torch.zeros(2).long(), {}),
        "known": (torch.zeros(2, settings.pred_len, len(schema.known)).double(), {}),
    }
    names = [name for name in possible if name in descriptions]
    example = {name: possible[name][0] for name in names}
    module = _InFileUnits(network, record).eval()
    for layer in module.modules():
        if isinstance(layer, ProbAttention):
            _keep_first_sample(layer)
    with torch.no_grad(), _quiet():
        reseed(settings.seed)
        module(**example)
        program: Any = torch.onnx.export(
            module,
            kwargs=example,
            dynamic_shapes={name: {0: batch, **possible[name][1]} for name in names},
            output_names=["forecast"],
            verbose=False,
        )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which hold local paths
    facts = {"columns": schema.columns, "outputs": forecast_headers(schema, settings)}
    facts |= {name: getattr(schema, name) for name in ("series", "step", "known")}
    facts |= {name: getattr(settings, name) for name in ("seq_len", "pred_len")}
    program.model.metadata_props.update({name: json.dumps(fact) for name, fact in facts.items()})
    program.model.doc_string = "\n".join(f"{name}: {text}" for name, text in descriptions.items())
    return program.model_proto.SerializeToString()


def describe(record: Record) -> dict[str, str]:
    """Each input that this run's graph has, and then its output."""
    schema, settings, clock = record.schema, record.settings, "as the file's clock shows them"
    offset = schema.conventions.get("utc_offset")
    if offset is not None and not (schema.zone and settings.model == HYBRID):
        clock = f"at {timezone(timedelta(seconds=offset))}"
    headers, steps = forecast_headers(schema, settings), settings.pred_len
    texts = {
        "values": f"float64 [batch, rows, {len(schema.columns)}], the last {settings.seq_len} or "
        f"more rows of {listed(schema.columns)}, with NaN for a missing value",
        "times": f"int64 [batch, rows + {steps}], the times of those rows and of the {steps} to "
        f"forecast, {clock}, in seconds since 1970",
        "series": f"int64 [batch], each one's place, from 0, among {listed(schema.series)}",
        "known": f"float64 [batch, {steps}, {len(schema.known)}], the values of "
        f"{listed(schema.known)} at the times to forecast",
        "forecast": f"float64 [batch, {steps}, {len(headers)}], the output: {listed(headers)}",
    }
    is_absent = {"times": schema.step is None, "series": len(schema.series) == 1}
    is_absent["known"] = not schema.known
    return {name: text for name, text in texts.items() if not is_absent.get(name)}


def _keep_first_sample(layer: Any) -> None:
    """The published draw is random. The first one after seeding is that which predict makes."""
    draw = layer.draw_sample
    drawn: list[Any] = []

    def first_sample(*arguments: Any) -> Any:
        if not drawn:
            drawn.append(draw(*arguments))
        return drawn[0]

    layer.draw_sample = first_sample


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, which a user can do nothing about."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
