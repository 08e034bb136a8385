"""Refuses what cannot fit, before it is allocated."""

import psutil

from informer_fast.forecast.errors import UserError

PEAK_PER_BYTE = 5  # reading holds a text's bytes, its cells, their numbers and the grid
PEAK_PER_CELL = 32  # the same for a source that is already typed


def require_memory(size: float, what: str, fix: str = "use a part of it") -> None:
    free = psutil.virtual_memory().available
    if size > free:
        raise UserError(
            f"{what} needs about {size / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free; "
            + fix
        )
