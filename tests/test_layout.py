"""Imports point one way, and private names of torch have one home."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import torch

from informer_fast.kernels import torch_private
from tests.model.small import small_inputs, small_model

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text(encoding="utf-8")
    for path in (ROOT / "informer_fast").rglob("*.py")
    if path.stem != "__init__"
}
WITHOUT_PRIVATE_NAMES = """
import pkgutil, torch
pkgutil.resolve_name = lambda name: getattr(None, name)
from informer_fast.kernels import torch_private
from tests.model.small import small_inputs, small_model
assert len(torch_private.MISSING) > 20
model = small_model().eval()
out = model(*small_inputs())
torch.save([out, *torch.autograd.grad(out.sum(), list(model.parameters()))], {!r})
"""


def test_no_imports_form_a_circle():
    graph = {
        name: {
            imported
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.ImportFrom)
            for imported in (node.module, *(f"{node.module}.{x.name}" for x in node.names))
            if imported in SOURCES
        }
        for name, source in SOURCES.items()
    }
    assert set(TopologicalSorter(graph).static_order()) == set(SOURCES)


def test_private_names_of_torch_are_found_and_gathered():
    assert torch_private.MISSING == []
    private = re.compile(r"\btorch(\.\w+)*(\.| import )_(?!_|C\.__file__)")
    assert [name for name, source in SOURCES.items() if private.search(source)] == [
        torch_private.__name__
    ]


def test_the_model_is_right_without_them(tmp_path):
    program = WITHOUT_PRIVATE_NAMES.format(str(tmp_path / "results.pt"))
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
    model = small_model().eval()
    out = model(*small_inputs())
    expected = [out, *torch.autograd.grad(out.sum(), list(model.parameters()))]
    torch.testing.assert_close(torch.load(tmp_path / "results.pt"), expected, rtol=1e-4, atol=1e-4)


def test_the_manual_s_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                slugs = [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]
                assert anchor in slugs, (page, file, anchor)
