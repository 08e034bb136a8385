"""Several threads, a forked worker and DistributedDataParallel."""

import copy
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from tests.citizenship.subjects import (
    SUBJECTS,
    assert_same_bits,
    assert_steps_close,
    build,
    inputs,
    step,
)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_python_threads_share_one_model(subject):
    model = build(subject).eval()
    batches = [inputs(subject, 290 + 4 * (seed % 3), seed=seed) for seed in range(8)]

    def differentiate(tensors):
        out = model(*tensors)
        return out, torch.autograd.grad(out.square().mean(), list(model.parameters()))

    threads = (torch.get_num_threads(),)
    with ThreadPoolExecutor(4, initializer=torch.set_num_threads, initargs=threads) as pool:
        got = list(pool.map(differentiate, batches))
    assert_same_bits(got, list(map(differentiate, batches)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.usefixtures("two_threads")
def test_a_worker_forked_after_the_threads_started_runs_the_kernels(subject):
    model, tensors = build(subject).eval(), inputs(subject)
    expected = model(*tensors)

    def forecast(_):
        return model(*tensors).detach()

    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    (got,) = DataLoader([0], collate_fn=forecast, **options)
    torch.testing.assert_close(got, expected)


def train_as_rank(rank, store):
    """Two steps, since DDP rebuilds its buckets after the first."""
    torch.set_num_threads(1)
    distributed.init_process_group(
        "gloo", store.as_uri(), timedelta(minutes=3), world_size=2, rank=rank
    )
    for subject in SUBJECTS:
        model = build(subject, dropout=0.1)
        alone, parallel = copy.deepcopy(model), DistributedDataParallel(model)
        for seed in (0, 2):
            batches = [inputs(subject, seed=seed + each) for each in range(2)]
            apart = [step(alone, tensors) for tensors in batches]
            out, own = apart[rank]
            mean = {name: (apart[0][1][name] + apart[1][1][name]) / 2 for name in own}
            expected = out, mean | {"input": own["input"]}
            assert_steps_close(step(model, batches[rank], parallel), expected)
    distributed.destroy_process_group()


@pytest.mark.skipif(not distributed.is_gloo_available(), reason="needs gloo")
def test_distributed_data_parallel_averages_two_processes_gradients(tmp_path):
    torch.multiprocessing.spawn(train_as_rank, (tmp_path / "store",), nprocs=2)
