"""Reads text columns of few different values as categories."""

import numpy as np
import pyarrow.compute as pc

from informer_fast.forecast.data.table import fold, listed
from informer_fast.forecast.reading.cells import Column, distinct
from informer_fast.forecast.reading.context import Context

_MOST_LABELS = 32
_FEWEST_ROWS_PER_LABEL = 5


def find_labels(column: Column) -> list[str] | None:
    """None for free text, and for text that never changes."""
    if pc.count_distinct(column).as_py() > min(_MOST_LABELS, len(column) / _FEWEST_ROWS_PER_LABEL):
        return None
    codes, texts = distinct(column)
    # A column that is mostly blank names events, and there a blank says that none took place.
    commonest = texts[np.bincount(codes).argmax()]
    labels = {fold(text): text for text in sorted(texts) if text or not commonest}
    return sorted(labels.values()) if len(labels) > 1 else None


def encode(name: str, column: Column, labels: list[str], context: Context) -> np.ndarray:
    """Each row's index into `labels`, or NaN."""
    codes, texts = distinct(column)
    known = {fold(label): number for number, label in enumerate(labels)}
    if new := [text for text in texts if text and fold(text) not in known]:
        context.notes.append(f"Took labels of {name!r} that are new for missing: {listed(new)}.")
    return np.array([known.get(fold(text), np.nan) for text in texts], float)[codes]
