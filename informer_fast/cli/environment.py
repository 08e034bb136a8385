"""The versions and the hardware, as a bug report or a paper needs them."""

import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from subprocess import CalledProcessError, check_output


def describe_environment() -> dict[str, str]:
    import torch  # which `--version` does not wait for

    from informer_fast.kernels import torch_private

    found = {
        "informer_fast": package_version(),
        "Python": platform.python_version(),
        "torch": torch.__version__,
        "Triton": package_version("triton"),
        "system": platform.platform(),
        "processor": _processor(),
        "instruction set": torch.backends.cpu.get_cpu_capability(),
        "threads": str(torch.get_num_threads()),
        "GPU": "torch finds no GPU",
    }
    if cards := list(map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))):
        found["GPU"] = ", ".join(f"{x.name} (sm_{x.major}{x.minor})" for x in cards)
    # A driver that is too old for torch is a common reason for finding no GPU.
    with suppress(OSError, CalledProcessError):
        query = "nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader", "--id=0"
        found["driver"] = check_output(query, text=True).strip()
    if torch_private.MISSING:
        found["not in this torch"] = ", ".join(torch_private.MISSING)
    return found


def package_version(package: str = "informer_fast") -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _processor() -> str:
    """Linux tells `platform` only the architecture."""
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().partition("\n\n")[0].splitlines() if listing.exists() else []
    facts = {name.strip(): value for name, _, value in (x.partition(": ") for x in lines)}
    if "model name" not in facts:
        return platform.processor() or platform.machine()
    return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"
