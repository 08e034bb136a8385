"""The peak memory of one step, above its inputs.

On a GPU this is the peak of torch's allocator. On a CPU it is the peak resident size of a fresh
process (Linux with glibc), which also counts what native code takes and keeps for itself.
"""

import ctypes
import re
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.cases import Case, make_inputs
from benchmarks.contenders import Contender, Step, all_peers, make_steps, ours
from benchmarks.isolation import in_fresh_process

_M_MMAP_THRESHOLD = -3


def peak_bytes(contender: Contender, case: Case, backward: bool) -> int:
    if case.device == "cuda":
        with contender.context():
            return allocator_peak(_step(contender, case, backward))
    return in_fresh_process(_peak_on_cpu, str(contender), case, backward)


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


def _peak_on_cpu(label: str, case: Case, backward: bool) -> int:
    return_freed_blocks()
    # Contenders hold closures, which cannot be pickled, so they travel by label.
    known = [*ours([label.split()[0]]), *all_peers(case.device, compiled=False)]
    contender = {str(x): x for x in known}[label]
    # Starts the threads, on a case too small to hide scratch space that is kept between calls.
    _step(contender, replace(case, batch=2, length=32), backward)()
    return resident_peak(_step(contender, case, backward))


def _step(contender: Contender, case: Case, backward: bool) -> Step:
    return make_steps(contender.build(case), [make_inputs(case)], backward)[0]


def _status() -> dict[str, int]:
    sizes = re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text())
    return {name: int(kibibytes) * 1024 for name, kibibytes in sizes}
