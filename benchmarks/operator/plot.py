"""Time and peak memory against length, per sequence, since the batch may shrink as L grows."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness.report import Report
from benchmarks.operator.cases import dtype_name
from benchmarks.operator.contenders import COMPILED, FULL, PLAIN, PUBLISHED, SDPA
from benchmarks.operator.suites import PASSES

_AXES = {"eager": ("ms per sequence", 1e-3), "peak": ("peak MiB per sequence", 2**20)}
_PEER_STYLES = {
    PUBLISHED: ("published ProbSparse", "tab:red"),
    PLAIN: ("plain PyTorch, shared sample", "tab:orange"),
    COMPILED: ("plain PyTorch, compiled", "tab:olive"),
    FULL: ("full attention", "tab:gray"),
    SDPA: ("scaled_dot_product_attention", "tab:purple"),
}
_OUR_COLOURS = {"cuda": "tab:green", "reference": "tab:cyan"}


def draw(reports: Sequence[Report], path: Path) -> None:
    """One row of panels for each report, of the latency or the memory suite."""
    figure = Figure(figsize=(11, 4 * len(reports) + 1), layout="constrained")
    lines = {}
    panels = figure.subplots(len(reports), len(PASSES), sharey="row", squeeze=False)
    for report, row in zip(reports, panels, strict=True):
        first = next(iter(report.figures))
        y_label, unit = _AXES[first.metric]
        shapes = list(dict.fromkeys(key.case for key in report.figures))
        lengths = [case.length for case in shapes]
        for axes, (backward, title) in zip(row, PASSES.items(), strict=True):
            for name in dict.fromkeys(key.name for key in report.figures):
                values = [report.best(first.metric, x, backward, name) / x.batch for x in shapes]
                ours = f"informer_fast {name}", _OUR_COLOURS.get(name.split()[0], "tab:blue")
                label, colour = _PEER_STYLES.get(name, ours)
                style = "o--" if name.endswith("per-query") else "o-"
                (line,) = axes.loglog(lengths, [value / unit for value in values], style)
                line.set(color=colour, markersize=4, zorder=2 if name in _PEER_STYLES else 3)
                lines[label] = line
            axes.set(title=title, xlabel="sequence length", ylabel=y_label)
            axes.set_xticks(lengths, map(str, lengths))
            axes.set_xticks([], minor=True)
            axes.yaxis.set_major_formatter("{x:g}")
            axes.grid(alpha=0.3)
    machine, case = report.machine, first.case
    where = machine["GPU" if case.device == "cuda" else "processor"]
    figure.suptitle(f"{where}: {dtype_name(case.dtype)}, H={case.heads}, D={case.head_size}")
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=120)
