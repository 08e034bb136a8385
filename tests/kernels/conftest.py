import pytest

from informer_fast.kernels import allocation, backends, dispatch
from tests.kernels.targets import available_targets


@pytest.fixture
def poisoned():
    """Results and workspaces start as NaN (or -1), so that a cell nothing wrote shows."""
    allocator = allocation.allocator

    def poison(tensor):
        tensor.untyped_storage().fill_(255)
        return tensor

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            allocation, "allocator", lambda device: lambda *x: poison(allocator(device)(*x))
        )
        dispatch.forget_plans()
        yield
    dispatch.forget_plans()


@pytest.fixture(params=available_targets(), ids=lambda target: target.name)
def target(request, poisoned):
    """Each backend and variant in turn."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param.build:
            patch.setitem(backends.BACKENDS, request.param.name, request.param.build)
        yield request.param
