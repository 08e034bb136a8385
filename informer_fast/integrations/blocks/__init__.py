"""Adapters for whole encoder and decoder layers, distilling and projections: `layers=True`."""

from dataclasses import replace

from torch import nn

from informer_fast.integrations.adapter import Adapter, forward_parameters, wrapped
from informer_fast.integrations.blocks.attention import find_route
from informer_fast.integrations.blocks.distilling import Distilling
from informer_fast.integrations.blocks.hosts import LAYERS
from informer_fast.integrations.blocks.residual import Residual


def judge(path: str, module: nn.Module, ancestors: tuple[nn.Module, ...]) -> Adapter | str:
    """The block's adapter, or why it has none; an empty reason if it is no such block.

    `swap` asks about each module that has no adapter yet, outermost first, and installs each
    answer before it asks about the next. The attention layers are installed by then.
    """
    kind = next((kind for kind in (*LAYERS, Distilling) if kind.resembles(module)), None)
    if kind is None:
        return ""
    adapter = kind(forward_parameters(module))
    if objection := wrapped(module) or adapter.objection(module) or adapter.probe(module):
        return objection
    if isinstance(adapter, Residual):
        routes = tuple(find_route(getattr(module, name)) for name in adapter.attentions)
        return replace(adapter, attention_routes=routes)
    return adapter
