"""From a table to a forecast: table -> plan -> windows -> training -> scores -> run folder.

run = train(frame, "run", target="load", pred_len=168)
Run("run").predict(frame)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from informer_fast.forecast.errors import UserError

if TYPE_CHECKING:
    from informer_fast.forecast.api import finetune, inspect, train
    from informer_fast.forecast.runs.run import Run

__all__ = ["Run", "UserError", "finetune", "inspect", "train"]


def __getattr__(name: str) -> Any:
    """They load on first use, so that the command can parse its flags and read files quickly."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api"), name)
