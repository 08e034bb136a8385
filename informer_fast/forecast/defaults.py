"""The settings that follow from the data, for whatever the user has left open."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from informer_fast.forecast.data.schema import Schema
from informer_fast.forecast.data.splits import FEWEST_WINDOWS, SPLIT_FLAGS, Split, window_counts
from informer_fast.forecast.settings import HYBRID, Settings
from informer_fast.forecast.time_marks import season_length

_HYBRID = {
    **{"d_model": 64, "dropout": 0.1, "label_len": 0, "loss": "mae"},
    **{"learning_rate": 3e-3, "lradj": "cosine", "clip_grad": 1.0},
}
_HISTORY_LIMITS = (96, 672)
_AMPLE_WINDOWS = 4000
_BATCH_SEQUENCES = 128  # each target of each window is one
_EPOCHS, _EPOCH_STEPS = 12, (20, 250)
# Long windows get fewer steps, so that an epoch reads at most this many patches.
_MOST_EPOCH_PATCHES = 250 * 128 * 10
_FINE_TUNING_RATE = 0.25
_PUBLISHED_ONLY = ["embed", "padding", "mix", "distil", "label_len", "d_layers"]


def choose_features(given: Mapping[str, Any]) -> str:
    """Naming a target asks the hybrid for that column. Published command lines name one anyway."""
    named = len(given.get("target", ()))
    return given.get("features", "MS" if named > (given.get("model", HYBRID) != HYBRID) else "M")


def choose_settings(
    given: Mapping[str, Any], schema: Schema, splits: Sequence[Split], ages: Sequence[np.ndarray]
) -> Settings:
    """`ages` has `rows_since_value` for each series. Test values never affect the result."""
    season = season_length(schema.step, schema.rows_by_weekday)
    chosen = {"features": choose_features(given), "season": season, **given}
    if chosen.get("model", HYBRID) != HYBRID:
        return Settings(**{"label_len": min(48, chosen.get("seq_len", 48)), **chosen})

    def with_history(seq_len: int) -> Settings:
        d_model, season = chosen.get("d_model", _HYBRID["d_model"]), chosen["season"]
        patch_len = season if 1 < season <= seq_len // 3 else max(seq_len // 12, 1)
        sizes = {"seq_len": seq_len, "patch_len": patch_len, "d_ff": 2 * d_model}
        # A multiple of 8, so that it divides among processes.
        sizes["batch_size"] = 8 * max(round(_BATCH_SEQUENCES / 8 / len(schema.targets)), 1)
        return Settings(**{**_HYBRID, "n_heads": min(4, d_model), **sizes, **chosen})

    def windows(seq_len: int) -> int:
        return int(window_counts(splits, ages, with_history(seq_len))[:, 0].sum())

    rows = max(split.train for split in splits)
    lengths = [chosen["seq_len"]] if "seq_len" in chosen else _history_lengths(chosen, rows)
    least = min(2 * chosen["season"], rows // 3)
    counts = {n: windows(n) for n in lengths if n >= least}
    # The longest history that keeps most windows. Baselines, which need few, take the longest.
    enough = np.clip(0.7 * max(counts.values(), default=0), FEWEST_WINDOWS, _AMPLE_WINDOWS)
    settings = with_history(next((n for n in counts if counts[n] >= enough), lengths[0]))
    return replace(settings, **_schedule(settings, schema, windows(settings.seq_len)) | dict(given))


def fine_tuning_settings(
    given: Mapping[str, Any],
    old: Settings,
    schema: Schema,
    splits: Sequence[Split],
    ages: Sequence[np.ndarray],
) -> Settings:
    """The old run's, at a lower rate, and without those that belong to one file or one run."""
    fresh = {name: getattr(Settings, name) for name in ("data", "itr", "freeze")}
    unchecked = dict.fromkeys(("enc_in", "dec_in", "c_out", *SPLIT_FLAGS))
    rate = old.learning_rate * _FINE_TUNING_RATE
    settings = replace(old, **{**fresh, **unchecked, "learning_rate": rate, **given})
    if not schema.repairs(old):
        return settings
    training_windows = int(window_counts(splits, ages, settings)[:, 0].sum())
    return replace(settings, **_schedule(settings, schema, training_windows) | dict(given))


def _history_lengths(chosen: Mapping[str, Any], rows: int) -> list[int]:
    """Longest first: from fourteen seasons, which is two weeks of hours, down to a few rows."""
    season, pred_len = chosen["season"], chosen.get("pred_len", Settings.pred_len)
    longest = min(int(np.clip(max(14 * season, 2 * pred_len), *_HISTORY_LIMITS)), rows)
    shortest = max(4, chosen.get("label_len", 0), chosen.get("patch_len", 1))
    lengths = {
        max(longest * share // 48, shortest) for share in (48, 36, 24, 16, 12, 8, 6, 4, 2, 1)
    }
    whole_seasons = {length - length % season if length > season else length for length in lengths}
    return sorted({max(length, shortest) for length in whole_seasons}, reverse=True)


def _schedule(settings: Settings, schema: Schema, training_windows: int) -> dict[str, Any]:
    """Bounds the work for any size of file."""
    patches = settings.batch_size * len(schema.targets) * settings.patches
    steps = np.clip(
        min(_MOST_EPOCH_PATCHES // patches, training_windows // settings.batch_size), *_EPOCH_STEPS
    )
    return {"epoch_steps": int(steps), "train_epochs": _EPOCHS, "patience": _EPOCHS // 2}


def idle_options(given: Mapping[str, Any]) -> Iterator[str]:
    """A note for each option that was given but does not do what one might expect."""
    model, features = given.get("model", HYBRID), choose_features(given)
    unused = ["e_layers" if model == "informerstack" else "s_layers"]
    idle = {
        f"on --model {model}": unused + _PUBLISHED_ONLY * (model == HYBRID),
        "with --attn full": ["factor", "sampling", "backend"] * (given.get("attn") == "full"),
        "with --features S": ["cols"] * (features == "S"),
    }
    for cause, names in idle.items():
        yield from (f"--{name} has no effect {cause}" for name in names if name in given)
    if "target" in given and features == "M":
        yield "--features M forecasts every column; for the target alone, use MS or S"
