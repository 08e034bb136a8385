import pytest
import torch

from informer_fast.kernels import backends, dispatch
from tests.kernels.targets import available_targets


@pytest.fixture(scope="module", params=available_targets(), ids=lambda target: target.name)
def target(request):
    """Each backend and variant in turn, with results poisoned so that unwritten cells show."""
    empty_rows = dispatch.empty_rows
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "empty_rows", lambda *args: empty_rows(*args).fill_(torch.nan))
        if request.param.build:
            patch.setitem(backends.BACKENDS, request.param.name, request.param.build)
        yield request.param
    dispatch.forget_plans()
