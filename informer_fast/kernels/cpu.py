"""The `cpu` backend: the C++ kernels of csrc/cpu, run on torch's own threads."""

import ctypes
import warnings
from functools import cache

import torch

from informer_fast.kernels import native
from informer_fast.kernels.problem import (
    BuildError,
    Gradients,
    Inputs,
    Outputs,
    Plan,
    UnsupportedError,
)


class Kernels:
    """Uses the fastest instruction set that the processor has, unless another is named."""

    def __init__(self, plan: Plan, instruction_set: str | None = None) -> None:
        if plan.device.type != "cpu":
            raise UnsupportedError(f"it needs CPU tensors, and these are on {plan.device}")
        settings = native.settings(plan)
        try:
            module, parallel_for = native.load("_cpu"), parallel_for_address()
        except BuildError:
            raise  # "auto" gives its own warning
        except UnsupportedError as error:
            _warn_once(str(error))
            raise
        self.instruction_set: str = instruction_set or instruction_sets()[0]
        self._launcher = module.Launcher(settings, self.instruction_set, parallel_for)

    def forward(self, inputs: Inputs, outputs: Outputs) -> None:
        self._launcher.forward(inputs, outputs, torch.get_num_threads())

    def backward(self, inputs: Inputs, outputs: Outputs, grads: Gradients) -> None:
        self._launcher.backward(inputs, outputs, grads, torch.get_num_threads())


def instruction_sets() -> list[str]:
    """Those that this processor runs, fastest first."""
    return native.load("_cpu").instruction_sets()


@cache
def parallel_for_address() -> int | None:
    # A library's handle also finds the symbols of those it links: here, libtorch_cpu's.
    library = ctypes.CDLL(torch._C.__file__)
    if not hasattr(library, "torch_parallel_for"):
        raise UnsupportedError(f"torch {torch.__version__} does not export torch_parallel_for")
    return ctypes.cast(library.torch_parallel_for, ctypes.c_void_p).value


@cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        "informer_fast is running CPU tensors on plain PyTorch operations, which are slower than "
        f"its cpu backend. Installing it with GCC or Clang present builds that backend; {reason}",
        RuntimeWarning,
        stacklevel=1,
    )
