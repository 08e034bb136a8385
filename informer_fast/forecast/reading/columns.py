"""Chooses the columns of numbers and of categories, and says why each other one is left out."""

import numpy as np
import pyarrow.compute as pc

from informer_fast.forecast.data.table import find_name, fold, joined, listed
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, Column, distinct
from informer_fast.forecast.reading.context import Context, counted
from informer_fast.forecast.reading.numbers import Numbers, read_numbers
from informer_fast.forecast.reading.vocabulary import Kind

_TOLERATED = 0.01  # the share of a column's cells that may be unreadable, and are then missing
_MOST_LABELS, _FEWEST_ROWS_PER_LABEL = 32, 5  # of a category


def read_columns(
    cells: Cells, order: np.ndarray, context: Context
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The numbers and the categories' codes. `order` has the longest series' rows by time."""
    free = [name for name in cells.names if name not in context.unused]
    wanted = [find_name(name, free, context.unused) for name in context.options.cols or ()]
    if twice := [name for name in wanted if wanted.count(name) > 1]:
        raise UserError(f"--cols names {twice[0]!r} twice")
    hinted = {fold(name): labels for name, labels in context.hints.get("categories", {}).items()}
    categories = context.conventions["categories"] = {}
    numeric, left_out = {}, {}
    for name in wanted or free:
        if fold(name) in hinted:
            categories[name] = hinted[fold(name)]
        elif cells.kinds[name] is Kind.DATE:
            left_out[name] = "it holds times"
        elif name in cells.unnamed and not context.is_required(name):
            left_out[name] = "it has no name"
        elif _is_text(numbers := read_numbers(cells, name, context)):
            if labels := _find_labels(cells[name]):
                categories[name] = labels
            else:
                left_out[name] = "it is text"
        elif not np.isfinite(numbers.values).any():
            left_out[name] = "it is empty"
        else:
            numeric[name] = _accept(cells, name, numbers, context)
    counters = [n for n in numeric if not context.is_required(n) and _is_counter(numeric[n], order)]
    for name in counters if len(counters) < len(numeric) else ():
        left_out[name] = "it only counts the rows; --cols keeps it"
        del numeric[name]

    context.unused.update({n: "--cols leaves it out" for n in free if wanted and n not in wanted})
    context.unused.update(left_out)
    for name in context.required:
        find_name(name, [*numeric, *categories], context.unused)
    blank = {name for name in cells.unnamed if not cells.samples[name]}
    shown = [f"{name!r} ({reason})" for name, reason in left_out.items() if name not in blank]
    if not numeric:
        others = joined(shown + list(map(repr, categories))) or "the times"
        raise UserError(f"it has no column of numbers beside {others}; see --sep and --skip_rows")
    if shown:
        context.notes.append(f"Left out {joined(shown)}.")
    if constant := [name for name, v in numeric.items() if np.nanmin(v) == np.nanmax(v)]:
        context.notes.append(f"These columns never change: {listed(constant)}.")
    return numeric, {n: _encode(n, cells[n], labels, context) for n, labels in categories.items()}


def _is_text(numbers: Numbers) -> bool:
    return bool(len(numbers.unreadable) > np.count_nonzero(~np.isnan(numbers.values)))


def _accept(cells: Cells, name: str, numbers: Numbers, context: Context) -> np.ndarray:
    """The values of a numeric column, finite or NaN, with a note of every cell given up."""
    values, unreadable, unit = numbers
    if len(unreadable) > _TOLERATED * np.count_nonzero(~np.isnan(values)):
        raise UserError(
            f"{cells.quote(name, unreadable[0])} is not a number "
            f"({counted(len(unreadable), 'such cell')}); correct it, list it in --na_values if it "
            "means missing, or choose columns with --cols"
        )
    if len(lost := np.union1d(unreadable, np.flatnonzero(np.isinf(values)))):
        context.notes.append(
            f"Took {counted(len(lost), 'cell')} for missing, as no finite number; the first is on "
            f"{cells.quote(name, lost[0])}."
        )
        values = np.where(np.isinf(values), np.nan, values)
    if unit:
        context.notes.append(f"Dropped the unit {unit!r} from the cells of {name!r}.")
    return values


def _is_counter(values: np.ndarray, order: np.ndarray) -> bool:
    """Whether it rises by one from row to row, of the file or of a series, but for a few gaps."""
    rises = [np.diff(rows) for rows in (values[:5000], values.take(order[:5000]))]
    return any(len(rise) >= 20 and (rise > 0).all() and (rise == 1).mean() > 0.9 for rise in rises)


def _find_labels(column: Column) -> list[str] | None:
    """None for free text, and for text that never changes."""
    if pc.count_distinct(column).as_py() > min(_MOST_LABELS, len(column) / _FEWEST_ROWS_PER_LABEL):
        return None
    codes, texts = distinct(column)
    # A column that is mostly blank names events, and there a blank says that none took place.
    commonest = texts[np.bincount(codes).argmax()]
    labels = {fold(text): text for text in sorted(texts) if text or not commonest}
    return sorted(labels.values()) if len(labels) > 1 else None


def _encode(name: str, column: Column, labels: list[str], context: Context) -> np.ndarray:
    """Each row's index into `labels`, or NaN."""
    codes, texts = distinct(column)
    known = {fold(label): number for number, label in enumerate(labels)}
    if new := [text for text in texts if text and fold(text) not in known]:
        context.notes.append(f"Took labels of {name!r} that are new for missing: {listed(new)}.")
    return np.array([known.get(fold(text), np.nan) for text in texts], float)[codes]
