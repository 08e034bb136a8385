"""`unswap`, and layers that have a swapped class but no adapter."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

from informer_fast import swap, unswap
from tests.integrations.parity import randn, seeded, swapped
from tests.integrations.stand_ins import FullAttention, ProbAttention, library, published

X = randn(3, 60, 16)
HOSTS = {
    "ProbAttention": library,
    "FullAttention": lambda: published(self_kind=FullAttention),
    "torch": lambda: nn.Transformer(16, 2, 1, 1, 32, batch_first=True),
}


@pytest.mark.parametrize("host", HOSTS)
def test_the_host_comes_back_with_the_current_weights(host, kernel_calls):
    model = HOSTS[host]().eval()
    twin = copy.deepcopy(model)
    report = swap(twin, sampling="shared", sparsify=True)
    for weight in (*model.parameters(), *twin.parameters()):
        weight.data *= 0.5
    assert unswap(twin) == [*report.replaced, *report.sparsified]
    for ours, theirs in zip(twin.modules(), model.modules(), strict=True):
        assert type(ours) is type(theirs)
        assert vars(ours).keys() == vars(theirs).keys()
        assert not ours._forward_pre_hooks
    assert torch.equal(seeded(twin, X, X), seeded(model, X, X))
    assert not kernel_calls
    assert b"informer_fast" not in pickle.dumps(twin)
    assert unswap(twin) == []


def test_a_class_that_another_tool_derived_from_ours_stays(kernel_calls):
    layer = swapped(nn.MultiheadAttention(16, 2, batch_first=True), sparsify=True)
    parametrize.register_parametrization(layer, "in_proj_weight", nn.Identity())
    unswap(layer)
    layer(X, X, X)
    assert parametrize.is_parametrized(layer)
    assert not kernel_calls


def test_something_that_holds_no_model_is_an_error():
    with pytest.raises(ValueError, match=r"no nn\.Module in this str"):
        unswap("model.pt")


def test_a_layer_built_from_a_swapped_layers_class_is_the_hosts(kernel_calls):
    layer, heads = type(swapped(ProbAttention()))(False, 2), [randn(2, 50, 3, 8)] * 3
    expected, _ = seeded(ProbAttention(False, 2), *heads, None)
    assert torch.equal(seeded(pickle.loads(pickle.dumps(layer)), *heads, None)[0], expected)
    assert "informer_fast" not in repr(layer)
    assert not kernel_calls
    assert swap(layer).replaced
