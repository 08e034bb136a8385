import runpy
from pathlib import Path

import pytest
import torch

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
NEEDS = {"swap_a_model": "transformers", "export_onnx": "onnxruntime"}
IS_RIGHT = {
    "train_with_capture": lambda losses, **_: losses[-1] < 0.05 < losses[0],
    "swap_a_model": lambda report, **_: report.change < 1e-5 and len(report.fused) == 5,
    "new_transformer": lambda difference, **_: difference < 1e-5,
    "known_columns": lambda forecast, **_: (
        forecast["sales"].tolist() == pytest.approx([100, 130, 100, 100, 130, 115, 100], abs=2)
    ),
    "export_onnx": lambda difference, **_: difference < 1e-4,
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_gives_the_right_result(path, tmp_path, monkeypatch):
    pytest.importorskip(NEEDS.get(path.stem, "torch"))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    assert IS_RIGHT[path.stem](**runpy.run_path(str(path)))
