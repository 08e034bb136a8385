"""Lets a module run as fused layers, so that its own `forward` need hold only its definition."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, TypeVar, cast

import torch
from torch import nn

Method = TypeVar("Method", bound=Callable[..., Any])


class Fusable(nn.Module):
    """fusion.py gives each subclass its `fused_route`, which returns None if it does not apply."""

    fused_route: ClassVar[Callable[..., Any]]
    # `Informer` sets these on each of its parts.
    runs_fused = True
    backend = "auto"


def fusable[Method: Callable[..., Any]](definition: Method) -> Method:
    def forward(self: Fusable, *args: Any, **kwargs: Any) -> Any:
        if self.runs_fused and not torch.compiler.is_compiling():
            result = self.fused_route(*args, **kwargs)
            if result is not None:
                return result
        return definition(self, *args, **kwargs)

    # torch.compile limits the variants of each code object, which all modules would share.
    forward.__code__ = forward.__code__.replace(co_name=definition.__qualname__)
    return cast(Method, wraps(definition)(forward))
