"""Runs `Informer` in ONNX Runtime, at any batch size. It needs the `onnx` extra and onnxruntime."""

import onnxruntime
import torch

from informer_fast import Informer


def random_inputs(batch):
    return tuple(torch.randn(batch, rows, columns) for rows in (96, 72) for columns in (7, 4))


model = Informer(7, 7, 7, 96, 48, 24, d_model=64, e_layers=1, d_layers=1, embed="timeF").eval()
any_batch = [{0: torch.export.Dim.DYNAMIC}] * 4
torch.onnx.export(model, random_inputs(2), "informer.onnx", dynamic_shapes=any_batch, verbose=False)

session, inputs = onnxruntime.InferenceSession("informer.onnx"), random_inputs(5)
feed = {each.name: x.numpy() for each, x in zip(session.get_inputs(), inputs, strict=True)}
(forecast,) = session.run(None, feed)
difference = (torch.from_numpy(forecast) - model(*inputs)).abs().max().item()
print(f"ONNX Runtime differs from PyTorch by {difference:.1e}")
