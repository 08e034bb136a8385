"""A small model and inputs for it."""

import pytest
import torch

from informer_fast import Informer

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

SIZES = {"enc_in": 3, "dec_in": 3, "c_out": 2, "seq_len": 64, "label_len": 20, "out_len": 12}


def small_model(kind=Informer, **changes):
    torch.manual_seed(0)
    options = {"factor": 2, "d_model": 32, "n_heads": 2, "d_ff": 48, "embed": "timeF"}
    return kind(**SIZES | options | changes)


def small_inputs(device="cpu", batch=2, seq_len=64, dec_len=32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    inputs = []
    for length in (seq_len, dec_len):
        inputs.append(torch.randn(batch, length, 3, generator=generator))
        # Whole numbers, so that every kind of embedding can read them.
        inputs.append(torch.randint(7, (batch, length, 4), generator=generator).float())
    return [x.to(device) for x in inputs]
