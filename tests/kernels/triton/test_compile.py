"""What the interpreter cannot show: that the kernels compile, and fit the cards they are for."""

from functools import partial

import pytest
import torch

pytest.importorskip("triton")

from tests.kernels.triton import resources

# The most that one program may use. sm_86's holds for sm_80 too, which gets the same tiles.
SHARED_KB = {75: 64, 80: 99, 90: 227, 100: 227, 120: 99}
DECODER = {"masked": True, "dropout_p": 0.1}
EVERY_OPTION = {**DECODER, "mean_fill": True, "per_query": True, "n_top": 2048}


@pytest.fixture
def measure(compiler):
    return partial(compiler, resources.measure)


def check_fits(kernels, capability):
    for kernel in kernels:
        assert kernel.shared_bytes <= SHARED_KB[capability] * 1024
        assert not kernel.atomics


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    "head_size", [64, *(pytest.param(x, marks=pytest.mark.slow) for x in (16, 32, 128))]
)
@pytest.mark.parametrize(
    "call", [{}, {"dtype": torch.float16, "masked": True}], ids=["encoder", "decoder"]
)
def test_usual_calls_use_tensor_cores_and_do_not_spill(measure, capability, head_size, call):
    kernels = measure(capability, head_size=head_size, **call)
    check_fits(kernels, capability)
    for kernel in kernels:
        assert kernel.tensor_cores
        assert kernel.async_copies
        assert kernel.spilled_bytes == 0


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("head_size", [64, 128, 256])
@pytest.mark.parametrize(
    "call",
    [EVERY_OPTION, {"dtype": torch.float32}, {"dtype": torch.float32, **EVERY_OPTION}],
    ids=["half_every_option", "float", "float_every_option"],
)
@pytest.mark.slow
def test_the_widest_head_of_each_tile_choice_fits(measure, capability, head_size, call):
    check_fits(measure(capability, head_size=head_size, **call), capability)


RARE_CALLS = {
    "tf32": {"dtype": torch.float32, "tf32": True, **DECODER},
    "wide_tf32": {"dtype": torch.float32, "tf32": True, "head_size": 256, **DECODER},
    "odd_heads": {"qk_dim": 1, "v_dim": 10, "aligned": False},
    "unaligned": {"head_size": 80, "aligned": False, **DECODER},
    "wide_values": {"qk_dim": 8, "v_dim": 256},
}


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("name", RARE_CALLS)
@pytest.mark.slow
def test_rare_calls_fit(measure, capability, name):
    check_fits(measure(capability, **RARE_CALLS[name]), capability)


def test_a_padded_call_keeps_its_asynchronous_copies_and_does_not_spill(measure):
    kernels = measure(90, padded=True)
    check_fits(kernels, 90)
    assert all(kernel.async_copies and kernel.spilled_bytes == 0 for kernel in kernels)


@pytest.mark.parametrize("capability", [75, 100, 120])
@pytest.mark.slow
def test_older_and_newer_cards(measure, capability):
    check_fits(measure(capability, dtype=torch.float16, **DECODER), capability)


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(("length", "count"), [(1, 1), (96, 25), (1025, 35), (100_000, 60)])
def test_a_new_length_or_batch_needs_no_new_binary(capability, length, count):
    sizes = {"batch": 1, "q_len": length, "k_len": length, "n_top": count, "n_sample": count}
    assert resources.variants(capability, **sizes) == resources.variants(capability)
