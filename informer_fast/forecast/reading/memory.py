"""Refuses what cannot fit, before it is allocated."""

import psutil

from informer_fast.forecast.errors import UserError

PEAK_PER_BYTE = 3  # of a text: its bytes, decoded, and encoded again
PEAK_PER_CELL = 36  # its place in a column, its number, and that number on the grid


def require_memory(size: float, what: str, fix: str = "use a part of it") -> None:
    free = psutil.virtual_memory().available
    if size > free:
        raise UserError(
            f"{what} needs about {size / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free; "
            + fix
        )
