"""The L x L attention maps that hosts return beside their outputs."""

from functools import partial
from typing import Any

from torch import Tensor

from informer_fast.integrations.deferred import Compute, defer
from informer_fast.kernels.maps import attention_map
from informer_fast.kernels.modes import runs_eagerly


def deferred_map(q: Tensor, k: Tensor, selected: Tensor, **options: Any) -> Tensor:
    """`attention_map`, computed only if it is read. A compiler drops an unread one by itself."""
    compute: Compute = partial(attention_map, selected=selected, **options)
    if not runs_eagerly(q, k, k):
        return compute(q, k)
    if options.get("padding") is not None:  # the caller's to change
        compute = partial(compute, padding=options["padding"].clone())
    heads = () if options.get("averaged") else (q.shape[1],)
    return defer(compute, (len(q), *heads, options.get("rows") or q.shape[2], k.shape[2]), q, k)
