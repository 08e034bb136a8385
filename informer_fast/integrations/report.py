"""What `swap` did."""

from dataclasses import dataclass, field


@dataclass(repr=False)
class SwapReport:
    """Each dict is keyed by a layer's path in the model. The first four hold a line about it."""

    replaced: dict[str, str] = field(default_factory=dict)  # ProbSparse before and after
    sparsified: dict[str, str] = field(default_factory=dict)  # exact before, ProbSparse now
    left: dict[str, str] = field(default_factory=dict)  # unchanged by this call, and why
    sampling: str = "published"
    fused: dict[str, str] = field(default_factory=dict)  # the blocks that `layers=True` took
    # Given an example: each swapped layer's calls on the kernels and on the host's code, and the
    # relative change of the output.
    kernel_calls: dict[str, int] = field(default_factory=dict)
    host_calls: dict[str, int] = field(default_factory=dict)
    change: float | None = None

    def __repr__(self) -> str:
        outcome = {
            "published": "the same torch.manual_seed gives the host's numbers",
            "shared": "the sample is ours, so the numbers differ from the host's",
        }[self.sampling]
        sections = (
            ("Replaced", self.replaced, f"; {outcome}"),
            ("Sparsified", self.sparsified, "; this changes the model's outputs"),
            ("Fused", self.fused, "; their dropout matches the host's in distribution only"),
            ("Left", self.left, " alone"),
        )
        lines = []
        for verb, layers, ending in sections:
            if layers:
                has_caveats = verb != "Left" and any("; " in x for x in layers.values())
                ending += ", except as noted" * has_caveats
                lines.append(f"{verb} {len(layers)} layer{'s' * (len(layers) > 1)}{ending}:")
                lines += [self._line(path, text) for path, text in layers.items()]
        if self.sparsified:
            lines.append(
                "ProbSparse is for models trained with it, and can ruin a pretrained one. Train or "
                "fine-tune now, or let adapt_factors bound the error."
            )
        if self.change is not None:
            running = sum(map(bool, self.kernel_calls.values()))
            lines.append(
                f"On the example, {running} of {len(self.kernel_calls)} swapped layers ran on the "
                f"kernels, and the output moved by {self.change:.2g} of its norm."
            )
        return "\n".join(lines)

    def _line(self, path: str, text: str) -> str:
        line = f"  {path or '(the model)'}: {text}"
        if path not in self.kernel_calls:
            return line
        return f"{line} [calls: {self.kernel_calls[path]} kernel, {self.host_calls[path]} host]"
