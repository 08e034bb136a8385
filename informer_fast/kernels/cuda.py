"""The `cuda` backend: the CUDA C++ kernels of csrc/cuda, on torch's current stream."""

from typing import Any, NamedTuple

import torch

from informer_fast.kernels import allocation, gpu, native
from informer_fast.kernels.problem import (
    BuildError,
    Gradients,
    Inputs,
    Outputs,
    Plan,
    UnsupportedError,
)


class Tuning(NamedTuple):
    """Overrides for the heuristics of csrc/cuda/schedule.h; zero leaves the choice to them."""

    splits: int = 0
    slots: int = 0
    max_cluster: int = 0


class Kernels:
    def __init__(self, plan: Plan, tuning: Tuning | None = None) -> None:
        module, settings = self._load(plan), native.settings(plan)
        self._device = plan.device.index or 0
        self._float32 = plan.dtype == torch.float32
        self._empty = allocation.allocator(plan.device)
        try:
            self._launcher = self._on_device(
                self._device, lambda _: module.Launcher(settings, self._device, tuning or Tuning())
            )
        except ValueError as error:  # the schedule refuses the call's shape
            raise UnsupportedError(str(error)) from error
        except RuntimeError as error:
            raise BuildError(f"{error}. {_remedy(str(error), plan.device)}") from error
        self._forward_bytes, self._backward_bytes = self._launcher.workspace_bytes

    def forward(self, inputs: Inputs, outputs: Outputs) -> None:
        self._run(self._launcher.forward, self._forward_bytes, inputs, outputs)

    def backward(self, inputs: Inputs, outputs: Outputs, grads: Gradients) -> None:
        self._run(self._launcher.backward, self._backward_bytes, inputs, outputs, grads)

    def _run(self, launch: Any, workspace_bytes: int, *arguments: Any) -> None:
        # torch's allocator reuses the workspace in stream order, so it may be freed on return.
        workspace = self._empty((workspace_bytes,), (1,), torch.uint8) if workspace_bytes else None
        address = 0 if workspace is None else workspace.data_ptr()
        tf32 = self._float32 and gpu.tf32_allowed()
        self._on_device(self._device, launch, *arguments, address, tf32)

    _on_device = staticmethod(gpu.on_current_stream)

    def _load(self, plan: Plan) -> Any:
        if plan.device.type != "cuda" or torch.version.hip:
            raise UnsupportedError(f"it needs tensors on an NVIDIA GPU, not on {plan.device}")
        if torch.cuda.get_device_capability(plan.device) < (8, 0):
            raise UnsupportedError("it needs a GPU of compute capability 8.0 or later")
        return native.load("_cuda")


def _remedy(error: str, device: torch.device) -> str:
    """What mends an error of the CUDA runtime, which the message names."""
    if any(name in error for name in ("NoKernelImage", "InvalidDeviceFunction")):
        major, minor = torch.cuda.get_device_capability(device)
        return f"Install informer_fast again with CUDAARCHS={major}{minor}, for this GPU"
    if any(name in error for name in ("InsufficientDriver", "NewerDriver", "UnsupportedPtx")):
        return (
            "Update the NVIDIA driver, or install informer_fast again with an nvcc no newer than "
            "the CUDA version that nvidia-smi shows"
        )
    return "Check the GPU and its driver with nvidia-smi"
