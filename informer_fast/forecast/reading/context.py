"""What the stages of one reading share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from informer_fast.forecast.data.table import find_name, fold
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.options import ReadOptions


@dataclass(frozen=True)
class Context:
    """A flag outranks the file's own evidence, and that outranks a hint from an earlier file."""

    options: ReadOptions
    hints: Mapping[str, Any]
    targets: Sequence[str]
    required: Sequence[str]  # every column that was asked for by name
    notes: list[str] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)
    conventions: dict[str, Any] = field(default_factory=dict)

    def choice(self, option: str) -> Any:
        """An option that no file can show: it is the flag's or the earlier file's, and is kept."""
        value = getattr(self.options, option) or self.hints.get(option)
        if value:
            self.conventions[option] = list(value) if isinstance(value, tuple) else value
        return value

    def is_required(self, name: str) -> bool:
        return fold(name) in map(fold, self.required)


def hinted_columns(hinted: list[str], names: list[str]) -> list[str] | None:
    """An earlier file's columns under their names here, if all are here."""
    try:
        return [find_name(name, names) for name in hinted]
    except UserError:
        return None


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
