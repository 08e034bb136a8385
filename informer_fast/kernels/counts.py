"""How many queries are selected and keys sampled: `clamp(factor * ceil(ln L), 1, L)`."""

import math
from typing import Any

import torch
from torch import Tensor

# ceil(ln L) is how many of these lie below L. Counting keeps it exact for tensors of lengths,
# and free of guards for symbolic ones.
_FLOORED_POWERS_OF_E = tuple(math.floor(math.exp(power)) for power in range(21))


def row_count(length: Any, factor: int, override: int | None = None) -> Any:
    """The count for a length that is an int or a `torch.SymInt`."""
    if override is None:
        override = factor * sum(
            torch.sym_min(torch.sym_max(length - power, 0), 1) for power in _FLOORED_POWERS_OF_E
        )
    return torch.sym_min(torch.sym_max(override, 1), length)


def row_counts(lengths: Tensor, factor: int, override: int | None = None) -> Tensor:
    """The same for a tensor of lengths, on its device; a length of 0 gives 0."""
    if override is not None:
        return lengths.clamp(max=max(override, 1))
    # float32 is exact enough up to e**15, and some devices have no float64.
    powers = torch.arange(len(_FLOORED_POWERS_OF_E), device=lengths.device).float().exp()
    ceil_log = (lengths[..., None] > powers).sum(-1)
    return torch.minimum((factor * ceil_log).clamp(min=1), lengths)
