"""The peak memory of one step, above its inputs.

On a GPU this is the peak of torch's allocator. On a CPU it is the peak resident size of a fresh
process (Linux with glibc), which also counts what native code takes and keeps for itself.
"""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path

import torch

Step = Callable[[], object]
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def allocator_peak(step: Step) -> int:
    step()  # libraries take their workspaces once
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before


def resident_peak(step: Step) -> int:
    ctypes.CDLL(None).malloc_trim(0)  # or the step could reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status()
    results = step()
    after = _status()  # exact while the results live; the kernel only estimates past peaks
    del results
    code_paged_in = after["RssFile"] - before["RssFile"]
    return after["VmHWM"] - before["VmRSS"] - code_paged_in


def return_freed_blocks() -> None:
    """A fixed threshold makes glibc hand large blocks back as soon as they are freed."""
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**16)


def keep_freed_pages() -> None:
    """As tcmalloc and jemalloc do, so that no contender pays for faulting its temporaries in."""
    ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, -1)


def _status() -> dict[str, int]:
    sizes = re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text())
    return {name: int(kibibytes) * 1024 for name, kibibytes in sizes}
