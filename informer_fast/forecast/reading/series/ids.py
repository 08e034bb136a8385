"""Finds the columns that tell stacked series apart, and each row's series."""

import re
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa

from informer_fast.forecast.data.table import find_name, fold
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, distinct
from informer_fast.forecast.reading.context import Context, hinted_columns
from informer_fast.forecast.reading.times.spacing import gaps_within, uneven, usual_gap
from informer_fast.forecast.reading.vocabulary import Kind, is_clock_label, is_id_name

_MOST_CANDIDATES = 8
_MANY = 0.2  # more repeated times than this share of the rows are no accident


def read_ids(
    cells: Cells, times: np.ndarray | None, context: Context
) -> tuple[list[str], np.ndarray, list[tuple[str, ...]]]:
    """The id columns, each row's series, and each series' ids. `times` are plain numbers."""
    free = [name for name in cells.names if name not in context.unused]
    flag = context.options.id_col or context.hints.get("id_column")
    named = [flag] if flag in free else flag.split("+") if flag else []
    if named == ["none"] and "none" not in free:
        context.conventions["id_column"], columns = "none", []
    elif context.options.id_col:
        columns = [find_name(name, free) for name in named]
    else:
        possible = [n for n in free if cells.kinds[n] is Kind.WORD or not context.is_required(n)]
        columns = hinted_columns(named, free) or _find(cells, times, possible)
    if not columns:
        return [], np.zeros(len(cells), np.int64), [()]
    context.conventions["id_column"] = "+".join(columns)
    context.unused.update(dict.fromkeys(columns, "it names the series"))
    labels = [_labels(cells, name, times, context) for name in columns]
    codes = _combine([own for own, _ in labels])
    firsts = np.unique(codes, return_index=True)[1]
    ids = [tuple(texts[own[row]] for own, texts in labels) for row in firsts]
    # By name, so that the order of the rows does not matter.
    keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), "+".join(one)) for one in ids]
    order = sorted(range(len(ids)), key=keys.__getitem__)
    return columns, np.argsort(order)[codes], [ids[i] for i in order]


def _combine(parts: list[np.ndarray]) -> np.ndarray:
    codes = parts[0].astype(np.int64)
    for other in parts[1:]:
        codes = pd.factorize(codes * (other.max() + 1) + other)[0]
    return codes


def _is_in_blocks(codes: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.diff(codes)) == codes.max())


def _find(cells: Cells, times: np.ndarray | None, names: list[str]) -> list[str]:
    names = [name for name in names if not is_clock_label(name)]
    named = {name for name in names if is_id_name(name)}
    texts = {name for name in names if cells.kinds[name] is Kind.WORD}
    gaps = np.ones(1) if times is None else np.diff(np.sort(times))
    repeats = np.count_nonzero(gaps == 0)
    is_panel = repeats > _MANY * len(cells)
    whole = {n for n in names if all(t.removesuffix(".0").isdecimal() for t in cells.samples[n])}
    codes = {n: distinct(cells[n])[0] for n in named | texts | (whole if is_panel else set())}
    sizes = {name: codes[name].max() + 1 for name in codes}
    likely = [name for name in names if 1 < sizes.get(name, 0) <= len(cells) / 1.5]
    likely.sort(key=lambda name: (name not in named, name not in texts, sizes[name]))
    del likely[_MOST_CANDIDATES:]
    if times is None:
        stacked = [n for n in likely if _is_in_blocks(codes[n]) and 3 * sizes[n] < len(cells)]
        return [name for name in stacked if name in named][:1]
    if not is_panel:
        return [n for n in likely if _untangles(codes[n], times, gaps, n in named, n in texts)][:1]

    deepest = np.unique(times, return_counts=True)[1].max()
    # Numbers that cycle within each day may be periods of the day, not ids.
    few = {n for n in likely if sizes[n] <= deepest and (sizes[n] < 12 or _is_in_blocks(codes[n]))}
    likely = [name for name in likely if name in named | texts | few]
    copies = cache(lambda: _copies(cells))
    for columns in (c for size in (1, 2, 3) for c in combinations(likely, size)):
        combined = _combine([codes[name] for name in columns])
        most = len(cells) if named.issuperset(columns) else 2 * deepest
        if combined.max() + 1 <= min(most, len(cells) / 1.5):
            # The id is what leaves each time once in a series, but for copies of whole rows.
            left = np.count_nonzero(gaps_within(times, combined) == 0)
            if left <= 0.05 * repeats or left - copies() < 0.05 * (repeats - copies()):
                return sorted(columns, key=names.index)
    return []


def _copies(cells: Cells) -> int:
    """How many rows repeat another whole, as overlapping exports do."""
    table = pa.table([cells[name] for name in cells.names], cells.names)
    return len(cells) - table.group_by(cells.names).aggregate([]).num_rows


def _untangles(
    codes: np.ndarray, times: np.ndarray, gaps: np.ndarray, is_named: bool, is_text: bool
) -> bool:
    """Whether series that seldom share a time are told apart by `codes`."""
    own = gaps_within(times, codes)
    if not usual_gap(own) or uneven(own).mean() > 0.4:
        return False
    if usual_gap(own) > 1.5 * usual_gap(gaps):  # their rows are interleaved
        return is_named or uneven(gaps).mean() > 0.4
    if uneven(own).sum() >= uneven(gaps).sum():  # one series, with a label that changes
        return False
    if (own == 0).sum() < (gaps == 0).sum():  # they overlap a little
        return is_named or _is_in_blocks(codes)
    return is_named and is_text and _is_in_blocks(codes)


def _labels(
    cells: Cells, name: str, times: np.ndarray | None, context: Context
) -> tuple[np.ndarray, list[str]]:
    """As `distinct`, but labels that differ in case alone are one, unless they share times."""
    codes, texts = distinct(cells[name])
    if "" in texts:
        place = cells.place((codes == texts.index("")).argmax())
        raise UserError(f"{place} names no series in column {name!r}; fill it in, or see --id_col")
    groups, keys = pd.factorize(pd.Index([" ".join(fold(t).split()).rstrip(".") for t in texts]))
    if len(keys) == len(texts):
        return codes, texts
    if times is not None:
        apart, together = ((gaps_within(times, c) == 0).sum() for c in (codes, groups[codes]))
        if together > apart:
            return codes, texts
    commonest = {int(groups[i]): texts[i] for i in np.argsort(np.bincount(codes), kind="stable")}
    pairs = zip(texts, (commonest[group] for group in groups.tolist()), strict=True)
    other, usual = next(pair for pair in pairs if pair[0] != pair[1])
    context.notes.append(f"Took {other!r} and {usual!r} for one series.")
    return groups[codes], [commonest[group] for group in range(len(keys))]
