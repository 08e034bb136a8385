"""Values, positions and time stamps, embedded and summed."""

import math

import torch
from torch import Tensor, nn

from informer_fast.model.fusable import Fusable, fusable
from informer_fast.model.layers import CircularConv

EMBEDDINGS = ("timeF", "fixed", "learned")
# How many real-valued features `embed="timeF"` reads for each `freq`.
TIME_FEATURE_COUNTS = {"s": 6, "t": 5, "h": 4, "d": 3, "b": 3, "w": 2, "m": 1, "a": 1}
# The integer columns that the other embeddings read, in order, with the rows of each one's table.
# "minute" counts quarters of the hour, and only freq="t" has it.
CALENDAR_ROWS = {"month": 13, "day": 32, "weekday": 7, "hour": 24, "minute": 4}


def sinusoids(length: int, width: int, device: torch.device | None = None) -> Tensor:
    """The interleaved sine and cosine table: float32 `[length, width]`."""
    even_columns = torch.arange(0, width, 2, dtype=torch.float32, device=device)
    rates = (even_columns * -(math.log(10000) / width)).exp()
    angles = torch.arange(length, dtype=torch.float32, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width]


class TimeFeatureEmbedding(nn.Module):
    def __init__(self, d_model: int, freq: str) -> None:
        super().__init__()
        self.n_marks = TIME_FEATURE_COUNTS[freq]
        self.embed = nn.Linear(self.n_marks, d_model)

    def forward(self, marks: Tensor) -> Tensor:
        dtype = getattr(self.embed.weight, "dtype", torch.float32)  # quantised, it is a method
        return self.embed(marks.to(dtype))


class CalendarEmbedding(nn.Module):
    """The sum of one look-up for each integer column; the tables are sinusoids if `fixed`."""

    def __init__(self, d_model: int, freq: str, fixed: bool) -> None:
        super().__init__()
        self.n_marks = 5 if freq == "t" else 4
        self.tables = nn.ModuleDict()
        for name, rows in list(CALENDAR_ROWS.items())[: self.n_marks]:
            self.tables[name] = (
                nn.Embedding.from_pretrained(sinusoids(rows, d_model).contiguous(), freeze=True)
                if fixed
                else nn.Embedding(rows, d_model)
            )

    def forward(self, marks: Tensor) -> Tensor:
        columns = marks.long().unbind(2)
        try:
            first, *rest = (table(columns[i]) for i, table in enumerate(self.tables.values()))
        except IndexError:
            limits = ", ".join(f"{name} < {CALENDAR_ROWS[name]}" for name in self.tables)
            raise IndexError(
                f"x_mark_enc and x_mark_dec must hold, in this order and from 0: {limits}"
            ) from None
        return sum(rest, first)


class Embedding(Fusable):
    def __init__(self, channels: int, d_model: int, embed: str, freq: str, dropout: float) -> None:
        super().__init__()
        self.value_embedding = CircularConv(channels, d_model)
        nn.init.kaiming_normal_(self.value_embedding.weight)
        self.temporal_embedding = (
            TimeFeatureEmbedding(d_model, freq)
            if embed == "timeF"
            else CalendarEmbedding(d_model, freq, fixed=embed == "fixed")
        )
        self.dropout = nn.Dropout(dropout)

    @fusable
    def forward(self, x: Tensor, marks: Tensor) -> Tensor:
        values = self.value_embedding(x)
        _, length, d_model = values.shape
        # The weights' dtype keeps the residual stream in float32 under autocast.
        positions = sinusoids(length, d_model, x.device).to(self.value_embedding.weight.dtype)
        return self.dropout(values + positions + self.temporal_embedding(marks))
