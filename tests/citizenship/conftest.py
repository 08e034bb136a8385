import pytest

from tests.citizenship.subjects import SUBJECTS
from tests.kernels.conftest import poisoned, target  # noqa: F401


@pytest.fixture(params=SUBJECTS)
def subject(request):
    return request.param
