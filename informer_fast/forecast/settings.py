"""All that decides an experiment. Each field is the command's flag of the same name."""

from dataclasses import dataclass, field, fields
from typing import Any

from informer_fast.forecast.datasets import DATASETS
from informer_fast.forecast.errors import UserError
from informer_fast.kernels.backends import BACKENDS
from informer_fast.model.attention import SAMPLINGS
from informer_fast.model.embedding import EMBEDDINGS
from informer_fast.model.layers import ACTIVATIONS


def _setting(default: Any, description: str, **rules: Any) -> Any:
    """`rules` may give `choices`, or the `low` and `high` ends of a number's range."""
    return field(default=default, metadata={"description": description, **rules})


@dataclass(frozen=True)
class Settings:
    """The defaults are those of the published experiment."""

    data: str = _setting(
        "custom", "a published data set, for its file, target and split", choices=tuple(DATASETS)
    )
    features: str = _setting(
        "M",
        "M: all columns to all; S: the target alone; MS: all columns to the target",
        choices=("M", "S", "MS"),
    )
    target: str | None = _setting(None, "the column that S and MS forecast (default: OT)")
    cols: tuple[str, ...] | None = _setting(None, "the columns to use (default: all)")
    date_format: str | None = _setting(None, "a strptime format, if times are not ISO 8601")
    freq: str | None = _setting(None, "the file's step, as s, t, h, d, b, w, m or 15min; checked")
    seq_len: int = _setting(96, "rows of history", low=1)
    label_len: int = _setting(48, "known rows that start the decoder's input", low=0)
    pred_len: int = _setting(24, "steps to forecast", low=1)
    padding: int = _setting(0, "the decoder's input for the steps to forecast", choices=(0, 1))

    model: str = _setting("informer", "the network", choices=("informer", "informerstack"))
    enc_in: int | None = _setting(None, "the number of input columns; checked", low=1)
    dec_in: int | None = _setting(None, "the same, for the decoder", low=1)
    c_out: int | None = _setting(None, "the number of forecast columns; checked", low=1)
    d_model: int = _setting(512, "the network's width", low=1)
    n_heads: int = _setting(8, "attention heads", low=1)
    e_layers: int = _setting(2, "encoder layers of informer", low=1)
    s_layers: tuple[int, ...] = _setting((3, 2, 1), "encoder depths of informerstack", low=1)
    d_layers: int = _setting(1, "decoder layers", low=1)
    d_ff: int = _setting(2048, "the feed-forward width", low=1)
    factor: int = _setting(5, "factor * ceil(ln L) queries get exact attention", low=1)
    distil: bool = _setting(True, "turn distilling OFF")
    mix: bool = _setting(True, "turn the decoder's head mixing OFF")
    dropout: float = _setting(0.05, "the dropout rate", low=0, high=1)
    attn: str = _setting("prob", "self-attention", choices=("prob", "full"))
    embed: str = _setting("timeF", "the embedding of time stamps", choices=EMBEDDINGS)
    activation: str = _setting("gelu", "the feed-forward activation", choices=tuple(ACTIVATIONS))
    sampling: str = _setting("shared", "how keys are sampled", choices=SAMPLINGS)
    backend: str = _setting("auto", "the ProbSparse kernel", choices=("auto", *BACKENDS))

    seed: int = _setting(0, "decides weights, batches, samples and dropout", low=0, high=2**62)
    train_epochs: int = _setting(6, "the most epochs", low=1)
    batch_size: int = _setting(32, "windows in a batch", low=1)
    patience: int = _setting(3, "stop after this many epochs without a better one", low=1)
    learning_rate: float = _setting(1e-4, "Adam's first learning rate", low=0)
    lradj: str = _setting("type1", "the learning rate's schedule", choices=("type1", "type2"))
    loss: str = _setting("mse", "the training loss", choices=("mse",))
    use_amp: bool = _setting(False, "train in bfloat16 mixed precision")
    inverse: bool = _setting(False, "take the loss and write the .npy files in the file's units")

    do_predict: bool = _setting(False, "also forecast the steps after the file's last row")
    output_attention: bool = _setting(False, "also save the last test window's encoder maps")
    des: str = _setting("test", "a label, kept with the run and in its default name")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            for item in value if isinstance(value, tuple) else [value]:
                if item is not None:
                    _check(f"--{setting.name}", item, **setting.metadata)
        if self.label_len > self.seq_len:
            raise UserError(
                f"--label_len ({self.label_len}) cannot exceed --seq_len ({self.seq_len}): "
                "the decoder starts from the last rows of the history"
            )


def _check(
    flag: str,
    value: Any,
    description: str,
    choices: tuple[Any, ...] = (),
    low: float | None = None,
    high: float = 2**30,
) -> None:
    if choices and value not in choices:
        raise UserError(f"{flag} must be one of {', '.join(map(str, choices))}, not {value!r}")
    if low is not None and not low <= value <= high:
        raise UserError(f"{flag} must be from {low} to {high}, not {value}")
