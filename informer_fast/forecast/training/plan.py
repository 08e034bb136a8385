"""From data and the options given to all that a run needs: columns, splits, settings and scaler."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import torch

from informer_fast.forecast.data.datasets import DATASETS, PUBLISHED
from informer_fast.forecast.data.marks import FEATURES_BY_FREQ
from informer_fast.forecast.data.scaling import Scaler
from informer_fast.forecast.data.schema import (
    Schema,
    choose_targets,
    filled_in_future,
    indicator_names,
    with_indicators,
)
from informer_fast.forecast.data.splits import (
    FEWEST_WINDOWS,
    PARTS,
    Split,
    explain_no_windows,
    rows_since_value,
    split_table,
    window_counts,
    without_future,
)
from informer_fast.forecast.data.table import Table, fold, listed
from informer_fast.forecast.defaults import (
    choose_features,
    choose_settings,
    fine_tuning_settings,
    idle_options,
)
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.models.network import Network
from informer_fast.forecast.reading import ReadOptions
from informer_fast.forecast.runs.record import Record, sort_options
from informer_fast.forecast.runs.run import Data, Log, Run, own_scaler, read
from informer_fast.forecast.settings import HYBRID, NetworkSettings, Settings
from informer_fast.forecast.training.devices import check_memory, describe_compute

_INHERITED = ("freq", "cycles", "file_order", "known", "categories", "is_legacy")


@dataclass(frozen=True, eq=False)
class Plan:
    table: Table  # with the schema's columns, and any rows after the last target
    record: Record
    parent: Network | None  # the one to fine-tune


def make_plan(
    data: Data, options: dict[str, Any], parent: Run | None, device: torch.device, log: Log
) -> Plan:
    given, reading = sort_options(options)
    _refuse_misplaced(given, reading, parent)
    request = {"options": json.loads(json.dumps(given | reading))}
    freq = None if parent else _take_published_freq(given, reading)
    notes: list[str] = []
    network = None
    if parent:
        whole, targets = parent.read(data, reading), parent.record.schema.targets
    else:
        named = {"targets": given.get("target", ()), "required": given.get("known", ())}
        whole = read(data, _with_named(reading, given), **named)
        targets = choose_targets(whole, given, choose_features(given))
    log(whole.summary())
    table = without_future(whole, targets)
    splits = split_table(table, given)
    if parent:
        schema, network = _inherit(table, splits, parent, notes)
    else:
        given = _with_future(whole, targets, given, notes)
        schema = _find(table, splits, targets, given, notes)
        whole = schema.conform(whole)
    schema, table = replace(schema, freq=freq or schema.freq), without_future(whole, schema.targets)

    ages = [rows_since_value(s.values[:, -len(schema.targets) :]) for s in table.series]
    if parent:
        settings = fine_tuning_settings(given, parent.settings, schema, splits, ages)
    else:
        settings = choose_settings(given, schema, splits, ages)
    if schema.repairs(settings) and settings.data not in PUBLISHED:
        schema = schema.refitted_on(table)
    _check_column_counts(schema, settings, notes)
    n_windows = _count_windows(table, splits, ages, settings, schema.repairs(settings), notes)
    whole_windows = window_counts(splits, ages, settings)[:, 0].sum()
    if schema.repairs(settings) and not parent and whole_windows < FEWEST_WINDOWS:
        notes.append("There are too few windows to train a network, so baselines forecast.")
    check_memory(settings, schema, n_windows[0], device)

    # A series that starts late is scaled by its first history, which no window forecasts.
    lengths = [max(cut.train, settings.seq_len) for cut in splits]
    scaler = own_scaler(table, lengths, settings, schema)
    if parent:
        scaler = _inherit_scaler(table, scaler, parent, notes)
    for note in [*(() if parent else idle_options(given | reading)), *notes]:
        log(f"Note: {note}")
    what = "all columns" if settings.features == "M" else listed(schema.targets)
    log(f"Forecasting {what}, {settings.pred_len} steps from {settings.seq_len} rows of history")
    log("Windows: " + ", ".join(f"{n} {part}" for n, part in zip(n_windows, PARTS, strict=True)))

    request["digest"] = _digest(whole, parent)
    compute = describe_compute(settings, schema, device)
    record = Record(settings, ReadOptions(**reading), schema, splits, scaler, compute, request)
    return Plan(replace(whole, notes=whole.notes + notes), record, network)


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


def _take_published_freq(given: dict[str, Any], reading: dict[str, Any]) -> str | None:
    """As published, a letter chooses the marks whatever the step. The reader checks any other."""
    is_published = given.get("model", HYBRID) != HYBRID and given.get("data") in PUBLISHED
    if is_published and reading.get("freq", "h") in FEATURES_BY_FREQ:
        return reading.pop("freq", "h")
    return None


def _with_named(reading: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """As published, --cols need not name the target, and --features S reads no other column."""
    features, dataset = choose_features(given), DATASETS[given.get("data", "custom")]
    targets = given.get("target", [dataset.target] * (features != "M" and "cols" in reading))
    if "cols" not in reading and not (features == "S" and targets):
        return reading
    cols = () if features == "S" else reading["cols"]
    named = [*targets, *given.get("known", ())]
    return reading | {"cols": (*cols, *(n for n in named if fold(n) not in map(fold, cols)))}


def _with_future(
    table: Table, targets: list[str], given: dict[str, Any], notes: list[str]
) -> dict[str, Any]:
    """Rows after the last target say which columns are known, and how far ahead."""
    filled, rows = filled_in_future(table, targets, given.get("pred_len", Settings.pred_len))
    is_open = given.get("model", HYBRID) == HYBRID and choose_features(given) != "S"
    if filled and is_open and "known" not in given:
        given = given | {"known": tuple(filled)}
        notes.append(
            f"Taking {listed(filled)} as known in advance, being filled after the last target; "
            "--known names others, or none."
        )
    return {"pred_len": rows} | given if rows and given.get("known") else given


def _find(
    table: Table, splits: list[Split], targets: list[str], given: dict[str, Any], notes: list[str]
) -> Schema:
    known = list(dict.fromkeys(table.find_input(name) for name in given.get("known", ())))
    reads_all = choose_features(given) != "S"
    reads_text = reads_all and given.get("model", HYBRID) == HYBRID
    categories = {n: labels for n, labels in table.categories.items() if reads_text or n in known}
    table = with_indicators(table, categories)
    known_text = {name: categories[name] for name in known if name in categories}
    known = [name for name in known if name not in categories] + indicator_names(known_text)
    others = [name for name in table.columns if reads_all and name not in known + targets]

    training_rows = (s.values[: split.train] for s, split in zip(table.series, splits, strict=True))
    is_empty = np.all([np.isnan(values).all(0) for values in training_rows], axis=0)
    empty = [name for name in known + others + targets if is_empty[table.columns.index(name)]]
    needed = known + [table.find_column(name) for name in given.get("target", ())]
    needed += targets if choose_features(given) != "M" or set(targets) <= set(empty) else []
    if lacking := [name for name in needed if name in empty]:
        raise UserError(f"column {lacking[0]!r} has no value in the training rows")
    if empty:
        notes.append(f"Left out {listed(empty)}, with no value in the training rows.")
    others, targets = ([name for name in names if name not in empty] for names in (others, targets))
    schema = Schema.of(table, known + others + targets, targets, splits)
    return replace(schema, known=known, categories=categories)


def _inherit(
    table: Table, splits: list[Split], parent: Run, notes: list[str]
) -> tuple[Schema, Network]:
    """It starts from the weights that ship, unless they have learned the rows that judge it."""
    old = parent.record.schema
    new, numbers = Schema.of(table, old.columns, old.targets, splits), old.known_series(table)

    def has_learned(part: int, refitted: bool) -> bool:
        each = zip(table.series, splits, numbers, strict=True)
        rows = ((n, s.times[cut[part] :]) for s, cut, n in each if n is not None)
        return any(old.learned_rows(n, times, refitted) for n, times in rows)

    refitted, periods = not has_learned(0, refitted=True), []
    for number, period in zip(numbers, new.learned_from, strict=True):
        times: list[Any] = period + ([] if number is None else old.learned_period(number, refitted))
        periods.append([min(times), max(times)])
    if has_learned(1, refitted):
        notes.append(
            f"{parent.folder} learned from the period of these test rows. If this is the same "
            "data, the scores are better than new data would give."
        )
    kept = {name: getattr(old, name) for name in _INHERITED}
    return replace(new, learned_from=periods, **kept), parent.network if refitted else parent.scored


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
    table: Table,
    splits: list[Split],
    ages: list[np.ndarray],
    settings: Settings,
    takes_partial: bool,
    notes: list[str],
) -> list[int]:
    counts = window_counts(splits, ages, settings)
    if takes_partial and not counts.any(0).all():
        notes.append("Where too few rows hold a whole window, partial ones are used and scored.")
        counts = np.where(counts.any(0), counts, window_counts(splits, ages, settings, True))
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
        notes.append(f"These series have too few test rows to be scored: {listed(unscored)}.")
    return counts.sum(0).tolist()


def _digest(table: Table, parent: Run | None) -> str:
    digest = hashlib.sha256(json.dumps([table.columns, table.step]).encode())
    for series in table.series:
        digest.update(json.dumps([series.name, str(series.times[0])]).encode())
        digest.update(np.ascontiguousarray(series.values).data)
    if parent:
        digest.update((parent.folder / "model.safetensors").read_bytes())
    return digest.hexdigest()
