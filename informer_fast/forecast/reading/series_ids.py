"""Finds the column that tells stacked series apart, and each row's series."""

import re
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from informer_fast.forecast.data.table import find_name
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, distinct, sample
from informer_fast.forecast.reading.context import Context, hinted_columns
from informer_fast.forecast.reading.spacing import gaps_within, uneven, usual_gap
from informer_fast.forecast.reading.vocabulary import Kind, is_clock_label, is_id_name, usual_kind

_JOIN = "+"  # between the columns of an id, and between their cells
_MOST_CANDIDATES = 8
_MANY = 0.2  # more repeated times than this share of the rows are no accident


@dataclass(frozen=True)
class Ids:
    columns: list[str]
    codes: np.ndarray  # each row's index into `names`
    names: list[str]

    @property
    def column(self) -> str | None:
        return _JOIN.join(self.columns) or None

    @property
    def is_in_blocks(self) -> bool:
        return np.count_nonzero(np.diff(self.codes)) == len(self.names) - 1


def read_ids(cells: Cells, times: np.ndarray | None, taken: list[str], context: Context) -> Ids:
    """`times` are plain numbers, and `taken` the columns that gave them."""
    free = [name for name in cells.names if name not in taken]
    given, hinted = context.options.id_col, context.hints.get("id_column")
    if (given or hinted) == "none" and "none" not in free:
        context.conventions["id_column"] = "none"
        return _single(cells)
    if given:
        columns = [find_name(name, free) for name in _split(given, free)]
    elif hinted and (found := hinted_columns(_split(hinted, free), free)):
        columns = found
    else:
        wanted = {name.casefold() for name in context.options.cols or ()}
        columns = _find(cells, times, [name for name in free if name.casefold() not in wanted])
    if not columns:
        return _single(cells)
    ids = _combine([_tidy(_labels(cells, name), cells, times, context) for name in columns])
    context.conventions["id_column"] = ids.column
    return _sorted(ids)


def _single(cells: Cells) -> Ids:
    return Ids([], np.zeros(len(cells), np.int64), [""])


def _split(flag: str, names: list[str]) -> list[str]:
    return [flag] if flag in names else flag.split(_JOIN)


def _labels(cells: Cells, name: str) -> Ids:
    return Ids([name], *distinct(cells[name]))


def _combine(parts: list[Ids]) -> Ids:
    first, *rest = parts
    for other in rest:
        size = len(other.names)
        codes, pairs = pd.factorize(first.codes.astype(np.int64) * size + other.codes)
        names = [first.names[pair // size] + _JOIN + other.names[pair % size] for pair in pairs]
        first = Ids(first.columns + other.columns, codes, names)
    return first


def _find(cells: Cells, times: np.ndarray | None, names: list[str]) -> list[str]:
    names = [name for name in names if not is_clock_label(name)]
    samples = {name: sample(cells[name], 30) for name in names}
    texts = {name for name in names if usual_kind(samples[name]) is Kind.WORD}
    if times is None:
        named = [_labels(cells, name) for name in names if is_id_name(name)]
        stacked = [ids for ids in named if ids.is_in_blocks and 1 < len(ids.names) < len(cells) / 3]
        return stacked[0].columns if stacked else []

    gaps = gaps_within(times, _single(cells).codes)
    repeats = np.count_nonzero(gaps == 0)
    is_panel = repeats > _MANY * len(cells)
    candidates = [
        _labels(cells, name)
        for name in names
        if name in texts or is_id_name(name) or (is_panel and _is_whole(cells, name, samples[name]))
    ]
    candidates = [ids for ids in candidates if 1 < len(ids.names) <= len(cells) / 1.5]
    candidates.sort(key=lambda c: (not _is_named(c), c.columns[0] not in texts, len(c.names)))
    del candidates[_MOST_CANDIDATES:]
    if not is_panel:
        return next((c.columns for c in candidates if _untangles(c, times, gaps, texts)), [])

    deepest = np.unique(times, return_counts=True)[1].max()
    candidates = [ids for ids in candidates if _may_be_id(ids, texts, deepest)]
    copies = cache(lambda: _copies(cells))
    for size in (1, 2, 3):
        for parts in combinations(candidates, size):
            ids = _combine(sorted(parts, key=lambda part: names.index(part.columns[0])))
            most = len(cells) / 1.5 if all(map(_is_named, parts)) else 2 * deepest
            if len(ids.names) > min(most, len(cells) / 1.5):
                continue
            # The id is what leaves each time once in a series, but for copies of whole rows.
            left = np.count_nonzero(gaps_within(times, ids.codes) == 0)
            if left <= 0.05 * repeats or left - copies() < 0.05 * (repeats - copies()):
                return ids.columns
    return []


def _copies(cells: Cells) -> int:
    """How many rows repeat another whole, as overlapping exports do."""
    table = pa.table([cells[name] for name in cells.names], cells.names)
    return len(cells) - table.group_by(cells.names).aggregate([]).num_rows


def _is_whole(cells: Cells, name: str, texts: list[str]) -> bool:
    is_time = pa.types.is_timestamp(cells.columns[name].type)
    return not is_time and bool(texts) and all(t.removesuffix(".0").isdecimal() for t in texts)


def _is_named(ids: Ids) -> bool:
    return is_id_name(ids.columns[0])


def _may_be_id(ids: Ids, texts: set[str], deepest: int) -> bool:
    """Numbers that cycle within each day may just as well count its half hours."""
    if ids.columns[0] in texts or _is_named(ids):
        return True
    return len(ids.names) <= deepest and (ids.is_in_blocks or len(ids.names) < 12)


def _untangles(ids: Ids, times: np.ndarray, gaps: np.ndarray, texts: set[str]) -> bool:
    """Whether series that seldom share a time are told apart by `ids`."""
    own = gaps_within(times, ids.codes)
    if not usual_gap(own) or uneven(own).mean() > 0.4:
        return False
    if usual_gap(own) > 1.5 * usual_gap(gaps):  # they take turns
        return _is_named(ids) or uneven(gaps).mean() > 0.4
    if uneven(own).sum() >= uneven(gaps).sum():  # one series, with a label that changes
        return False
    if (own == 0).sum() < (gaps == 0).sum():  # they overlap a little
        return _is_named(ids) or ids.is_in_blocks
    return _is_named(ids) and ids.is_in_blocks and ids.columns[0] in texts


def _tidy(ids: Ids, cells: Cells, times: np.ndarray | None, context: Context) -> Ids:
    """Joins labels that differ in case or punctuation alone, unless they share times."""
    if "" in ids.names:
        row = (ids.codes == ids.names.index("")).argmax()
        raise UserError(
            f"{cells.place(row)} names no series in column {ids.columns[0]!r}; fill it in, or "
            "choose another --id_col"
        )
    keys = [" ".join(normalize("NFKC", name).casefold().split()).rstrip(".") for name in ids.names]
    groups, folded = pd.factorize(pd.Index(keys))
    if len(folded) == len(keys):
        return ids
    codes = groups[ids.codes]
    if times is not None:
        before, after = ((gaps_within(times, c) == 0).sum() for c in (ids.codes, codes))
        if after > before:
            return ids
    by_count = np.argsort(np.bincount(ids.codes), kind="stable")
    commonest = {groups[i]: ids.names[i] for i in by_count}
    other = next(i for i, name in enumerate(ids.names) if name != commonest[groups[i]])
    context.notes.append(
        f"Took {ids.names[other]!r} and {commonest[groups[other]]!r} for one series."
    )
    return Ids(ids.columns, codes, [commonest[group] for group in range(len(folded))])


def _sorted(ids: Ids) -> Ids:
    """By name, so that the order of the rows does not matter."""
    keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in ids.names]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return Ids(ids.columns, np.argsort(order)[ids.codes], [ids.names[i] for i in order])
