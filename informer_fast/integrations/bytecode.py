"""Which names a layer's `forward` reads. That finds candidates and words the report, no more."""

import dis
import inspect
from functools import cache


def names_read(layer: object) -> frozenset[str]:
    """The arguments, globals and attributes in its `forward`, and in those that it overrides."""
    return _names_in(type(layer).__mro__)


@cache
def _names_in(classes: tuple[type, ...]) -> frozenset[str]:
    names: set[str] = set()
    for base in classes:
        forward = inspect.unwrap(vars(base).get("forward"))  # type: ignore[arg-type]
        for step in dis.get_instructions(forward) if inspect.isfunction(forward) else ():
            if step.opname.startswith("LOAD_") and step.opcode not in dis.hasconst:
                names.update(step.argval if isinstance(step.argval, tuple) else [step.argval])
    return frozenset(names)
