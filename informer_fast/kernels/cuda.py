"""The `cuda` backend: the CUDA C++ kernels of csrc/cuda, on torch's current stream."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from informer_fast.kernels import native
from informer_fast.kernels.problem import Gradients, Inputs, Outputs, Plan, UnsupportedError


class Tuning(NamedTuple):
    """Overrides for the heuristics of csrc/cuda/schedule.h; zero leaves the choice to them."""

    splits: int = 0
    forward_slots: int = 0
    backward_slots: int = 0


class Kernels:
    def __init__(self, plan: Plan, tuning: Tuning | None = None) -> None:
        self._device = plan.device.index or 0
        self._float32 = plan.dtype == torch.float32
        module, settings = self._load(plan), native.settings(plan)
        try:
            self._launcher = module.Launcher(settings, self._device, tuning or Tuning())
        except RuntimeError as error:
            raise UnsupportedError(str(error)) from error
        self._forward_bytes, self._backward_bytes = self._launcher.workspace_bytes

    def forward(self, inputs: Inputs, outputs: Outputs) -> None:
        operands = native.operands(inputs, outputs)
        self._run(self._launcher.forward, inputs.q, self._forward_bytes, operands)

    def backward(self, inputs: Inputs, outputs: Outputs, grads: Gradients) -> None:
        operands, gradients = native.operands(inputs, outputs), native.gradients(grads)
        self._run(self._launcher.backward, inputs.q, self._backward_bytes, operands, gradients)

    def _run(self, launch: Any, q: Tensor, workspace_bytes: int, *arguments: Any) -> None:
        # torch's allocator reuses the workspace in stream order, so it may be freed on return.
        workspace = q.new_empty(workspace_bytes, dtype=torch.uint8) if workspace_bytes else None
        address = 0 if workspace is None else workspace.data_ptr()
        tf32 = self._float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
        launch(*arguments, address, tf32, self._stream())

    def _load(self, plan: Plan) -> Any:
        if plan.device.type != "cuda" or torch.version.hip:
            raise UnsupportedError(f"it needs tensors on an NVIDIA GPU, not on {plan.device}")
        if torch.cuda.get_device_capability(plan.device) < (8, 0):
            raise UnsupportedError("it needs a GPU of compute capability 8.0 or later")
        return native.load("_cuda")

    def _stream(self) -> int:
        # What torch's own compiled code calls; the public way builds a Stream object each time.
        return torch._C._cuda_getCurrentRawStream(self._device)
