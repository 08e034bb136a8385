"""From data and the options given to all that a run needs: columns, splits, settings and scaler."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import torch

from informer_fast.forecast.data.datasets import DATASETS, PUBLISHED
from informer_fast.forecast.data.scaling import Scaler
from informer_fast.forecast.data.schema import Schema, choose_columns
from informer_fast.forecast.data.splits import (
    PARTS,
    Split,
    explain_no_windows,
    rows_since_value,
    split_rows,
    window_counts,
)
from informer_fast.forecast.data.table import Table, listed
from informer_fast.forecast.defaults import choose_features, choose_settings, fine_tuning_settings
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading import ReadOptions
from informer_fast.forecast.runs.record import Record, sort_options
from informer_fast.forecast.runs.run import Data, Run, Say, read
from informer_fast.forecast.settings import NetworkSettings, Settings
from informer_fast.forecast.training.devices import check_memory, describe_compute


@dataclass(frozen=True, eq=False)
class Plan:
    table: Table  # with the schema's columns
    record: Record
    parent: Run | None  # the run to fine-tune


def make_plan(
    data: Data, options: dict[str, Any], parent: Run | None, device: torch.device, say: Say
) -> Plan:
    given, reading = sort_options(options)
    _refuse_misplaced(given, reading, parent)
    table = parent.read(data, reading) if parent else read(data, _with_target(reading, given))
    say(table.summary())
    splits = [split_rows(len(s.times), given.get("data", "custom")) for s in table.series]
    notes: list[str] = []
    schema = (
        _inherit(table, splits, parent, notes) if parent else _find(table, splits, given, notes)
    )
    table = schema.conform(table)

    ages = [rows_since_value(s.values[:, -len(schema.targets) :]) for s in table.series]
    if parent:
        settings = fine_tuning_settings(given, parent.settings, splits, ages)
    else:
        settings = choose_settings(given, schema, splits, ages)
    _check_column_counts(schema, settings, notes)
    n_windows = _count_windows(table, splits, ages, settings, notes)
    check_memory(settings, schema, n_windows[0], device)

    scaler = Scaler.fit(
        [s.values[: cut.train] for s, cut in zip(table.series, splits, strict=True)]
    )
    if parent:
        scaler = _inherit_scaler(table, scaler, parent, notes)
    for note in notes:
        say(f"Note: {note}")
    targets = "all columns" if settings.features == "M" else listed(schema.targets)
    say(f"Forecasting {targets}, {settings.pred_len} steps from {settings.seq_len} rows of history")
    say("Windows: " + ", ".join(f"{n} {part}" for n, part in zip(n_windows, PARTS, strict=True)))

    request = {"options": json.loads(json.dumps(given | reading)), "digest": _digest(table, parent)}
    compute = describe_compute(settings, device)
    record = Record(settings, ReadOptions(**reading), schema, splits, scaler, compute, request)
    return Plan(replace(table, notes=table.notes + notes), record, parent)


def _refuse_misplaced(given: dict[str, Any], reading: dict[str, Any], parent: Run | None) -> None:
    if parent is None:
        if given.get("freeze"):
            raise UserError("--freeze is for finetune: a new network has learned nothing to keep")
        return
    kept = asdict(parent.settings)
    changed = [
        f.name for f in fields(NetworkSettings) if given.get(f.name, kept[f.name]) != kept[f.name]
    ]
    if fixed := changed + ["cols"] * ("cols" in reading):
        raise UserError(f"--{fixed[0]} was fixed when the run was trained; train anew to change it")


def _with_target(reading: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """As published, --cols need not name the target, and --features S reads no other column."""
    features, dataset = choose_features(given), DATASETS[given.get("data", "custom")]
    target = given.get("target", dataset.target if features != "M" and "cols" in reading else None)
    if target is None or ("cols" not in reading and features != "S"):
        return reading
    cols = () if features == "S" else reading["cols"]
    is_named = target.strip().casefold() in (name.strip().casefold() for name in cols)
    return reading | {"cols": cols if is_named else (*cols, target)}


def _find(table: Table, splits: list[Split], given: dict[str, Any], notes: list[str]) -> Schema:
    columns, targets, empty = choose_columns(table, splits, given, choose_features(given))
    if empty:
        notes.append(f"Left out {listed(empty)}, with no value in the training rows.")
    return Schema.of(table, columns, targets, splits)


def _inherit(table: Table, splits: list[Split], parent: Run, notes: list[str]) -> Schema:
    old = parent.record.schema
    new = Schema.of(table, old.columns, old.targets, splits)
    periods, overlaps = [], False
    each = zip(table.series, splits, old.known_series(table), new.learned_from, strict=True)
    for series, split, number, (first, last) in each:
        if number is not None:
            seen = old.learned_rows(number, series.times)
            overlaps |= bool(seen) and seen.stop > split.validation
            earlier: Any = old.learned_from[number]
            first, last = min(first, earlier[0]), max(last, earlier[1])
        periods.append([first, last])
    if overlaps:
        notes.append(
            f"{parent.folder} learned from the period of these test rows. If this is the same "
            "data, the scores are better than new data would give."
        )
    return replace(new, cycles=old.cycles, file_order=old.file_order, learned_from=periods)


def _inherit_scaler(table: Table, own: Scaler, parent: Run, notes: list[str]) -> Scaler:
    """The weights know the old scale, so it stays unless it makes no sense for the new rows."""
    old = parent.scaler_for(table, own)
    keep = old.resembles(own)
    if changed := [name for i, name in enumerate(table.columns) if not keep[:, i].all()]:
        notes.append(f"Scaled {listed(changed)} anew, being far from what the run was trained on.")
    return old.where(keep, own)


def _check_column_counts(schema: Schema, settings: Settings, notes: list[str]) -> None:
    inputs, outputs = len(schema.columns), len(schema.targets)
    for name, actual in (("enc_in", inputs), ("dec_in", inputs), ("c_out", outputs)):
        if (claimed := getattr(settings, name)) not in (None, actual):
            cause = f"--{name} is {claimed}, but the columns and --features give {actual}"
            if settings.data not in PUBLISHED:
                raise UserError(f"{cause}; leave it out")
            notes.append(f"{cause}, which is used, as published for --data {settings.data}")


def _count_windows(
    table: Table, splits: list[Split], ages: list[np.ndarray], settings: Settings, notes: list[str]
) -> list[int]:
    counts = window_counts(splits, ages, settings)
    rows_by_part = zip(*(split.parts() for split in splits), strict=True)
    for part, total, rows in zip(PARTS, counts.sum(0), rows_by_part, strict=True):
        if total:
            continue
        if any(rows) and all(a[r.start : r.stop].all() for a, r in zip(ages, rows, strict=True)):
            raise UserError(
                f"the {part} rows have no value to forecast: they lie in a gap, or after the "
                "target's last value. Cut the file to the rows before or after that stretch"
            )
        raise UserError(explain_no_windows(part, splits, settings))
    if unscored := [s.name for s, n in zip(table.series, counts[:, 2], strict=True) if not n]:
        notes.append(f"These series are too short to hold a test window: {listed(unscored)}.")
    return counts.sum(0).tolist()


def _digest(table: Table, parent: Run | None) -> str:
    digest = hashlib.sha256(json.dumps([table.columns, table.step]).encode())
    for series in table.series:
        digest.update(json.dumps([series.name, str(series.times[0])]).encode())
        digest.update(np.ascontiguousarray(series.values).data)
    if parent:
        digest.update((parent.folder / "model.safetensors").read_bytes())
    return digest.hexdigest()
