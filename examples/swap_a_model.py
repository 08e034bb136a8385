"""Speeds up transformers' Informer in place, with its own weights. It needs the `hosts` extra."""

import torch
from transformers import InformerConfig, InformerForPrediction

from informer_fast import swap

config = InformerConfig(
    prediction_length=24, context_length=96, lags_sequence=[1], num_time_features=1
)
model = InformerForPrediction(config)
batch = {
    "past_values": torch.randn(8, 97),
    "past_time_features": torch.randn(8, 97, 1),
    "past_observed_mask": torch.ones(8, 97),
    "future_values": torch.randn(8, 24),
    "future_time_features": torch.randn(8, 24, 1),
}
report = swap(model, layers=True, example=lambda m: m(**batch).loss)
print(report)
model(**batch).loss.backward()
