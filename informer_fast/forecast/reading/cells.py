"""A source's named columns before anything is understood of them, and tools for their text."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from informer_fast.forecast.reading.vocabulary import Kind, usual_kind

type Column = pa.ChunkedArray
Quote = Callable[[int], str]  # starts a message about a row's cell


@dataclass(frozen=True)
class Cells:
    columns: dict[str, Column]  # trimmed text with "" for a blank, numbers, or timestamps
    lines: np.ndarray  # where each row is in the source, for messages
    line_word: str = "row"
    separator: str | None = None  # of a text file
    unnamed: frozenset[str] = frozenset()  # columns whose header cell is blank
    picked: np.ndarray | None = None  # the rows in use; picking lazily saves a copy of the file

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> Column:
        column = self.columns[name]
        return column if self.picked is None else column.take(self.picked)

    def text(self, name: str) -> Column:
        return as_text(self[name])

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @cached_property
    def samples(self) -> dict[str, list[str]]:
        return {name: sample(self[name], 20) for name in self.columns}

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        return {name: usual_kind(texts) for name, texts in self.samples.items()}

    def pick(self, rows: np.ndarray) -> "Cells":
        """Only these rows, given as positions or as a mask."""
        picked = np.arange(len(self)) if self.picked is None else self.picked
        return replace(self, lines=self.lines[rows], picked=picked[rows])

    def place(self, row: int | np.integer) -> str:
        return f"{self.line_word} {self.lines[row]}"

    def quote(self, name: str, row: int | np.integer) -> str:
        """The start of a message about one cell."""
        cell = as_text(self[name].slice(int(row), 1))[0].as_py()
        return f"{self.place(row)}: {cell[:60]!r} in column {name!r}"


def is_text(column: Column) -> bool:
    return pa.types.is_string(column.type)


def as_text(column: Column) -> Column:
    return column if is_text(column) else pc.cast(column, pa.string()).fill_null("")


def trimmed(column: Column) -> Column:
    # A quote survives parsing where a space comes before it.
    return pc.utf8_trim(column, ' \t\r\n"\0\u00a0\u3000\ufeff')


def is_filled(column: Column) -> np.ndarray:
    return (pc.not_equal(column, "") if is_text(column) else column.is_valid()).to_numpy()


def matches(column: Column, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(column, pattern, ignore_case=True).to_numpy()


def distinct(column: Column) -> tuple[np.ndarray, list[str]]:
    """Each row's index into the column's different texts, and those texts."""
    values = pc.unique(column)
    codes = pc.index_in(column, value_set=values).to_numpy()
    return codes, as_text(pa.chunked_array([values])).to_pylist()


def sample(column: Column, size: int) -> list[str]:
    """Filled cells from all along the column."""
    rows = np.flatnonzero(is_filled(column))
    picked = np.zeros(len(column), bool)
    picked[rows[np.linspace(0, len(rows) - 1, min(size, len(rows)), dtype=int)]] = True
    return as_text(column.filter(picked)).to_pylist()
