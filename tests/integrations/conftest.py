import pytest

from informer_fast.kernels.dispatch import Prepared


@pytest.fixture(autouse=True)
def _scratch_folders(tmp_path, monkeypatch):
    """Hosts write logs to the working folder, and PyPOTS its settings to the home folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def kernel_calls(monkeypatch):
    """The plan of each float32 call of the operator, which leaves out the probe's."""
    plans, forward = [], Prepared.forward

    def recording(self, inputs):
        if self.plan.dtype.itemsize < 8:
            plans.append(self.plan)
        return forward(self, inputs)

    monkeypatch.setattr(Prepared, "forward", recording)
    return plans
