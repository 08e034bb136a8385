"""The memory that this process may use, and the refusal of what cannot fit in it."""

import re
from contextlib import suppress
from pathlib import Path

import psutil

from informer_fast.forecast.errors import UserError

PEAK_PER_CELL = 36  # its place in a column, its number, and that number on the grid
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limits() -> tuple[int, int]:
    """Total and free bytes: the machine's, or less under a container's limit (cgroup 1 or 2)."""
    machine = psutil.virtual_memory()
    total, free = machine.total, machine.available
    groups = _OWN_GROUPS.read_text() if _OWN_GROUPS.exists() else ""
    for controller, own in re.findall(r"(?m)^\d+:(memory|):/(.*)", groups):
        for group in (Path(own), *Path(own).parents):
            folder = _GROUPS / controller / group
            with suppress(OSError, ValueError):  # it has no limit
                file = folder / ("memory.limit_in_bytes" if controller else "memory.max")
                limit, stat = int(file.read_text()), (folder / "memory.stat").read_text()
                # The page cache counts as free, since the kernel reclaims it.
                used = sum(map(int, re.findall(r"(?m)^(?:anon|total_rss) (\d+)", stat)))
                total, free = min(total, limit), min(free, limit - used)
    return total, free


def require_memory(size: float, what: str, fix: str = "use a part of it") -> None:
    if size > (free := memory_limits()[1]):
        raise UserError(
            f"{what} needs about {size / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free; "
            + fix
        )
