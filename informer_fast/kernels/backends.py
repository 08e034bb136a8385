"""The backends by name."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType

from informer_fast.kernels.problem import BuildError, Kernels, Plan, UnsupportedError


def import_backend(name: str) -> ModuleType:
    try:
        return import_module(f"informer_fast.kernels.{name}")
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name:  # as without Triton
            raise UnsupportedError(str(error)) from error
        raise BuildError(
            f"importing it fails with {error!r}. Install the {name} package that torch requires"
        ) from error


def _imported_on_use(name: str) -> Callable[[Plan], Kernels]:
    return lambda plan: import_backend(name).Kernels(plan)


BACKENDS = {name: _imported_on_use(name) for name in ("reference", "cpu", "triton", "cuda")}


def check_name(backend: str) -> None:
    if backend != "auto" and backend not in BACKENDS:
        raise ValueError(f"backend must be one of {['auto', *BACKENDS]}, not {backend!r}")


def build(plan: Plan, backend: str) -> tuple[str, Kernels]:
    check_name(backend)
    try:
        return backend, BACKENDS[backend](plan)
    except UnsupportedError as error:
        raise type(error)(f"backend {backend!r} cannot run this call: {error}") from None


@cache
def pass_over(backend: str, reason: str) -> None:
    warnings.warn(f"informer_fast passes over its {backend} backend: {reason}", RuntimeWarning, 1)
