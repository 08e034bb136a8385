"""What the `cpu` and `cuda` backends share: loading a compiled module and describing a call to it.

The modules know nothing of torch. csrc/binding.h reads the tuples of problem.py for them.
"""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from informer_fast.kernels import sampler
from informer_fast.kernels.problem import (
    BuildError,
    Plan,
    UnsupportedError,
)

DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}


def load(name: str) -> ModuleType:
    """The compiled module `name`; the build leaves `<name>.skipped` where it could not make one."""
    module = f"{__package__}.{name}"
    try:
        return import_module(module)
    except ImportError as error:
        if find_spec(module):
            raise BuildError(
                f"its compiled module does not load: {error}. Install informer_fast again, on this "
                "machine"
            ) from error
        note = Path(__file__).with_name(f"{name}.skipped")
        reason = note.read_text(encoding="utf-8").strip() if note.exists() else error
        raise UnsupportedError(f"its compiled module is not available: {reason}") from error


def settings(plan: Plan) -> tuple[Any, ...]:
    if plan.dtype not in DTYPE_CODES:
        raise UnsupportedError(f"it has no {plan.dtype} kernel")
    return (
        DTYPE_CODES[plan.dtype],
        plan.batch,
        plan.heads,
        (plan.q_len, plan.k_len, plan.n_top, plan.n_sample),
        plan.qk_dim,
        plan.v_dim,
        plan.per_query,
        plan.scale,
        plan.masked,
        plan.mean_fill,
        sampler.drop_threshold(plan.dropout_p),
        sampler.keep_scale(plan.dropout_p),
    )
