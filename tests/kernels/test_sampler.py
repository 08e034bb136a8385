import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from informer_fast import sample_keys
from informer_fast.kernels.counts import row_count, row_counts
from informer_fast.kernels.sampler import draw_eager_seed, draw_seed, keep_mask

# Stored models' forecasts depend on these numbers.
FROZEN = {
    (96, 0): [5, 40, 26, 52, 69, 45],
    (96, 1): [22, 57, 3, 63, 43, 25],
    (2048, 12345): [491, 1715, 1400, 462, 908, 586],
    (1073741824, -1): [407051684, 323832527, 352349952, 1053558640, 182331207, 271137927],
    (720, 1099511627776): [304, 660, 67, 267, 13, 40],
}


@pytest.mark.parametrize(("k_len", "seed"), FROZEN)
def test_the_sample_is_frozen(k_len, seed):
    assert sample_keys(k_len, 6, seed).tolist() == FROZEN[k_len, seed]


def test_the_dropout_mask_is_frozen():
    keep = keep_mask(3, 0.5, torch.tensor([[[0], [7]]]), 16)
    assert "".join(map(str, keep.flatten().int().tolist())) == "01100100001001010100111000010000"


def test_a_draw_does_not_depend_on_the_count_or_the_seeds_type():
    assert torch.equal(sample_keys(96, 40, -9)[:25], sample_keys(96, 25, torch.tensor(-9)))
    assert torch.equal(sample_keys(96, 25, 2**64 - 9), sample_keys(96, 25, -9))


def chi_square_deviations(draws, bins):
    expected = draws.numel() / bins
    statistic = ((draws.flatten().bincount(minlength=bins) - expected) ** 2 / expected).sum()
    return abs(statistic - bins + 1) / math.sqrt(2 * bins)


def test_neighbouring_draws_and_seeds_are_uniform_and_independent():
    draws = torch.stack([sample_keys(24, 40, seed) for seed in range(2000)])
    assert chi_square_deviations(draws[:, 0::2] * 24 + draws[:, 1::2], 24**2) < 4
    assert chi_square_deviations(draws[0::2] * 24 + draws[1::2], 24**2) < 4


def test_dropout_keeps_its_share_independently_along_every_axis():
    keep = keep_mask(1, 0.25, torch.arange(32).expand(8, 8, 32), 128).float()
    assert keep.mean().item() == pytest.approx(0.75, abs=0.004)
    for axis in range(4):
        assert (keep * keep.roll(1, axis)).mean().item() == pytest.approx(0.75**2, abs=0.006)


@pytest.mark.parametrize("factor", [1, 5])
def test_counts_follow_the_logarithm_at_every_step(factor):
    lengths = [int(math.exp(power)) + offset for power in range(15) for offset in (0, 1)]
    expected = [min(max(factor * math.ceil(math.log(x)), 1), x) for x in lengths]
    assert [row_count(length, factor) for length in lengths] == expected
    assert row_counts(torch.tensor([0, *lengths]), factor).tolist() == [0, *expected]


def test_an_eager_seed_on_the_cpu_is_the_one_that_compiled_code_draws():
    cpu = torch.device("cpu")
    torch.manual_seed(3)
    expected = [int(draw_seed(cpu)) for _ in range(2)]
    torch.manual_seed(3)

    def draw_twice():  # a new thread, whose first draw is in inference mode
        with torch.inference_mode():
            first = draw_eager_seed(cpu)
        return [first, draw_eager_seed(cpu)]

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(draw_twice).result() == expected
