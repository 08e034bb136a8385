"""Runs each snippet of the pages on `swap`."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

import informer_fast
from tests.integrations import stand_ins
from tests.integrations.parity import needs, randn
from tests.model.steps import fused_functions

DOCS = Path(__file__).parents[2] / "docs"
PAGES = "".join(
    (DOCS / x).read_text(encoding="utf-8") for x in ("swap.md", "sparsify.md", "swap-layers.md")
)
ROWS = randn(2, 40, 16)


def block(heading, language="python"):
    return re.search(rf"^#+ {heading}\n.*?```{language}\n(.*?)```", PAGES, re.M | re.S)[1]


def run(heading, **names):
    exec(block(heading), names)
    return SimpleNamespace(**names)


def published_informer(*_, e_layers, d_layers, **__):
    """The published model's tree of attention layers."""

    def layers(count, *names):
        return nn.ModuleList(
            nn.ModuleDict({name: getattr(stand_ins.published(), name) for name in names})
            for _ in range(count)
        )

    encoder = {"attn_layers": layers(e_layers, "attention")}
    decoder = {"layers": layers(d_layers, "self_attention", "cross_attention")}
    return nn.ModuleDict({"encoder": nn.ModuleDict(encoder), "decoder": nn.ModuleDict(decoder)})


def test_the_published_code(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "models.model", SimpleNamespace(Informer=published_informer))
    run("The published code")
    assert capsys.readouterr().out == block("The published code", "text")


def test_time_series_library(monkeypatch, kernel_calls):
    module = SimpleNamespace(Exp_Long_Term_Forecast=lambda args: SimpleNamespace(model=args.model))
    monkeypatch.setitem(sys.modules, "exp.exp_long_term_forecasting", module)
    run("Time-Series-Library", args=SimpleNamespace(model=stand_ins.library())).exp.model(
        ROWS, ROWS
    )
    assert len(kernel_calls) == 3


@needs("neuralforecast")
def test_neuralforecast(kernel_calls):
    assert run("neuralforecast").forecast.Informer.notna().sum() == 12
    assert len(kernel_calls) == 4 * (5 + 1)


@needs("pypots")
def test_pypots(kernel_calls):
    assert np.isfinite(run("PyPOTS").imputed).all()
    assert len(kernel_calls) == 2 * 2


@needs("transformers")
def test_transformers(kernel_calls):
    samples = run("transformers").samples
    assert samples.shape == (1, 100, 12)
    assert samples.isfinite().all()
    assert len(kernel_calls) >= 2 + 2 * 12


def test_checking_what_ran():
    model, batch = stand_ins.published(), (ROWS, ROWS)
    run("Checking what ran", informer_fast=informer_fast, model=model, batch=batch)


@needs("transformers")
def test_transformers_and_timm(kernel_calls):
    assert run("transformers and timm").out.isfinite().all()
    assert len(kernel_calls) == 2


def test_choosing_factors():
    names = run("Choosing factors")
    assert len(names.factors) == 2
    assert names.error <= 0.05


def test_exact_attention(kernel_calls):
    out = run("Exact attention").out
    assert out.shape == (2, 720, 64)
    assert torch.isfinite(out).all()
    assert len(kernel_calls) == 2


def test_fusing_whole_layers():
    assert fused_functions(run("Fusing a host's whole layers").out)["FeedForward"] == 2
