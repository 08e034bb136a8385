"""A deferred map costs nothing until it is read, and then behaves as a plain tensor."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from informer_fast.integrations.deferred import defer
from tests.integrations.parity import randn


def product(a, b):
    return (a @ b.mT).softmax(-1)


def both(requires_grad=False):
    a, b = (randn(1, n, 4, seed=n).requires_grad_(requires_grad) for n in (5, 6))
    return defer(product, (1, 5, 6), a, b), product(a, b), (a, b)


def test_it_is_computed_once_and_only_when_read():
    calls = []
    x = defer(lambda a: calls.append(1) or a * 2, (3,), torch.ones(3))
    assert (x.shape, x.dtype, x.device.type, x.dim(), len(x)) == ((3,), torch.float32, "cpu", 1, 3)
    assert not calls
    assert (x.sum(), x[0], calls) == (6, 2, [1])


def saved_and_loaded(x):
    file = io.BytesIO()
    torch.save({"map": x}, file)
    return torch.load(io.BytesIO(file.getvalue()))["map"]


def written_through_a_view(x):
    x[0, 1:3] = 7
    return x + 0


READERS = {
    "arithmetic": lambda x: 1 - x * x,
    "stack": lambda x: torch.stack([x, x]),
    "numpy": lambda x: x.cpu().numpy(),
    "asarray": np.asarray,
    "dlpack": np.from_dlpack,
    "tolist": lambda x: x.tolist(),
    "iterate": list,
    "data": lambda x: x.data + 0,
    "half": lambda x: x.half(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "save": saved_and_loaded,
    "in place": lambda x: x.mul_(2).add_(1) + 0,
    "through a view": written_through_a_view,
    "reshaped in place": lambda x: x.squeeze_(0).t_()[1:],
    "as an output": lambda x: torch.add(torch.ones(1, 5, 6), 1, out=x) + 0,
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("reader", READERS)
def test_it_reads_as_the_plain_tensor(reader, mode):
    with mode():
        deferred, plain, _ = both()
        assert_close(READERS[reader](deferred), READERS[reader](plain), rtol=0, atol=0)


def test_it_prints_as_the_plain_tensor():
    deferred, plain, _ = both()
    assert f"{deferred}" == str(deferred) == str(plain)


def test_its_first_and_second_derivatives_are_the_plain_tensors():
    *maps, inputs = both(requires_grad=True)

    def derivatives(x):
        first = torch.autograd.grad(x[0, 1:].square().sum(), inputs, create_graph=True)
        return first, torch.autograd.grad(first[0].square().sum(), inputs)

    assert_close(*map(derivatives, maps))


def test_modes_at_the_time_of_reading_do_not_matter():
    deferred, plain, inputs = both(requires_grad=True)
    with torch.inference_mode(), torch.autocast("cpu"):
        deferred.sum()
    assert torch.equal(deferred, plain)
    assert_close(*(torch.autograd.grad(x.square().sum(), inputs) for x in (deferred, plain)))


def test_inputs_changed_since_never_give_a_wrong_map():
    deferred, _, inputs = both()
    inputs[0].zero_()
    with pytest.raises(RuntimeError, match="changed in place"):
        deferred.sum()
    with torch.inference_mode():
        deferred, plain, inputs = both()
        inputs[0].zero_()
    assert torch.equal(deferred, plain)
