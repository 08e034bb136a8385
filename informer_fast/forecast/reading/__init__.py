"""From a user's file or DataFrame to a Table. `reader.py` has the stages in order."""

from typing import TYPE_CHECKING, Any

from informer_fast.forecast.reading.options import ReadOptions

if TYPE_CHECKING:
    from informer_fast.forecast.reading.reader import read_table

__all__ = ["ReadOptions", "read_table"]


def __getattr__(name: str) -> Any:
    """The reader loads on first use, so that `--help` can list the options without pandas."""
    if name != "read_table":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from informer_fast.forecast.reading.reader import read_table

    return read_table
