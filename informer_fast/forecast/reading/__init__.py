"""From a user's file or DataFrame to a Table."""

from informer_fast.forecast.reading.options import ReadOptions
from informer_fast.forecast.reading.reader import read_table

__all__ = ["ReadOptions", "read_table"]
