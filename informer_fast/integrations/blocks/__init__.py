"""Adapters for whole encoder and decoder layers, distilling and projections: `layers=True`."""

from torch import nn

from informer_fast.integrations.adapter import Adapter


def judge(path: str, module: nn.Module, ancestors: tuple[nn.Module, ...]) -> Adapter | str:
    """The block's adapter, or why it has none; an empty reason if it is no such block.

    `swap` asks about each module that has no adapter yet, outermost first, and installs each
    answer before it asks about the next. The attention layers are installed by then.
    """
    return ""
