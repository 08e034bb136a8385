"""Comparing a model with its swapped copy."""

import copy
from importlib.util import find_spec

import pytest
import torch
from torch.testing import assert_close

from informer_fast import swap


def needs(package):
    """Only an absent host skips its tests; one that fails to import fails them."""
    return pytest.mark.skipif(not find_spec(package), reason=f"needs {package}: the hosts extra")


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def swapped(model, **options):
    twin = copy.deepcopy(model)
    swap(twin, **options)
    return twin


def seeded(run, *args, **kwargs):
    torch.manual_seed(1)
    return run(*args, **kwargs)


def with_gradients(model, run):
    """The output of `run(model)`, and the gradient of every weight."""
    model.zero_grad()
    out = seeded(run, model)
    (out * randn(*out.shape, seed=9).to(out)).sum().backward()
    return out, {name: x.grad for name, x in model.named_parameters() if x.grad is not None}


def assert_alike(model, twin, run):
    """Gradients are sums, so their rounding follows the largest of them rather than each cell."""
    (expected, expected_grads), (out, grads) = (with_gradients(x, run) for x in (model, twin))
    assert_close(out, expected, rtol=1e-5, atol=1e-5 * expected.abs().max().item())
    largest = max(x.abs().max().item() for x in expected_grads.values())
    assert_close(grads, expected_grads, rtol=1e-5, atol=1e-5 * largest)
