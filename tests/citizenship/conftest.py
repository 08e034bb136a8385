import pytest

from tests.citizenship.subjects import SUBJECTS


@pytest.fixture(params=SUBJECTS)
def subject(request):
    return request.param
