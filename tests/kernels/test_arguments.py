"""Every wrong argument raises an error that names it."""

import numpy as np
import pytest
import torch

from informer_fast import ProbSparseAttentionFunction, probsparse_attention, sample_keys
from informer_fast.kernels import ops
from informer_fast.kernels.arguments import Options

X = torch.randn(2, 3, 10, 8, generator=torch.Generator().manual_seed(0))
MASK = torch.zeros(2, 10, dtype=torch.bool)
INDEX = torch.arange(4)

WRONG = [
    ({"q": X.numpy()}, "q must be a tensor"),
    ({"k": X.to_sparse()}, "k must be a dense tensor"),
    ({"q": X[0]}, r"q must have shape \[B,H,L,D\]"),
    ({"q": X.long()}, "q has dtype torch.int64"),
    ({"v": X.half()}, "v has dtype torch.float16, but q"),
    ({"k": X.to("meta")}, "k is on device meta"),
    ({"k": X[:1]}, "k has shape .* batch and heads"),
    ({"k": X[..., :4]}, "k has head size 4"),
    ({"v": X[:, :, :9]}, "v has length 9"),
    ({"q": X[:, :, :0]}, "q is an empty sequence"),
    ({"v": X.repeat(1, 1, 1, 33)}, "v has head size 264"),
    ({"q": X[:, :, :1].expand(-1, -1, 2**31, -1)}, "q's length"),
    ({"q": X[:, :, :9], "masked": True}, "masked=True needs"),
    ({"masked": MASK}, "masked must be a bool"),
    ({"masked_fill": "max"}, "masked_fill"),
    ({"factor": 0}, "factor"),
    ({"factor": 5.0}, "factor"),
    ({"factor": [5]}, "factor"),
    ({"n_top": 2.5}, "n_top"),
    ({"scale": float("nan")}, "scale"),
    ({"scale": torch.tensor(1.0)}, "scale"),
    ({"dropout_p": 1.5}, "dropout_p"),
    ({"dropout_p": None}, "dropout_p"),
    ({"seed": 2**64}, "seed"),
    ({"seed": 0.5}, "seed"),
    ({"seed": torch.tensor([1])}, "seed"),
    ({"seed": torch.tensor(1, device="meta")}, "seed is on device meta"),
    ({"sample_index": [1, 2]}, "sample_index must be a tensor"),
    ({"sample_index": INDEX.float()}, "sample_index must hold integers"),
    ({"sample_index": INDEX[0]}, "sample_index must have shape"),
    ({"sample_index": INDEX[:0]}, "sample_index must have shape"),
    ({"sample_index": INDEX.expand(9, 4)}, "sample_index must have shape"),
    ({"sample_index": INDEX + 7}, "sample_index holds 10"),
    ({"sample_index": INDEX - 1}, "sample_index holds -1"),
    ({"sample_index": INDEX, "key_padding_mask": MASK}, "sample_index cannot be combined"),
    ({"key_padding_mask": MASK.float()}, "key_padding_mask must be bool"),
    ({"query_padding_mask": MASK[:1]}, "query_padding_mask must have shape"),
    ({"key_padding_mask": MASK.to("meta")}, "key_padding_mask is on device meta"),
    ({"query_padding_mask": MASK, "masked": True}, "key_padding_mask alone"),
    ({"backend": "fast"}, "backend must be one of"),
    ({"backend": None}, "backend must be a str"),
    ({"is_causal": True}, "is_causal"),
]


@pytest.mark.parametrize(("change", "message"), WRONG, ids=[message for _, message in WRONG])
def test_wrong_argument(change, message):
    probsparse_attention(X, X, X)  # a cached plan must not let a near miss through
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        probsparse_attention(**{"q": X, "k": X, "v": X, **change})


@pytest.mark.parametrize("backend", ["cpu", "triton", "cuda"])
def test_a_named_backend_says_why_it_cannot_run(backend):
    with pytest.raises(RuntimeError, match=f"backend '{backend}' cannot run this call: .+"):
        probsparse_attention(X.double(), X.double(), X.double(), backend=backend)


@pytest.mark.parametrize("arguments", [(0, 5, 1), (10, -1, 1), (10, 5, None)])
def test_sample_keys_checks_its_arguments(arguments):
    with pytest.raises((TypeError, ValueError), match="must be"):
        sample_keys(*arguments)


def test_the_function_checks_its_arguments():
    with pytest.raises(ValueError, match="v has length 9"):
        ProbSparseAttentionFunction.apply(X, X, X[:, :, :9])


def test_numpy_scalars_count_as_numbers():
    given = {"factor": np.int64(1), "scale": np.float32(0.5), "seed": np.uint64(2**63 + 1)}
    plain = {name: value.item() for name, value in given.items()}
    assert torch.equal(
        probsparse_attention(X, X, X, **given), probsparse_attention(X, X, X, **plain)
    )


def test_a_tensor_whose_storage_was_freed_is_refused():
    freed = X.clone()
    freed.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage"):
        probsparse_attention(X, freed, X)


def test_the_registered_ops_check_what_they_are_handed():
    shared = (None, None, 0, *Options())
    out, selected, lse = ops.forward_op(X, X, X, None, *shared)
    with pytest.raises(ValueError, match="selected must be"):
        ops.backward_op(out, out, selected[:1], lse, X, X, X, *shared)
    with pytest.raises(ValueError, match="extents must be"):
        ops.forward_op(X, X, X, None, MASK, *shared[1:])
    extents, order = torch.ones(len(X), 4).int(), MASK.long()
    with pytest.raises(ValueError, match="order must be"):
        ops.forward_op(X, X, X, None, extents, *shared[1:], None, order[:, 1:])
    with pytest.raises(ValueError, match="order needs extents"):
        ops.forward_op(X, X, X, None, *shared, order)
    with pytest.raises(ValueError, match="cannot be combined with extents"):
        ops.forward_op(X, X, X, INDEX, extents, *shared[1:])
