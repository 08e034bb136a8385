"""The overrides of what the reader would find. Each field is the flag of the same name."""

from dataclasses import dataclass, field
from typing import Any


def _option(description: str, **rules: Any) -> Any:
    return field(default=None, metadata={"description": description, **rules})


@dataclass(frozen=True)
class ReadOptions:
    """None means that the file decides."""

    time_col: tuple[str, ...] | None = _option("the time column or columns, or none")
    id_col: str | None = _option("the column that names each row's series, or none")
    cols: tuple[str, ...] | None = _option("the columns to use (default: all numeric ones)")
    freq: str | None = _option("the file's step, as s, t, h, d, b, w, m or 15min; checked")
    date_format: str | None = _option("a strptime format for the times")
    timezone: str | None = _option("the times' zone, such as Europe/Paris")
    sep: str | None = _option("the character between cells, or tab or space")
    decimal: str | None = _option("the decimal mark", choices=(".", ","))
    encoding: str | None = _option("the text's encoding, such as cp1252")
    sheet: str | None = _option("the workbook's sheet, by name")
    skip_rows: int | None = _option("the number of lines above the header", low=0)
    na_values: tuple[str, ...] | None = _option("more cells that mean missing, or none")
    keep_values: tuple[float, ...] | None = _option("numbers that only look like missing codes")
    repeats: str | None = _option(
        "what to keep of rows that share a time and differ",
        choices=("mean", "sum", "first", "last"),
    )
    gaps: str | None = _option(
        "what steps without a row mean (default: closed if they recur, or else missing)",
        choices=("missing", "zero"),
    )
