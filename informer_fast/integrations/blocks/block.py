"""What the adapters of blocks share: when one may run fused, and how it is probed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from torch import Tensor

from informer_fast.integrations.adapter import Adapter, Layer, has, own_tensors
from informer_fast.integrations.blocks import definitions
from informer_fast.integrations.blocks.probing import MarkedDropout
from informer_fast.integrations.probe import find_mismatch
from informer_fast.kernels.layers import Context
from informer_fast.model import eligibility, fusion


@dataclass(frozen=True)
class Block(Adapter):
    """Runs the model's fused routes on a host's weights.

    The probe works in float64, which the kernels lack, so there their definitions run instead.
    """

    probing: bool = False

    backend: ClassVar[str] = "auto"
    # The children that it computes without calling them, and what each may be.
    parts: ClassVar[dict[str, eligibility.Kinds]]
    other_children: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def resembles(cls, layer: Layer) -> bool:
        return has(layer, *cls.parts, *cls.other_children)

    @property
    def routes(self) -> Any:
        return definitions if self.probing else fusion

    def objection(self, layer: Layer) -> str | None:
        known = *self.parts, *self.other_children
        return self.unusual_part(layer) or own_tensors(layer, besides=known)

    def probe(self, layer: Layer) -> str | None:
        """How the layer differs from what this adapter computes, or None."""
        with MarkedDropout():
            mismatch = find_mismatch(layer, replace(self, probing=True))
        return f"the probe failed: {mismatch.reason}" if mismatch else None

    def unusual_part(self, layer: Layer) -> str | None:
        """Asked on every call, since hooks come and go and parts can be replaced."""
        for name, kinds in self.parts.items():
            if not eligibility.is_plain(layer._modules.get(name), kinds):
                return f"its {name} is hooked, wrapped or of another kind"
        return None

    def serves(self, layer: Layer, inputs: Sequence[Any]) -> bool:
        return self.probing or (eligibility.can_read(inputs) and not self.unusual_part(layer))

    def begin(
        self, inputs: Sequence[Tensor], weights: Sequence[Tensor], checks: Iterable[tuple[str, int]]
    ) -> Context | None:
        if self.probing:
            return definitions.begin()
        return eligibility.begin_with(self.backend, inputs, weights, checks)
