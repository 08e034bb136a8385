import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from informer_fast.kernels import allocation, backends, dispatch
from tests.kernels.targets import available_targets


@pytest.fixture(scope="session")
def compiler():
    """Calls a function in another process, since this one's kernels may be interpreted."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("TRITON_INTERPRET", raising=False)
            pool.submit(int).result()
        yield lambda function, *args, **kwargs: pool.submit(function, *args, **kwargs).result()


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
