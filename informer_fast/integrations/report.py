"""What `swap` did."""

from dataclasses import dataclass, field


@dataclass(repr=False)
class SwapReport:
    """Each field maps a layer's path in the model to a line about it."""

    replaced: dict[str, str] = field(default_factory=dict)  # ProbSparse before and after
    sparsified: dict[str, str] = field(default_factory=dict)  # exact before, ProbSparse now
    left: dict[str, str] = field(default_factory=dict)  # unchanged by this call, and why
    sampling: str = "published"

    def __repr__(self) -> str:
        outcome = {
            "published": "the same torch.manual_seed gives the host's numbers",
            "shared": "the sample is ours, so the numbers differ from the host's",
        }[self.sampling]
        sections = (
            ("Replaced", self.replaced, f"; {outcome}"),
            ("Sparsified", self.sparsified, "; this changes the model's outputs"),
            ("Left", self.left, " alone"),
        )
        lines = []
        for verb, layers, ending in sections:
            if layers:
                lines.append(f"{verb} {len(layers)} layer{'s' * (len(layers) > 1)}{ending}:")
                lines += [f"  {path or '(the model)'}: {text}" for path, text in layers.items()]
        return "\n".join(lines)
