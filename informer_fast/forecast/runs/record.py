"""`run.json`: what a run was asked and found, in today's format or migrated from an earlier one."""

import json
import platform
from dataclasses import asdict, dataclass, fields
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
import pandas as pd

from informer_fast.forecast.data.scaling import Scaler
from informer_fast.forecast.data.schema import Schema
from informer_fast.forecast.data.splits import Split
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading import ReadOptions
from informer_fast.forecast.settings import Settings, checked

FORMAT_VERSION = 3


@dataclass(frozen=True, eq=False)
class Record:
    settings: Settings
    reading: ReadOptions
    schema: Schema
    splits: list[Split]
    scaler: Scaler
    compute: str
    request: dict[str, Any]  # "options" as they were given, and a "digest" of what they ran on

    def to_json(self) -> dict[str, Any]:
        def per_series(rows: np.ndarray) -> Any:
            return (rows if self.schema.id_column else rows[0]).tolist()

        packages = ("informer_fast", "torch", "numpy", "pandas")
        ends = np.array(self.splits).T
        return {
            "format_version": FORMAT_VERSION,
            "versions": {name: _version(name) for name in packages}
            | {"python": platform.python_version()},
            "compute": self.compute,
            "settings": asdict(self.settings) | asdict(self.reading),
            "schema": asdict(self.schema),
            "split": {part: per_series(end) for part, end in zip(Split._fields, ends, strict=True)},
            "scaler": {name: per_series(values) for name, values in vars(self.scaler).items()},
            "request": self.request,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any], metrics: dict[str, Any]) -> "Record":
        if content["format_version"] == 1:
            content = _from_format_1(content, metrics)
        if content["format_version"] == 2:
            content = _from_format_2(content)
        if content["format_version"] != FORMAT_VERSION:
            raise UserError(
                f"it has format {content['format_version']}, and this informer_fast reads "
                f"formats up to {FORMAT_VERSION}; upgrade it"
            )
        settings, reading = sort_options(content["settings"])
        ends = np.column_stack([content["split"][part] for part in Split._fields])
        return cls(
            Settings(**settings),
            ReadOptions(**reading),
            Schema(**content["schema"]),
            [Split(*row) for row in ends.tolist()],
            Scaler(**{name: np.atleast_2d(rows) for name, rows in content["scaler"].items()}),
            content["compute"],
            content["request"],
        )


def sort_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The checked values for `Settings`, and those for `ReadOptions`."""
    for_reading = {option.name for option in fields(ReadOptions)}
    return (
        checked(Settings, {k: v for k, v in options.items() if k not in for_reading}),
        checked(ReadOptions, {k: v for k, v in options.items() if k in for_reading}),
    )


def json_bytes(content: Any) -> bytes:
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:  # run from a checkout
        return None


def _from_format_1(content: dict[str, Any], metrics: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held a published network and one series with no gaps."""
    schema, settings = content["schema"], content["settings"]
    learned = pd.date_range(
        schema["start"], periods=content["split"]["validation"], freq=schema["step"]
    )
    conventions = {"time_columns": [schema["time_column"]], "step": schema["step"]}
    additions = {
        "id_column": None,
        "file_order": schema["targets"],
        "cycles": [],
        "series": [None],
        "learned_from": [[schema["start"], learned[-1].isoformat()]],
        "conventions": conventions | {"date_format": settings["date_format"]},
    }
    return content | {
        "format_version": 2,
        "settings": settings | {"season": metrics["season"]},
        "schema": schema | additions,
        "request": {"options": {}, "digest": None},
    }


def _from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    schema = content["schema"]
    zone = content["settings"].get("timezone") or schema["conventions"].get("daylight_saving")
    additions = {"zone": zone, "rows_by_weekday": None, "is_legacy": True}
    return content | {"format_version": 3, "schema": schema | additions}
