"""Reads columns of numbers, as programs write them and as people format them."""

import re
from collections import Counter
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, Column, is_text, matches, sample
from informer_fast.forecast.reading.context import Context, counted
from informer_fast.forecast.reading.vocabulary import MISSING

_TOLERATED = 0.01  # the share of a column's cells that may be unreadable, and are then missing
_TRUTH = {"true": 1.0, "false": 0.0, "wahr": 1.0, "falsch": 0.0, "yes": 1.0, "no": 0.0}
_INFINITE = r"^[-+]?(inf|infinity|∞)$"
_MULTIPLES = {"k": 3, "K": 3, "M": 6, "B": 9}
_FORMATTED = re.compile(
    r"(?P<open>[-+(]?) ?(?P<currency>[A-Z]{0,2}[$€£¥₹]|[A-Z]{3} )? ?(?P<sign>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d+)?)(?P<multiple>[kKMB]\b)?"
    r"(?P<close>[-)]?) ?(?P<unit>(?:[^\W\d_]|[%°$€£¥₹])[^\s)]{0,7})?\)?"
)


def _number_pattern(decimal: str) -> str:
    group = r"[,' ]" if decimal == "." else r"[.' ]"
    whole = rf"\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}"  # India groups by two
    return rf"^[-+]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


_NUMBER = {decimal: _number_pattern(decimal) for decimal in ".,"}
_TWO_READINGS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # float64, NaN where missing or unreadable
    unreadable: np.ndarray  # the rows that are neither a number nor a mark for a missing one
    unit: str = ""


class NumberReader:
    """Reads the columns of one source, which may settle each other's decimal mark."""

    def __init__(self, cells: Cells, context: Context) -> None:
        self._cells, self._context = cells, context
        self._extra = [marker.strip() for marker in context.choice("na_values") or ()]
        markers = {""} if self._extra == ["none"] else MISSING | {m.lower() for m in self._extra}
        self._markers = pa.array(sorted(markers))
        self.decimals: Counter[str] = Counter()  # of the columns read so far

    def read(self, name: str) -> Numbers:
        column = self._cells[name]
        if is_text(column):
            numbers = self._read_text(name, column)
        else:
            values = pc.cast(column, pa.float64(), safe=False).to_numpy()
            numbers = Numbers(values, np.empty(0, int))
        codes = [float(m) for m in self._extra if re.fullmatch(r"-?\d+(\.\d+)?", m)]
        if not codes:
            return numbers
        values = np.where(np.isin(numbers.values, codes), np.nan, numbers.values)
        return Numbers(values, numbers.unreadable, numbers.unit)

    def is_missing(self, column: Column) -> np.ndarray:
        return pc.is_in(pc.utf8_lower(column), self._markers).to_numpy()

    def _read_text(self, name: str, column: Column) -> Numbers:
        if (values := _cast(column)) is None:
            column = pc.if_else(self.is_missing(column), None, column)
            values = _cast(column)
        if values is not None and self._decimal(name, column) == ".":
            return Numbers(values, np.empty(0, int))

        filled, unit = column.is_valid().to_numpy(), ""
        column = column.fill_null("")
        texts = [text.lower() for text in sample(column)]
        if set(texts) <= _TRUTH.keys():
            which = pc.index_in(pc.utf8_lower(column), pa.array(_TRUTH)).fill_null(-1).to_numpy()
            values = np.array([*_TRUTH.values(), np.nan])[which]
        elif 2 * sum(bool(re.search(r"\d|^-?inf", text)) for text in texts) < len(texts):
            values = np.full(len(column), np.nan)
        else:
            values, unit = self._read_formatted(name, column, filled)
        return Numbers(values, np.flatnonzero(filled & np.isnan(values)), unit)

    def _read_formatted(
        self, name: str, column: Column, filled: np.ndarray
    ) -> tuple[np.ndarray, str]:
        odd = filled & ~matches(column, r"^[-+]?[\d.,]+(e[-+]?\d+)?$")
        infinite = odd & matches(column, _INFINITE) if odd.any() else odd
        column, unit = _unformat(column, odd & ~infinite, int(filled.sum()))
        decimal = self._decimal(name, column)
        column = pc.if_else(matches(column, _NUMBER[decimal]), column, None)
        for group in ".,' ".replace(decimal, "")[: 3 if odd.any() else 1]:
            column = pc.replace_substring(column, group, "")
        values = pc.cast(pc.replace_substring(column, ",", "."), pa.float64()).to_numpy()
        return np.where(infinite, np.inf, values), unit

    def _decimal(self, name: str, column: Column) -> str:
        column = column.fill_null("")
        decimal = self._context.options.decimal or _shown_decimal(column)
        if decimal is None:
            if not _has_mark(column) or not (doubtful := matches(column, _TWO_READINGS)).any():
                return "."
            decimal = self._settle(name, column, int(doubtful.argmax()))
        self.decimals[decimal] += 1
        return decimal

    def _settle(self, name: str, column: Column, row: int) -> str:
        """The decimal mark of a column whose only marks are like that of 1.234."""
        mark = "." if "." in column[row].as_py() else ","
        separator = self._cells.separator
        if (mark, separator) == (".", ","):
            return "."
        others = [self._cells[other] for other in self._cells.names if other != name]
        shown = {_shown_decimal(other) for other in others if is_text(other)} - {None}
        if known := shown.pop() if len(shown) == 1 else self._context.hints.get("decimal"):
            return known
        # A mark that small numbers lack is probably that of thousands.
        has_small = matches(column, r"^[-+]?[1-9]\d{0,2}$").any()
        if separator != ";" and has_small == (mark == ","):
            return "."
        raise UserError(
            f"{self._cells.quote(name, row)} may have a decimal mark or a thousands mark, and no "
            "other cell tells; give the decimal mark as --decimal . or --decimal ,"
        )


def is_numeric(numbers: Numbers) -> bool:
    return bool(len(numbers.unreadable) <= np.count_nonzero(~np.isnan(numbers.values)))


def accept(name: str, numbers: Numbers, cells: Cells, context: Context) -> np.ndarray:
    """The values of a numeric column, finite or NaN, with a note of every cell given up."""
    values, unreadable = numbers.values, numbers.unreadable
    if len(unreadable):
        first, count = cells.quote(name, unreadable[0]), len(unreadable)
        if count > _TOLERATED * np.count_nonzero(~np.isnan(values)):
            raise UserError(
                f"{first} is not a number ({counted(count, 'such cell')}); correct it, list it in "
                "--na_values if it means missing, or choose columns with --cols"
            )
        context.notes.append(
            f"Took {counted(count, 'cell')} for missing, as no number; the first is on {first}."
        )
    if (infinite := np.isinf(values)).any():
        count, first = int(infinite.sum()), cells.quote(name, infinite.argmax())
        context.notes.append(
            f"Took {counted(count, 'infinite value')} for missing; the first is on {first}."
        )
        values = np.where(infinite, np.nan, values)
    if numbers.unit:
        context.notes.append(f"Dropped the unit {numbers.unit!r} from the cells of {name!r}.")
    return values


def _cast(column: Column) -> np.ndarray | None:
    try:
        pc.cast(column.slice(0, 50), pa.float64())  # failing is slow, so fail early
        return pc.cast(column, pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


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


def _unformat(column: Column, odd: np.ndarray, filled: int) -> tuple[Column, str]:
    """Takes the column's usual unit off the `odd` cells, and puts their signs in front."""
    if not odd.any():
        return column, ""
    encoded = column.filter(odd).combine_chunks().dictionary_encode()
    parts = [_split_format(text) for text in encoded.dictionary.to_pylist()]
    units: Counter[str] = Counter()
    for (_, unit), count in zip(parts, np.bincount(encoded.indices), strict=True):
        units[unit] += count
    usual, count = units.most_common(1)[0]
    usual = usual if 2 * count > filled else ""  # or else a slip such as "12o" would be a unit
    plain = pa.array([number if unit in ("", usual) else "?" for number, unit in parts])
    whole = pc.replace_with_mask(column.combine_chunks(), odd, plain.take(encoded.indices))
    return pa.chunked_array([whole]), usual


def _split_format(text: str) -> tuple[str, str]:
    """The number and the unit: of ($1,200), they are -1,200 and $."""
    text = re.sub("[\u2212\u2013]", "-", normalize("NFKC", text)).replace("\u2019", "'")
    match = _FORMATTED.fullmatch(text)
    if not match or ("(" in text) != (")" in text):
        return "?", ""
    is_negative = {match["open"], match["sign"], match["close"]} & {"-", "("}
    exponent = f"e{_MULTIPLES[match['multiple']]}" if match["multiple"] else ""
    unit = (match["currency"] or "").strip() + (match["unit"] or "")
    return ("-" if is_negative else "") + match["digits"] + exponent, unit
