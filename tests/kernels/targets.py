"""Every way of running the operator that this machine offers, for the tests that all share."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import torch

ALL_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Target:
    """A backend by its public name or, given `build`, a variant that tests register as `name`."""

    name: str
    device: str = "cpu"
    build: Callable | None = None  # Plan -> Kernels
    dtypes: tuple = ALL_DTYPES
    max_head_size: int = 256
    examples: int = 60  # random cases in a property test; emulators afford fewer


def available_targets():
    targets = [Target("reference", "cuda" if torch.cuda.is_available() else "cpu")]
    for module in sorted(Path(__file__).parent.glob("*/targets.py")):
        targets += import_module(f"tests.kernels.{module.parent.name}.targets").targets()
    return targets
