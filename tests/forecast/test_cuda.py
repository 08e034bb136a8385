"""What only a GPU can show of the trainer."""

import pytest
import torch

from informer_fast.forecast import Run
from informer_fast.forecast.models.hybrid import build_network
from informer_fast.forecast.training import trainer
from informer_fast.forecast.training.process_group import ProcessGroup
from informer_fast.graphs import CapturedStep
from tests.forecast.small import small_frame, tiny_run, windows_for
from tests.forecast.test_resume import interrupted
from tests.model.small import needs_cuda

pytestmark = [needs_cuda, pytest.mark.usefixtures("workspace")]


def trainer_for(**options):
    windows, train, validation, _ = windows_for(small_frame(), torch.device("cuda", 0), **options)
    network = build_network(windows.settings, windows.schema).cuda()
    return trainer.Trainer(network, windows, train, validation, ProcessGroup())


@pytest.mark.parametrize("model", ["hybrid", "informer"])
def test_cuda_resumed_run_equals_an_unbroken_one(model):
    options = {"model": model, "device": "cuda", "train_epochs": 3, "batch_size": 16}
    options |= {"factor": 1, "dropout": 0.3}
    interrupted(**options)
    resumed, unbroken = tiny_run(out="run", resume=True, **options), tiny_run(**options)
    found, expected = (
        [epoch["train_loss"] for epoch in run.metrics["epochs"][-3:]] for run in (resumed, unbroken)
    )
    # Not to the bit, since torch sums some gradients with atomics.
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("options", [{"model": "informer"}, {"quantiles": [0.1], "inverse": True}])
def test_cuda_step_is_captured_and_never_waits_for_the_device(options):
    trainer = trainer_for(use_amp=True, clip_grad=1, **options)
    batches = trainer.train[:160].split(16)
    for batch in batches[:5]:
        trainer.step(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = torch.stack([trainer.step(batch) for batch in batches[5:]])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.isfinite().all()
    assert len(losses.unique()) == 5
    assert trainer.step.replays == 7


def test_cuda_schedule_and_validation_leave_the_graph_in_use():
    trainer = trainer_for(lradj="cosine", train_epochs=2, batch_size=16)
    trainer.fit(counts_start=True)
    assert (trainer.step.eager_calls, trainer.step.replays) == (3, 2 * trainer.steps - 3)


def test_cuda_published_sampling_trains_without_a_graph():
    trainer = trainer_for(model="informer", sampling="published", batch_size=16)
    assert not isinstance(trainer.step, CapturedStep)
    assert trainer.train_epoch(1) > 0


@pytest.mark.parametrize("model", ["hybrid", "informer"])
def test_cuda_run_matches_the_cpu_s_and_opens_there(model):
    # With every query selected and no dropout, the two devices draw nothing that matters.
    options = {"model": model, "batch_size": 16, "dropout": 0, "factor": 24, "do_predict": True}
    on_cpu, on_gpu = tiny_run(**options), tiny_run(device="cuda", output_attention=True, **options)
    assert "on cuda:0" in on_gpu.record.compute
    scores = on_gpu.metrics["test"]
    assert scores["linear"] == pytest.approx(on_cpu.metrics["test"]["linear"], rel=1e-3)
    assert scores["model"] == pytest.approx(on_cpu.metrics["test"]["model"], rel=0.05)
    reopened = Run(on_gpu.folder, "cpu").evaluate(small_frame())["test"]
    assert reopened["model"] == pytest.approx(scores["model"], rel=1e-2)
