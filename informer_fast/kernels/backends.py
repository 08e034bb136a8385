"""The backends by name, and the choice that `"auto"` makes among them."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

from informer_fast.kernels.problem import Kernels, Plan, UnsupportedError


def _imported_on_use(name: str) -> Callable[[Plan], Kernels]:
    def build(plan: Plan) -> Kernels:
        try:
            module = import_module(f"informer_fast.kernels.{name}")
        except ImportError as error:
            raise UnsupportedError(str(error)) from error
        return module.Kernels(plan)

    return build


BACKENDS = {name: _imported_on_use(name) for name in ("reference", "cpu", "triton", "cuda")}


def _preference(plan: Plan) -> tuple[str, ...]:
    return {"cpu": ("cpu",), "cuda": ("triton",)}.get(plan.device.type, ())


def choose(plan: Plan, backend: str) -> tuple[str, Kernels]:
    """The name and kernels of the backend that will run `plan`."""
    if backend == "auto":
        for name in _preference(plan):
            with suppress(UnsupportedError):
                return name, BACKENDS[name](plan)
        backend = "reference"
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {['auto', *BACKENDS]}, not {backend!r}")
    try:
        return backend, BACKENDS[backend](plan)
    except UnsupportedError as error:
        raise UnsupportedError(f"backend {backend!r} cannot run this call: {error}") from None
