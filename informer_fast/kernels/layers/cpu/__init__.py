"""The layers' kernels on a CPU: those of csrc/cpu/layers, and torch's matrix products."""

import torch
from torch import Tensor

from informer_fast.kernels.layers.cpu import launch, products


class Kernels:
    """Weights are float32."""

    name = "cpu"
    device = torch.device("cpu")
    full_dtype = torch.float32
    chunk_elements = 2**21
    most_kept_bytes: float = 48 * 2**20
    fewest_skipped_multiplies = 2**24

    run = staticmethod(launch.run)
    empty = staticmethod(launch.empty)
    product = staticmethod(products.product)
    add_product = staticmethod(products.add_product)
    weight_gradient = staticmethod(products.weight_gradient)

    def __init__(self, dtype: torch.dtype) -> None:
        """Products take `dtype` only if the processor has it, since emulation is very slow."""
        self._group_rows = launch.kernels().group_rows
        self.dtype = dtype if products.multiplies_natively(dtype) else torch.float32

    def pays_to_skip(self, multiplies: int) -> bool:
        return multiplies >= self.fewest_skipped_multiplies

    def column_sums(self, rows: Tensor) -> Tensor:
        return rows.sum(0)  # asking for float32 would cast every row first

    def count_groups(self, rows: int, width: int, sequences: int = 1) -> int:
        return sequences * -(rows // -self._group_rows)
