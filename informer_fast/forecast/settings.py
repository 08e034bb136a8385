"""All that decides an experiment. Each field is the command's flag of the same name.

The command's help is built from this file, so it imports neither torch nor pandas.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import date
from difflib import get_close_matches
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from informer_fast.forecast.data.datasets import DATASETS
from informer_fast.forecast.errors import UserError

HYBRID = "hybrid"
# The settings for which defaults.py gives the hybrid other values than the published ones.
HYBRID_CHOOSES = (
    *("features", "seq_len", "label_len", "patch_len", "d_model", "n_heads", "d_ff", "dropout"),
    *("learning_rate", "lradj", "clip_grad", "loss", "batch_size"),
    *("train_epochs", "epoch_steps", "patience"),
)


def _setting(default: Any, description: str, **rules: Any) -> Any:
    """`rules` may give `choices`, or the `low` and `high` ends of a number's range."""
    return field(default=default, metadata={"description": description, **rules})


@dataclass(frozen=True)
class NetworkSettings:
    """What the weights depend on, and what fine-tuning therefore keeps."""

    model: str = _setting(
        HYBRID,
        "a small Informer blended with baselines, or a published network",
        choices=(HYBRID, "informer", "informerstack"),
    )
    target: tuple[str, ...] = _setting((), "the columns to forecast")
    known: tuple[str, ...] = _setting(
        (), "the columns known in advance (default: those filled after the last target)"
    )
    features: str = _setting(
        "M",
        "M: all columns to all; S: the target alone; MS: all columns to the target",
        choices=("M", "S", "MS"),
    )
    pred_len: int = _setting(24, "steps to forecast", low=1)
    seq_len: int = _setting(96, "rows of history", low=1)
    label_len: int = _setting(48, "known rows that start the decoder's input", low=0)
    quantiles: tuple[float, ...] = _setting(
        (), "also forecast these quantiles, such as 0.1 0.5 0.9", low=0.001, high=0.999
    )
    patch_len: int = _setting(1, "rows joined into one encoder row", low=1)
    step_bias: bool = _setting(False, "learn a bias for each step ahead")
    gated_decoder: bool = _setting(False, "pass the decoder's output through a learned gate")

    padding: int = _setting(0, "a published decoder's input for the steps ahead", choices=(0, 1))
    enc_in: int | None = _setting(None, "the number of input columns; checked", low=1)
    dec_in: int | None = _setting(None, "the same, for the decoder", low=1)
    c_out: int | None = _setting(None, "the number of forecast columns; checked", low=1)
    d_model: int = _setting(512, "the network's width", low=1)
    n_heads: int = _setting(8, "attention heads", low=1)
    e_layers: int = _setting(2, "encoder layers", low=1, high=1000)
    s_layers: tuple[int, ...] = _setting(
        (3, 2, 1), "encoder depths of informerstack", low=1, high=1000
    )
    d_layers: int = _setting(1, "decoder layers", low=1, high=1000)
    d_ff: int = _setting(2048, "the feed-forward width", low=1)
    factor: int = _setting(5, "factor * ceil(ln L) queries get exact attention", low=1)
    distil: bool = _setting(True, "turn distilling OFF")
    mix: bool = _setting(True, "turn the decoder's head mixing OFF")
    attn: str = _setting("prob", "self-attention", choices=("prob", "full"))
    embed: str = _setting(
        "timeF", "a published network's time embedding", choices=("timeF", "fixed", "learned")
    )
    activation: str = _setting("gelu", "the feed-forward activation", choices=("relu", "gelu"))
    sampling: str = _setting("shared", "how keys are sampled", choices=("shared", "published"))


@dataclass(frozen=True)
class Settings(NetworkSettings):
    """Apart from `model`, the defaults are the published ones."""

    data: str = _setting(
        "custom", "a published data set, for its file, target and split", choices=tuple(DATASETS)
    )
    validation_from: str | None = _setting(
        None, "the first validation time, or the share of rows before it (default: 0.7)"
    )
    test_from: str | None = _setting(
        None, "the first test time, or the share of rows before it (default: 0.8)"
    )
    season: int | None = _setting(None, "rows in a season (default: a day, week or year)", low=1)
    max_gap: int | None = _setting(None, "the most missing rows in a row within a window", low=0)
    max_windows: int | None = _setting(
        None, "the most windows to score, or 0 for all (default: all, unless they are many)", low=0
    )
    seed: int = _setting(0, "decides weights, batches, samples and dropout", low=0, high=2**62)
    itr: int = _setting(1, "repeat the run with this many consecutive seeds", low=1)
    train_epochs: int = _setting(6, "the most epochs", low=1)
    epoch_steps: int = _setting(0, "the most batches in an epoch, or 0 for no limit", low=0)
    batch_size: int = _setting(32, "windows in a batch, over all processes", low=1)
    patience: int = _setting(3, "stop after this many epochs without a better one", low=1)
    learning_rate: float = _setting(1e-4, "Adam's first learning rate", low=0)
    lradj: str = _setting(
        "type1", "the learning rate's schedule", choices=("type1", "type2", "cosine", "constant")
    )
    clip_grad: float = _setting(0.0, "the largest gradient norm, or 0 for no limit", low=0)
    dropout: float = _setting(0.05, "the dropout rate", low=0, high=1)
    loss: str = _setting("mse", "the training loss", choices=("mse", "mae"))
    horizon_weight: float = _setting(
        0.0, "in the loss, step h ahead counts h to this power", low=-4, high=4
    )
    freeze: int = _setting(0, "in fine-tuning, leave this many encoder layers as they are", low=0)
    use_amp: bool = _setting(False, "train in bfloat16 mixed precision")
    backend: str = _setting(
        "auto", "the ProbSparse kernel", choices=("auto", "reference", "cpu", "triton", "cuda")
    )
    inverse: bool = _setting(False, "take the loss and write the .npy files in the file's units")
    do_predict: bool = _setting(False, "also save the steps after the last row as an .npy file")
    output_attention: bool = _setting(False, "also save the last test window's encoder maps")
    des: str = _setting("test", "a label, kept with the run and in its default name")

    def __post_init__(self) -> None:
        for name, value in checked(Settings, vars(self)).items():
            object.__setattr__(self, name, value)
        object.__setattr__(self, "quantiles", tuple(sorted(set(self.quantiles))))
        for name in ("label_len", "patch_len"):
            if getattr(self, name) > self.seq_len:
                raise UserError(
                    f"--{name} ({getattr(self, name)}) cannot exceed --seq_len ({self.seq_len}), "
                    "since those rows are part of the history"
                )

    @property
    def encoder_depths(self) -> tuple[int, ...]:
        return self.s_layers if self.model == "informerstack" else (self.e_layers,)

    @property
    def patches(self) -> int:
        """Of the history and the future together, for the hybrid."""
        return sum(-(-rows // self.patch_len) for rows in (self.seq_len, self.pred_len))

    @property
    def is_published_network(self) -> bool:
        """Whether the published code could load the weights."""
        additions = self.quantiles or self.patch_len > 1 or self.step_bias or self.gated_decoder
        return self.model != HYBRID and not additions


def value_type(annotation: Any) -> tuple[type, bool]:
    """A field's type without its `| None`, and whether the field is a tuple of that type."""
    if isinstance(annotation, UnionType):
        annotation = next(kind for kind in get_args(annotation) if kind is not NoneType)
    is_tuple = get_origin(annotation) is tuple
    return (get_args(annotation)[0] if is_tuple else annotation), is_tuple


def checked(options: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` as the fields of the dataclass `options` hold them; None stands for a default."""
    known = {option.name: option for option in fields(options)}
    result = {}
    for name, value in values.items():
        if name not in known:
            close = get_close_matches(name, known, n=1)
            raise UserError(
                f"there is no setting {name!r}" + "".join(f"; try {c!r}" for c in close)
            )
        if value is not None:
            kind, is_tuple = value_type(known[name].type)
            is_list = is_tuple and not isinstance(value, str | Real)
            rules = {k: v for k, v in known[name].metadata.items() if k in _RULES}
            items = [_check(name, item, kind, **rules) for item in (value if is_list else [value])]
            result[name] = tuple(items) if is_tuple else items[0]
    return result


_RULES = ("choices", "low", "high")
# A number may stand for text, as a DataFrame's column 0 or the marker -999 does.
_ACCEPTED: dict[type, Any] = {int: Integral, float: Real, str: (str, Real, date)}


def _check(
    name: str,
    value: Any,
    kind: type,
    choices: tuple[Any, ...] = (),
    low: float | None = None,
    high: float = 2**30,
) -> Any:
    if not isinstance(value, _ACCEPTED.get(kind, kind)):
        raise UserError(f"--{name} must be of type {kind.__name__}, not {value!r}")
    if choices and value not in choices:
        raise UserError(f"--{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
    if low is not None and not low <= value <= high:
        raise UserError(f"--{name} must be from {low} to {high}, not {value}")
    return kind(value)
