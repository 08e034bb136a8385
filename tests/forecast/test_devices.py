"""The backend is checked on the calls that the network will make, and then trains it."""

from dataclasses import replace

import pytest

from informer_fast.forecast.errors import UserError
from informer_fast.kernels import backends, dispatch, reference
from informer_fast.kernels.problem import UnsupportedError
from tests.forecast.small import TINY, plan_for, small_frame, tiny_run
from tests.model.conftest import needs_interpreter


@pytest.fixture
def install_cuda(monkeypatch):
    """Stands the reference in for the `cuda` backend, showing each new plan to `see`."""

    def install(see):
        def build(plan):
            see(plan)
            return reference.Kernels(plan)

        monkeypatch.setitem(backends.BACKENDS, "cuda", build)
        dispatch.forget_plans()

    yield install
    dispatch.forget_plans()


def test_a_backend_that_refuses_only_the_decoder_is_refused_up_front(install_cuda):
    def refuse_masked(plan):
        if plan.masked:
            raise UnsupportedError("too little shared memory")

    install_cuda(refuse_masked)
    with pytest.raises(UserError, match=r"'cuda' cannot run.*too little shared memory"):
        plan_for(small_frame(), model="informer", backend="cuda", **TINY)


@pytest.mark.parametrize(
    "options",
    [
        {"patch_len": 2, "e_layers": 2, "distil": False},
        {"model": "informer", "sampling": "published"},
        {"model": "informerstack", "seq_len": 27},
    ],
    ids=["default", "informer", "informerstack"],
)
@pytest.mark.usefixtures("workspace", "no_report")
def test_the_calls_checked_are_those_that_training_makes(install_cuda, monkeypatch, options):
    def record(into):
        # A last batch is short, and the last decoder layer may leave out heads.
        install_cuda(lambda plan: into.add(replace(plan, batch=1, heads=1)))

    checked, made = set(), set()
    record(checked)
    plan_for(small_frame(), backend="cuda", **TINY | options)
    record(made)
    monkeypatch.setattr(
        "informer_fast.forecast.training.plan.describe_compute", lambda *_: "unchecked"
    )
    tiny_run(backend="cuda", **options)
    assert checked == made
    assert {plan.masked for plan in made} == {False, "model" in options}


@needs_interpreter
def test_training_along_the_triton_route_gives_the_cpu_s_losses(workspace):
    """Scores would differ: Adam moves the bias before a BatchNorm by the sign of its rounding."""
    options = {"model": "informer", "seq_len": 16, "factor": 1, "n_heads": 1, "dropout": 0}
    options |= {"batch_size": 6, "learning_rate": 0.01}
    cpu, triton = (
        tiny_run(small_frame(56), backend=backend, **options).metrics["epochs"][-1]["train_loss"]
        for backend in ("cpu", "triton")
    )
    assert triton == pytest.approx(cpu, rel=1e-5)


def test_a_container_s_memory_limit_counts(monkeypatch):
    monkeypatch.setattr("informer_fast.forecast.training.devices.memory_limits", lambda: (2**26, 0))
    with pytest.raises(UserError, match=r"cpu has 0\.1 GiB"):
        plan_for(small_frame(), model="informer", pred_len=6)
