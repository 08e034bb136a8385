"""The settings that follow from the data, for whatever the user has left open."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from informer_fast.forecast.data.schema import Schema
from informer_fast.forecast.data.splits import Split, window_counts
from informer_fast.forecast.settings import HYBRID, Settings
from informer_fast.forecast.time_marks import season_length

_HYBRID = {
    **{"d_model": 32, "factor": 3, "mix": False, "dropout": 0.1},
    **{"learning_rate": 4e-3, "lradj": "cosine", "clip_grad": 1.0},
}
_HISTORY_LIMITS = (96, 512)
_EPOCHS, _MOST_EPOCH_STEPS = 8, 150
# Long windows get fewer steps, so that an epoch reads at most this many rows.
_MOST_EPOCH_ROWS = _MOST_EPOCH_STEPS * 32 * 512
_FEWEST_STEPS, _MOST_EPOCHS = 300, 40
_FINE_TUNING_RATE = 0.25


def choose_features(given: Mapping[str, Any]) -> str:
    """Naming a target asks the hybrid for that column. Published command lines name one anyway."""
    wants_one = given.get("model", HYBRID) == HYBRID and "target" in given
    return given.get("features", "MS" if wants_one else "M")


def choose_settings(
    given: Mapping[str, Any], schema: Schema, splits: Sequence[Split], ages: Sequence[np.ndarray]
) -> Settings:
    """`ages` has `rows_since_value` for each series. No value of a test row has any say."""
    chosen = {"features": choose_features(given), "season": season_length(schema.step), **given}
    if chosen.get("model", HYBRID) != HYBRID:
        return Settings(**{"label_len": min(48, chosen.get("seq_len", 48)), **chosen})

    def with_history(seq_len: int) -> Settings:
        d_model = chosen.get("d_model", _HYBRID["d_model"])
        sizes = {"seq_len": seq_len, "label_len": min(seq_len // 4, 24), "d_ff": 2 * d_model}
        return Settings(**{**_HYBRID, "n_heads": min(4, d_model), **sizes, **chosen})

    def learning_windows(settings: Settings) -> np.ndarray:
        return window_counts(splits, ages, settings).sum(0)[:2]

    lengths = [chosen["seq_len"]] if "seq_len" in chosen else _history_lengths(chosen)
    # A longer history may span longer gaps, such as nights, so it can work where a shorter cannot.
    workable = (n for n in reversed(lengths) if learning_windows(with_history(n)).all())
    shortest = next(workable, None)
    # If none works, the error will be about the least that could.
    lengths = [n for n in lengths if n >= shortest] if shortest else lengths[-1:]
    # The longest history that keeps most of the windows that the shortest would have.
    enough = 0.7 * learning_windows(with_history(lengths[-1]))
    for settings in map(with_history, lengths):
        if ((counts := learning_windows(settings)) >= enough).all():
            break
    return replace(settings, **_schedule(settings, int(counts[0])) | dict(given))


def fine_tuning_settings(
    given: Mapping[str, Any], old: Settings, splits: Sequence[Split], ages: Sequence[np.ndarray]
) -> Settings:
    """The old run's, at a lower rate, and without those that belong to one file or one run."""
    fresh = {name: getattr(Settings, name) for name in ("data", "itr", "freeze")}
    unchecked = dict.fromkeys(("enc_in", "dec_in", "c_out"))
    rate = old.learning_rate * _FINE_TUNING_RATE
    settings = replace(old, **{**fresh, **unchecked, "learning_rate": rate, **given})
    if old.model != HYBRID:
        return settings
    training_windows = int(window_counts(splits, ages, settings)[:, 0].sum())
    return replace(settings, **_schedule(settings, training_windows) | dict(given))


def _history_lengths(chosen: Mapping[str, Any]) -> list[int]:
    """Longest first: from fourteen seasons, which is two weeks of hours, down to a few rows."""
    season, pred_len = chosen["season"], chosen.get("pred_len", Settings.pred_len)
    longest = int(np.clip(max(14 * season, 2 * pred_len), *_HISTORY_LIMITS))
    shortest = max(4, chosen.get("label_len", 0), chosen.get("patch_len", 1))
    lengths = {
        max(longest * share // 48, shortest) for share in (48, 36, 24, 16, 12, 8, 6, 4, 2, 1)
    }
    whole_seasons = {length - length % season if length > season else length for length in lengths}
    return sorted({max(length, shortest) for length in whole_seasons}, reverse=True)


def _schedule(settings: Settings, training_windows: int) -> dict[str, Any]:
    """Bounds the work for any size of file, and gives a small one more of its short epochs."""
    rows = settings.batch_size * (settings.seq_len + settings.label_len + settings.pred_len)
    epoch_steps = int(np.clip(_MOST_EPOCH_ROWS // rows, 20, _MOST_EPOCH_STEPS))
    steps = int(np.clip(training_windows // settings.batch_size, 1, epoch_steps))
    epochs = int(np.clip(_FEWEST_STEPS // steps, _EPOCHS, _MOST_EPOCHS))
    return {"epoch_steps": epoch_steps, "train_epochs": epochs, "patience": epochs // 2}
