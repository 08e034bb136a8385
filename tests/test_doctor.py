import re

import pytest
import torch

from informer_fast.cli import doctor
from informer_fast.kernels import auto, backends, dispatch, reference
from informer_fast.kernels.problem import UnsupportedError
from informer_fast.kernels.selfcheck import find_mismatch

CPU = torch.device("cpu")


@pytest.fixture
def install(monkeypatch):
    """Leaves the reference and one backend of the test's own, named "cpu"."""

    def replace_backends(build):
        only = {"reference": reference.Kernels, "cpu": build}
        monkeypatch.setattr(backends, "BACKENDS", only)
        monkeypatch.setattr(auto, "_preference", lambda plan: ("cpu",))
        monkeypatch.setattr(doctor, "TIMED_SHAPE", (1, 1, 32, 8))
        dispatch.forget_plans()

    yield replace_backends
    dispatch.forget_plans()


def faulty(forward=lambda outputs: None, backward=lambda grads: None):
    class Faulty(reference.Kernels):
        def forward(self, inputs, outputs):
            super().forward(inputs, outputs)
            forward(outputs)

        def backward(self, inputs, outputs, grads):
            super().backward(inputs, outputs, grads)
            backward(grads)

    return Faulty


def raising(error):
    def build(plan):
        raise error

    return build


FAULTS = {
    "selects other queries": faulty(forward=lambda outputs: outputs.selected[0, 0, -1].zero_()),
    "the output": faulty(forward=lambda outputs: outputs.out[0, 1, -1, -1].fill_(torch.nan)),
    "q's gradient": faulty(backward=lambda grads: grads.q.mul_(1.1)),
    "k's gradient": faulty(backward=lambda grads: grads.k[0, 1].zero_()),
    "v's gradient": faulty(backward=lambda grads: grads.v.neg_()),
}


@pytest.mark.parametrize("dtype", doctor.DTYPES, ids=str)
@pytest.mark.parametrize("fault", FAULTS)
def test_the_check_names_a_fault(install, fault, dtype):
    install(FAULTS[fault])
    assert fault in find_mismatch("cpu", CPU, dtype)


def test_the_padded_check_sees_padding_that_is_not_cleared(install):
    def spoil_zeros(outputs):
        outputs.out[outputs.out.eq(0).all(3)] = 1

    install(faulty(forward=spoil_zeros))
    assert "the output" in find_mismatch("cpu", CPU, torch.float32, padded=True)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_check_ignores_the_callers_modes_and_random_state(mode):
    state = torch.get_rng_state()
    with mode(), torch.autocast("cpu"):
        assert find_mismatch("reference", CPU, torch.float32) is None
    assert torch.equal(torch.get_rng_state(), state)


def test_every_real_backend_is_listed_and_none_fails(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "DTYPES", (torch.float16,))
    assert doctor.run() == 0
    report = capsys.readouterr().out
    assert report.startswith("informer_fast: ")
    assert report.count("no GPU") == (not torch.cuda.is_available())
    for backend in ("reference", "cpu", *("triton", "cuda") * torch.cuda.is_available()):
        assert re.search(rf"^{backend} on \S+\n  float16 +(ok|missing)", report, re.MULTILINE)


@pytest.mark.parametrize(
    ("build", "status", "finding"),
    [
        (reference.Kernels, 0, r'ok, \d+\.\d+ ms, the choice of "auto"'),
        (raising(UnsupportedError("it was not built")), 0, "missing: .*it was not built"),
        (raising(OSError("bad library")), 1, "FAILED: OSError: bad library"),
        (FAULTS["k's gradient"], 1, "FAILED: k's gradient"),
    ],
    ids=["sound", "missing", "broken", "wrong"],
)
def test_findings_and_exit_status(install, monkeypatch, capsys, build, status, finding):
    install(build)
    monkeypatch.setattr(doctor, "DTYPES", (torch.float32,))
    assert doctor.run() == status
    assert re.search(rf"cpu on cpu\n  float32 +{finding}", capsys.readouterr().out)
