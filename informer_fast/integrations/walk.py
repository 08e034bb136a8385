"""Finds the modules in whatever a user passes as the model, and names each by its path."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

Ancestors = tuple[nn.Module, ...]  # outermost first


class Place(NamedTuple):
    path: str
    module: nn.Module
    ancestors: Ancestors


def walk(model: Any) -> Iterator[Place]:
    """Each module once, parents first. Those without ancestors are the separate models."""
    seen: set[int] = set()

    def visit(path: str, module: nn.Module, ancestors: Ancestors) -> Iterator[Place]:
        if id(module) not in seen:
            seen.add(id(module))
            yield Place(path, module, ancestors)
            for name, child in module.named_children():
                yield from visit(_join(path, name), child, (*ancestors, module))

    for path, root in _roots(model):
        yield from visit(path, root, ())


def _roots(model: Any) -> Iterator[tuple[str, nn.Module]]:
    for path, given in _items("", model):
        if isinstance(given, nn.Module):
            yield path, given
            continue
        for name, held in getattr(given, "__dict__", {}).items():
            yield from (x for x in _items(_join(path, name), held) if isinstance(x[1], nn.Module))


def _items(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A list's items, or anything else by itself."""
    if isinstance(value, list | tuple):
        yield from ((_join(path, i), x) for i, x in enumerate(value))
    else:
        yield path, value


def _join(path: str, name: str | int) -> str:
    return f"{path}.{name}" if path else str(name)
