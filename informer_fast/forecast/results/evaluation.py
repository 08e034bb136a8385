"""Scores a network beside the baselines, and gathers what the report shows of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from informer_fast.forecast.data.windows import Windows
from informer_fast.forecast.models.baselines import baselines
from informer_fast.forecast.models.network import Network
from informer_fast.forecast.report import (
    AttentionMap,
    ForecastWindow,
    LearningCurve,
    ReportData,
    render_report,
)
from informer_fast.forecast.results.scores import Tally, verdict
from informer_fast.forecast.training.trainer import check_finite, reseed
from informer_fast.kernels.counts import row_count

_SHOWN_WINDOWS = 12
_MOST_MAP_VALUES = 2**26


@dataclass(frozen=True)
class Evaluation:
    network: Network
    windows: Windows
    origins: Tensor
    tally: Tally

    @classmethod
    def run(
        cls,
        network: Network,
        windows: Windows,
        origins: Tensor,
        ridge: Tensor | None,
        shows_progress: bool,
        on_batch: Callable[[Tensor, Tensor], None] | None = None,
    ) -> "Evaluation":
        """`on_batch` is given each batch's origins and point forecast."""
        reseed(windows.settings.seed)
        tally, others = Tally(windows), baselines(windows, windows.settings.season or 1, ridge)
        hide = None if shows_progress else True
        for batch in tqdm(windows.batches(origins), "Scoring", leave=False, disable=hide, delay=2):
            forecast = network.forecast(windows, batch)
            points = {"model": forecast[..., 0]} | {name: f(batch) for name, f in others.items()}
            tally.add(batch, points, forecast[..., 1:])
            if on_batch:
                on_batch(batch, points["model"])
        for name, scores in tally.scores().items():
            what = f"the test error of {name}"
            check_finite(sum(scores.values()), what, windows, is_training=False)
        return cls(network, windows, origins, tally)

    def metrics(self) -> dict[str, Any]:
        scores, settings = self.tally.scores(), self.windows.settings
        metrics = {
            "test": scores,
            "test_windows": len(self.origins),
            "verdict": verdict(scores, is_linear_path=not self.network.trust[:, 0].any()),
            "season": settings.season,
        }
        return metrics | ({"quantiles": self.tally.quantile_scores()} if settings.quantiles else {})

    def report(
        self, title: str, compute: str, notes: Sequence[str], history: Mapping[str, Any]
    ) -> bytes:
        """The page. `history` has the "epochs" and "best_epoch" of metrics.json."""
        metrics, schema, epochs = self.metrics(), self.windows.schema, history["epochs"]
        learning = LearningCurve(
            [np.nan if epoch["train_loss"] is None else epoch["train_loss"] for epoch in epochs],
            [epoch["validation_loss"] for epoch in epochs],
            epochs[0]["number"],
            history["best_epoch"],
        )
        data = ReportData(
            title=title,
            columns=schema.targets,
            scores=metrics["test"],
            test_windows=metrics["test_windows"],
            verdict=metrics["verdict"],
            windows=list(self._shown_windows()),
            horizon_errors=self.tally.scaled_mse_by_step(),
            column_errors=self.tally.mae_by_column(),
            quantiles=self.windows.settings.quantiles,
            coverage=metrics.get("quantiles", {}).get("coverage", ()),
            learning=learning,
            attention=list(self._attention()),
            facts=self._facts() | {"Computed with": compute},
            notes=notes,
            target=schema.targets[-1],
        )
        return render_report(data).encode()

    def _shown_windows(self) -> Iterator[ForecastWindow]:
        windows, settings = self.windows, self.windows.settings
        spread = np.unique(np.linspace(0, len(self.origins) - 1, _SHOWN_WINDOWS).round())
        origins = self.origins[spread.astype(int).tolist()]
        forecasts = windows.unscaled(self.network.forecast(windows, origins), origins)
        for origin, forecast in zip(origins.tolist(), forecasts, strict=True):
            number, row = windows.locate(origin)
            series = windows.table.series[number]
            rows = slice(row - settings.seq_len, row + settings.pred_len)
            values = series.values[rows, -windows.n_targets :]
            yield ForecastWindow(
                history=values[: settings.seq_len],
                truth=values[settings.seq_len :],
                forecast=forecast[..., 0],
                times=windows.table.as_written(series.times[rows]),
                series=series.name,
                quantiles=forecast[..., 1:] if settings.quantiles else None,
            )

    def _attention(self) -> Iterator[AttentionMap]:
        settings = self.windows.settings
        if settings.n_heads * (settings.seq_len // settings.patch_len) ** 2 > _MOST_MAP_VALUES:
            return
        maps = self.network.encoder_maps(self.windows, self.origins[-1])
        for (encoder, layer), weights in maps.items():
            stack = f" {encoder + 1}," if len(settings.encoder_depths) > 1 else ""
            selected = _selected(weights, settings.factor) if settings.attn == "prob" else None
            yield AttentionMap(
                f"Encoder{stack} layer {layer + 1}", weights.float().numpy(), selected
            )

    def _facts(self) -> dict[str, str]:
        windows, settings = self.windows, self.windows.settings

        # Series need not share their times, so the first and last windows may be any one's.
        times, origins = windows.all_times(), self.origins.cpu().numpy()
        ends = [times[origins].min(), times[origins + settings.pred_len - 1].max()]
        first, last = windows.table.as_written(pd.Index(ends))
        weights = sum(parameter.numel() for parameter in self.network.parameters())
        return {
            "Model": f"{settings.model}, {weights:,} parameters",
            "Inputs": f"{settings.seq_len} rows of {len(windows.schema.columns)} columns",
            "Forecast": f"{settings.pred_len} steps of {windows.schema.step or 'one row'}",
            "Scored from": str(first),
            "Scored to": str(last),
            "Seed": str(settings.seed),
        }


def _selected(weights: Tensor, factor: int) -> np.ndarray:
    """Every other query's row is even."""
    length = weights.shape[1]
    unevenness = (weights - 1 / length).abs().sum(2)
    return torch.topk(unevenness, int(row_count(length, factor))).indices.sort().values.numpy()
