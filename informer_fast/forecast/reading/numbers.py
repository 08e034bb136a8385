"""Reads columns of numbers, as programs write them and as people format them."""

import re
from collections import Counter
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from informer_fast.forecast.data.table import fold
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, Column, is_text, matches, sample
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.vocabulary import MISSING

_TRUTH = {"true": 1.0, "false": 0.0, "wahr": 1.0, "falsch": 0.0, "yes": 1.0, "no": 0.0}
_MULTIPLES = {"k": "e3", "K": "e3", "M": "e6", "B": "e9"}
_FORMATTED = re.compile(
    r"(?P<open>[-+(]?) ?(?P<currency>[A-Z]{0,2}[$€£¥₹]|[A-Z]{3} )? ?(?P<sign>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d+)?)(?P<multiple>[kKMB]\b)?"
    r"(?P<close>[-)]?) ?(?P<unit>(?:[^\W\d_]|[%°$€£¥₹])[^\s)]{0,7})?\)?"
)
_TWO_READINGS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
# By decimal mark. India groups digits by two.
_NUMBER = {
    mark: rf"^[-+]?((\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})([{mark}]\d*)?"
    rf"|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, group in {".": "[,' ]", ",": "[.' ]"}.items()
}


class Numbers(NamedTuple):
    values: np.ndarray  # float64, NaN where missing or unreadable
    unreadable: np.ndarray = np.empty(0, int)  # the rows that are neither a number nor missing
    unit: str = ""


def is_missing(text: Column, context: Context) -> np.ndarray:
    extra = {marker.strip().lower() for marker in context.choice("na_values") or ()}
    markers = {""} if extra == {"none"} else MISSING | extra
    return pc.is_in(pc.utf8_lower(text), pa.array(markers)).to_numpy()


def read_numbers(cells: Cells, name: str, context: Context) -> Numbers:
    if not is_text(column := cells[name]):
        return Numbers(pc.cast(column, pa.float64(), safe=False).to_numpy())
    if (values := cast_or_none(column, pa.float64())) is None:
        column = pc.if_else(is_missing(column, context), None, column)
        values = cast_or_none(column, pa.float64())
    filled, column = column.is_valid().to_numpy(), column.fill_null("")
    if values is not None and _decimal(cells, name, column, context) == ".":
        return Numbers(values)

    texts, unit = [text.lower() for text in sample(column, 200)], ""
    if set(texts) <= _TRUTH.keys():
        which = pc.index_in(pc.utf8_lower(column), pa.array(_TRUTH)).fill_null(-1).to_numpy()
        values = np.array([*_TRUTH.values(), np.nan])[which]
    elif 2 * sum(bool(re.search(r"\d|^-?inf", text)) for text in texts) < len(texts):
        values = np.full(len(column), np.nan)
    else:
        infinite = odd = filled & ~matches(column, r"^[-+]?[\d.,]+(e[-+]?\d+)?$")
        if odd.any():
            infinite = matches(column, r"^[-+]?(inf|infinity|∞)$")
            column, unit = _unformat(name, column, odd, int((filled & ~infinite).sum()), context)
        decimal = _decimal(cells, name, column, context)
        column = pc.if_else(matches(column, _NUMBER[decimal]), column, None)
        for group in ".,' ".replace(decimal, "")[: 3 if odd.any() else 1]:
            column = pc.replace_substring(column, group, "")
        values = pc.cast(pc.replace_substring(column, ",", "."), pa.float64()).to_numpy()
        values = np.where(infinite, np.inf, values)
    return Numbers(values, np.flatnonzero(filled & np.isnan(values)), unit)


def cast_or_none(text: Column, kind: pa.DataType) -> np.ndarray | None:
    try:
        pc.cast(text.slice(0, 50), kind)  # failing is slow, so fail early
        return pc.cast(text, kind).to_numpy()
    except pa.ArrowInvalid:
        return None


def _decimal(cells: Cells, name: str, column: Column, context: Context) -> str:
    decimal = context.options.decimal or _shown_decimal(column)
    if decimal is None:
        if not _has_mark(column) or not (doubtful := matches(column, _TWO_READINGS)).any():
            return "."
        decimal = _settle(cells, name, column, int(doubtful.argmax()), context)
    context.conventions["decimal"] = decimal
    if decimal == ",":
        context.notes.append("Numbers have a decimal comma.")
    return decimal


def _settle(cells: Cells, name: str, column: Column, row: int, context: Context) -> str:
    """The decimal mark of a column whose only marks are like that of 1.234."""
    mark = "." if "." in column[row].as_py() else ","
    if (mark, cells.separator) == (".", ","):
        return "."
    others = [cells[other] for other in cells.names if other != name]
    shown = {_shown_decimal(other) for other in others if is_text(other)} - {None}
    if known := shown.pop() if len(shown) == 1 else context.hints.get("decimal"):
        return known
    # A mark that small numbers lack is probably that of thousands.
    has_small = matches(column, r"^[-+]?[1-9]\d{0,2}$").any()
    if cells.separator != ";" and has_small == (mark == ","):
        return "."
    raise UserError(
        f"{cells.quote(name, row)} may have a decimal mark or a thousands mark, and no "
        "other cell tells; give the decimal mark as --decimal . or --decimal ,"
    )


def _has_mark(column: Column) -> bool:
    return any(pc.any(pc.match_substring(column, mark)).as_py() for mark in ".,")


def _shown_decimal(column: Column) -> str | None:
    """The mark under which more of the cells are numbers."""
    for part in (column.slice(0, 500), column):
        if _has_mark(part):
            points, commas = (int(matches(part, _NUMBER[mark]).sum()) for mark in ".,")
            if abs(points - commas) > (10 if part is not column else 0):
                return "." if points > commas else ","
    return None


def _unformat(
    name: str, column: Column, odd: np.ndarray, filled: int, context: Context
) -> tuple[Column, str]:
    """Takes the column's usual unit off the `odd` cells, and puts their signs in front."""
    encoded = column.filter(odd).combine_chunks().dictionary_encode()
    parts = [_split_format(text) for text in encoded.dictionary.to_pylist()]
    suffixes = {(multiple, unit) for number, multiple, unit in parts if number != "?"}
    # A suffix that never varies is a unit, as K is for kelvin. A later file follows the first.
    is_unit = odd.sum() >= filled and len(suffixes) == 1 and suffixes.pop()[1] == ""
    if context.hints:
        is_unit = fold(name) in context.hints.get("unit_suffixes", ())
    if is_unit and any(multiple for _, multiple, _ in parts):
        context.conventions.setdefault("unit_suffixes", []).append(fold(name))
        parts = [(number, "", multiple + unit) for number, multiple, unit in parts]
    units: Counter[str] = Counter()
    for (*_, unit), count in zip(parts, np.bincount(encoded.indices).tolist(), strict=True):
        units[unit] += count
    usual, count = units.most_common(1)[0]
    usual = usual if 2 * count > filled else ""  # or else a slip such as "12o" would be a unit
    plain = [n + _MULTIPLES.get(m, "") if unit in ("", usual) else "?" for n, m, unit in parts]
    whole = pc.replace_with_mask(column.combine_chunks(), odd, pc.take(plain, encoded.indices))
    return pa.chunked_array([whole]), usual


def _split_format(text: str) -> tuple[str, str, str]:
    """The number, its multiple and its unit: of ($1,200K), they are -1,200, K and $."""
    text = re.sub("[\u2212\u2013]", "-", normalize("NFKC", text)).replace("\u2019", "'")
    match = _FORMATTED.fullmatch(text)
    if not match or ("(" in text) != (")" in text):
        return "?", "", ""
    sign = "-" if {match["open"], match["sign"], match["close"]} & {"-", "("} else ""
    unit = (match["currency"] or "").strip() + (match["unit"] or "")
    return sign + match["digits"], match["multiple"] or "", unit
