"""ONNX Runtime against eager mode, at another batch size than the exported one."""

import pytest
import torch
from torch.testing import assert_close

from informer_fast import InformerStack, swap
from tests.citizenship import subjects
from tests.integrations import stand_ins
from tests.model.small import small_inputs, small_model

onnxruntime = pytest.importorskip("onnxruntime")


def operator():
    return subjects.build("operator"), lambda batch: subjects.inputs("operator", 64, batch)


def informer():
    return small_model(e_layers=2, d_layers=1), lambda batch: small_inputs(batch=batch)


def padded_stack():
    def inputs(batch):
        return *small_inputs(batch=batch), torch.rand(batch, 64) < torch.rand(batch, 1) * 0.7

    return small_model(InformerStack, e_layers=(1, 1), d_layers=1, embed="fixed"), inputs


def swapped():
    host = stand_ins.published()
    swap(host, sampling="shared")
    return host, lambda batch: torch.randn(2, batch, 40, 16).unbind()


@pytest.mark.parametrize("build", [operator, informer, padded_stack, swapped])
def test_onnx_runtime_matches(build):
    model, make_inputs = build()
    example, inputs = tuple(make_inputs(2)), make_inputs(5)
    shapes = [{0: torch.export.Dim.DYNAMIC}] * len(example)
    graph = torch.onnx.export(model.eval(), example, dynamic_shapes=shapes).model_proto
    assert {node.domain for node in graph.graph.node} == {""}
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    feed = {x.name: value.numpy() for x, value in zip(session.get_inputs(), inputs, strict=True)}
    assert_close(torch.tensor(session.run(None, feed)[0]), model(*inputs), atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore")
def test_the_old_exporter_is_refused_by_name(tmp_path):
    model, make_inputs = informer()
    with pytest.raises(RuntimeError, match="dynamo=True"):
        torch.onnx.export(model, tuple(make_inputs(2)), tmp_path / "model.onnx", dynamo=False)
