"""Scores a network beside the baselines, and gathers what the report shows of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from informer_fast.forecast.data.windows import Windows
from informer_fast.forecast.models.baselines import naive_forecasts, seasons_of
from informer_fast.forecast.models.hybrid import MEMBERS, HybridNetwork
from informer_fast.forecast.models.network import Network
from informer_fast.forecast.report import (
    AttentionMap,
    ForecastWindow,
    LearningCurve,
    ReportData,
    render_report,
)
from informer_fast.forecast.results.scores import Tally, describe_blend, verdict
from informer_fast.forecast.training.trainer import check_finite, reseed
from informer_fast.kernels.counts import row_count

_SHOWN_WINDOWS = 12
_MOST_MAP_VALUES = 2**26


@dataclass(frozen=True)
class Evaluation:
    network: Network
    windows: Windows
    origins: Tensor  # those that were scored
    sampled_from: int
    tally: Tally

    @classmethod
    def run(
        cls,
        network: Network,
        windows: Windows,
        origins: Tensor,
        shows_progress: bool,
        on_batch: Callable[[Tensor, Tensor], None] | None = None,
    ) -> "Evaluation":
        """`on_batch` is given each batch's origins and point forecast."""
        reseed(windows.settings.seed)
        tally, seasons = Tally(windows), seasons_of(windows.settings, windows.schema)
        count, origins = len(origins), windows.sampled(origins)
        hide = None if shows_progress else True
        for batch in tqdm(windows.batches(origins), "Scoring", leave=False, disable=hide, delay=2):
            forecast = network.forecast(windows, batch)
            naive = naive_forecasts(
                partial(windows.at, batch), windows.settings, seasons, batch.device
            )
            points = {
                "model": forecast[..., 0],
                **naive,
                **network.baselines(windows.inputs(batch)),
            }
            tally.add(batch, points, forecast[..., 1:])
            if on_batch:
                on_batch(batch, points["model"])
        for name, scores in tally.scores().items():
            what = f"the test error of {name}"
            check_finite(sum(scores.values()), what, windows, is_training=False)
        return cls(network, windows, origins, count, tally)

    def metrics(self) -> dict[str, Any]:
        scores, settings = self.tally.scores(), self.windows.settings
        metrics = {
            "test": scores,
            "test_windows": len(self.origins),
            "verdict": verdict(scores),
            "season": settings.season,
        }
        if isinstance(self.network, HybridNetwork):
            shares = zip(self.windows.schema.targets, self.network.blend.tolist(), strict=True)
            metrics["blend"] = {
                target: {name: round(x, 3) for name, x in zip(MEMBERS, each, strict=True) if x}
                for target, each in shares
            }
        if self.sampled_from > len(self.origins):
            metrics["sampled_from"] = self.sampled_from
        if len(self.windows.table.series) > 1:
            metrics["series"] = self.tally.scores_by_series()
        return metrics | ({"quantiles": self.tally.quantile_scores()} if settings.quantiles else {})

    def report(
        self,
        title: str,
        compute: str,
        notes: Sequence[str],
        history: Mapping[str, Any],
        future: tuple[Tensor, Tensor] | None = None,
    ) -> bytes:
        """The page. `history` has the "epochs" and "best_epoch" of metrics.json.

        `future` is the result of `forecast_future`.
        """
        metrics, schema, epochs = self.metrics(), self.windows.schema, history["epochs"]
        learning = LearningCurve(
            [np.nan if epoch["train_loss"] is None else epoch["train_loss"] for epoch in epochs],
            [epoch["validation_loss"] for epoch in epochs],
            epochs[0]["number"],
            history["best_epoch"],
        )
        spread = np.unique(np.linspace(0, len(self.origins) - 1, _SHOWN_WINDOWS).round())
        shown = self.origins[spread.astype(int).tolist()]
        data = ReportData(
            title=title,
            columns=schema.targets,
            scores=metrics["test"],
            test_windows=metrics["test_windows"],
            verdict=metrics["verdict"],
            sampled_from=metrics.get("sampled_from"),
            series_scores=metrics.get("series", {}),
            future=list(self._in_units(*future)) if future else (),
            windows=list(self._in_units(shown, self.network.forecast(self.windows, shown))),
            horizon_errors=self.tally.scaled_mse_by_step(),
            column_errors=self.tally.mae_by_column(),
            quantiles=self.windows.settings.quantiles,
            coverage=metrics.get("quantiles", {}).get("coverage", ()),
            learning=learning,
            attention=list(self._attention()),
            facts=self._facts(metrics) | {"Computed with": compute},
            notes=notes,
            target=schema.targets[-1],
        )
        return render_report(data).encode()

    def _in_units(self, origins: Tensor, scaled: Tensor) -> Iterator[ForecastWindow]:
        windows, settings = self.windows, self.windows.settings
        spans = windows.rows(origins, -settings.seq_len, settings.pred_len)
        forecasts = windows.unscaled(scaled, origins)
        for origin, rows, forecast in zip(origins.tolist(), spans, forecasts, strict=True):
            number, row = windows.locate(origin)
            series, values = (
                windows.table.series[number],
                windows.in_file(origin, -settings.seq_len),
            )
            is_open = windows.table.is_open(series, windows.times[origin:][: len(forecast)])
            forecast[~is_open] = np.nan
            yield ForecastWindow(
                history=values[: settings.seq_len],
                truth=values[settings.seq_len :][: len(forecast) * (row < len(series.times))],
                forecast=forecast[..., 0],
                times=windows.times_of(rows.clamp(min=origin - row)),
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

    def _facts(self, metrics: Mapping[str, Any]) -> dict[str, str]:
        windows, settings = self.windows, self.windows.settings
        # Series need not share their times, so the first and last windows may be any one's.
        first = windows.times_of(self.origins).min()
        last = windows.times_of(self.origins + settings.pred_len - 1).max()
        weights = sum(parameter.numel() for parameter in self.network.parameters())
        return {
            "Model": f"{settings.model}, {weights:,} parameters",
            **({"Blend": describe_blend(metrics["blend"])} if "blend" in metrics else {}),
            "Inputs": f"{settings.seq_len} rows of {len(windows.schema.columns)} columns",
            "Forecast": f"{settings.pred_len} steps of {windows.schema.step or 'one row'}",
            "Scored from": str(first),
            "Scored to": str(last),
            "Seed": str(settings.seed),
        }


def _selected(weights: Tensor, factor: int) -> np.ndarray:
    """Unselected queries have uniform rows."""
    length = weights.shape[1]
    unevenness = (weights - 1 / length).abs().sum(2)
    return torch.topk(unevenness, int(row_count(length, factor))).indices.sort().values.numpy()
