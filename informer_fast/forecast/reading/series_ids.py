"""Finds the column that tells stacked series apart, and each row's series."""

from dataclasses import dataclass
from itertools import combinations
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, distinct, sample
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.spacing import gaps_within, uneven, usual_gap
from informer_fast.forecast.reading.vocabulary import Kind, is_id_name, usual_kind
from informer_fast.forecast.table import find_name

_JOIN = "+"  # between the columns of an id, and between their cells
_MOST_CANDIDATES = 8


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
    elif hinted and set(_split(hinted, free)) <= set(free):
        columns = _split(hinted, free)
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
    samples = {name: sample(cells[name], 30) for name in names}
    texts = {name for name in names if usual_kind(samples[name]) is Kind.WORD}
    if times is None:
        named = [_labels(cells, name) for name in names if is_id_name(name)]
        stacked = [ids for ids in named if ids.is_in_blocks and 1 < len(ids.names) < len(cells) / 3]
        return stacked[0].columns if stacked else []

    gaps = gaps_within(times, _single(cells).codes)
    repeats = np.count_nonzero(gaps == 0)
    is_panel = repeats > 0.2 * len(cells)
    candidates = [
        _labels(cells, name)
        for name in names
        if name in texts
        or ((is_panel or is_id_name(name)) and _is_whole(cells, name, samples[name]))
    ]
    candidates = [ids for ids in candidates if 1 < len(ids.names) <= len(cells) / 1.5]
    candidates.sort(
        key=lambda ids: (not _is_named(ids), ids.columns[0] not in texts, len(ids.names))
    )
    candidates = candidates[:_MOST_CANDIDATES]
    if not is_panel:
        fitting = (
            ids for ids in candidates if _untangles(ids, times, gaps, ids.columns[0] in texts)
        )
        return next((ids.columns for ids in fitting), [])

    # Many times repeat, so the id is what leaves each of them once in a series.
    deepest = np.unique(times, return_counts=True)[1].max()
    for size in (1, 2, 3):
        for parts in combinations(candidates, size):
            if not all(_may_be_id(part, part.columns[0] in texts, deepest) for part in parts):
                continue
            ids = _combine(sorted(parts, key=lambda part: names.index(part.columns[0])))
            if len(ids.names) <= len(cells) / 1.5 and (
                all(map(_is_named, parts)) or len(ids.names) <= 2 * deepest
            ):
                left = gaps_within(times, ids.codes) == 0
                if left.sum() <= 0.05 * repeats + _copies(cells, times, left):
                    return ids.columns
    return []


def _copies(cells: Cells, times: np.ndarray, left: np.ndarray) -> int:
    """Rows that repeat another whole, as overlapping exports do. No id can tell them apart."""
    if not left.any() or left.mean() > 0.6:
        return 0
    table = pa.table([cells[name] for name in cells.names], cells.names)
    return len(times) - table.group_by(cells.names).aggregate([]).num_rows


def _is_whole(cells: Cells, name: str, texts: list[str]) -> bool:
    is_time = pa.types.is_timestamp(cells.columns[name].type)
    return not is_time and bool(texts) and all(t.removesuffix(".0").isdecimal() for t in texts)


def _is_named(ids: Ids) -> bool:
    return is_id_name(ids.columns[0])


def _may_be_id(ids: Ids, is_text: bool, deepest: int) -> bool:
    """Numbers that cycle within each day may just as well count its half hours."""
    if is_text or _is_named(ids):
        return True
    return len(ids.names) <= deepest and (ids.is_in_blocks or len(ids.names) < 12)


def _untangles(ids: Ids, times: np.ndarray, gaps: np.ndarray, is_text: bool) -> bool:
    """Whether series that seldom share a time are told apart by `ids`."""
    own = gaps_within(times, ids.codes)
    if not usual_gap(own) or uneven(own).mean() > 0.4:
        return False
    if usual_gap(own) > 1.5 * usual_gap(gaps):  # they take turns
        return _is_named(ids) or uneven(gaps).mean() > 0.4
    # They follow each other, with an overlap or a pause, and not as one series that is renamed.
    is_apart = uneven(own).sum() < uneven(gaps).sum()
    return (
        ids.is_in_blocks
        and is_apart
        and ((_is_named(ids) and is_text) or (gaps == 0).sum() > (own == 0).sum())
    )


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
    keys = [[part.zfill(20) if part.isdecimal() else part for part in name.split(_JOIN)]
            for name in ids.names]  # fmt: skip
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return Ids(ids.columns, np.argsort(order)[ids.codes], [ids.names[i] for i in order])
