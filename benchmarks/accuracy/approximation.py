"""What ProbSparse costs in accuracy.

For each length and seed, one network is trained with full attention and then evaluated with
ProbSparse in its encoder. Others are trained with ProbSparse from the same first weights.
docs/approximation.md has the method and the results.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from benchmarks.harness.report import Report, Row
from benchmarks.harness.settings import Settings
from informer_fast import probsparse_attention
from informer_fast.forecast.data.windows import Window, Windows, thinned
from informer_fast.forecast.models.network import Network, PublishedNetwork
from informer_fast.forecast.results.evaluation import Evaluation
from informer_fast.forecast.runs.run import Data, silent
from informer_fast.forecast.training.plan import make_plan
from informer_fast.forecast.training.process_group import ProcessGroup
from informer_fast.forecast.training.trainer import Trainer
from informer_fast.kernels.counts import row_count
from informer_fast.model.attention import SAMPLINGS

OPTIONS = {
    **{"data": "ETTh1", "model": "informer", "attn": "full", "label_len": 48, "pred_len": 24},
    **{"d_model": 32, "n_heads": 2, "d_ff": 64, "dropout": 0.0},
    **{"batch_size": 8, "epoch_steps": 400, "train_epochs": 2},
    **{"learning_rate": 5e-3, "lradj": "cosine", "clip_grad": 1.0},
}
LENGTHS = (96, 720)
FACTORS = range(1, 11)
TRAINED_FACTORS = (1, 5, 10)
TEST_WINDOWS = 512
TITLES = {
    "recovered": "Share of the exact top u recovered",
    "evaluated": "Test MSE: trained full, evaluated sparse",
    "trained": "Test MSE: trained and evaluated sparse",
}


class Measurement(NamedTuple):
    quantity: str  # "full", "even", or one of `TITLES`
    value: float
    sampling: str = "none"
    factor: int = 0


class CentredNetwork(PublishedNetwork):
    """The published network on windows less their recent mean, which is added back to the forecast.

    Without that, ETTh1's drifting levels swamp whatever attention adds. The default model would
    not do either, since its linear path makes most of the forecast.
    """

    def forward(self, window: Window) -> Tensor:
        level = window.history[:, -self.settings.label_len :].mean(1, keepdim=True)
        return super().forward(window._replace(history=window.history - level)) + level[..., None]


class Study:
    """The windows of one length and seed, and the networks to compare on them."""

    def __init__(self, data: Data, options: dict[str, Any]) -> None:
        device = torch.device("cpu")
        plan = make_plan(data, options, None, device, silent)
        record = plan.record
        self.windows = Windows(plan.table, record.schema, record.scaler, record.settings, device)
        [split] = record.splits
        self.train, self.validation, test = (self.windows.origins([rows]) for rows in split.parts())
        self.test = thinned(test, TEST_WINDOWS)

    def measure(
        self, factors: Sequence[int], trained_factors: Sequence[int]
    ) -> Iterator[Measurement]:
        full = self.trained()
        yield Measurement("full", self.error(full))
        yield Measurement("even", self.error(with_even_attention(full)))
        heads = self.first_layer_heads(full)
        rankings = [exact_ranking(q, k) for q, k in heads]
        for sampling, factor in product(SAMPLINGS, factors):
            shares = [
                recovered_share(q, k, ranking, factor, sampling)
                for (q, k), ranking in zip(heads, rankings, strict=True)
            ]
            yield Measurement("recovered", float(torch.cat(shares).mean()), sampling, factor)
            sparse = self.with_sparse_encoder(full, factor, sampling)
            yield Measurement("evaluated", self.error(sparse), sampling, factor)
        for sampling, factor in product(SAMPLINGS, trained_factors):
            sparse = self.trained(attn="prob", factor=factor, sampling=sampling)
            yield Measurement("trained", self.error(sparse), sampling, factor)

    def untrained(self, **attention: Any) -> Network:
        """The first weights depend on the seed alone."""
        settings = replace(self.windows.settings, **attention)
        torch.manual_seed(settings.seed)
        return CentredNetwork(settings, self.windows.schema)

    def trained(self, **attention: Any) -> Network:
        network = self.untrained(**attention)
        Trainer(network, self.windows, self.train, self.validation, ProcessGroup()).fit(
            counts_start=False
        )
        return network

    def with_sparse_encoder(self, full: Network, factor: int, sampling: str) -> Network:
        """The decoder stays exact: its masked fill is a running sum, which approximates nothing."""
        sparse = self.untrained(attn="prob", factor=factor, sampling=sampling)
        sparse.load_state_dict(full.state_dict())
        sparse.informer.decoder = full.informer.decoder
        return sparse

    def error(self, network: Network) -> float:
        scores = Evaluation.run(network, self.windows, self.test, False).tally.scores()
        return scores["model"]["mse_scaled"]

    def first_layer_heads(self, network: Network) -> list[tuple[Tensor, Tensor]]:
        """For each test batch, the first encoder layer's queries and keys: `[B,H,L,D]`."""
        layer, shape = encoder_attention(network)[0], (self.windows.settings.n_heads, -1)
        found: list[Tensor] = []

        def keep(module: Any, inputs: Any, rows: Tensor) -> None:
            found.append(rows.unflatten(2, shape).transpose(1, 2))

        with (
            layer.query_projection.register_forward_hook(keep),
            layer.key_projection.register_forward_hook(keep),
        ):
            self.error(network)
        return list(zip(found[::2], found[1::2], strict=True))


def encoder_attention(network: Network) -> list[Any]:
    encoder: Any = network.informer.encoder
    return [layer.attention for layer in encoder.attn_layers]


def with_even_attention(network: Network) -> Network:
    """A copy whose encoder gives every row the mean of V, as if no query were selected."""
    even = copy.deepcopy(network)
    for layer in encoder_attention(even):
        for parameter in layer.query_projection.parameters():
            torch.nn.init.zeros_(parameter)
    return even


def exact_ranking(q: Tensor, k: Tensor) -> Tensor:
    """Each query's place, from 0, by the sparsity measure over all keys: `[B,H,L]`."""
    dots = q @ k.mT
    return (dots.amax(3) - dots.mean(3)).argsort(descending=True, stable=True).argsort()


def recovered_share(q: Tensor, k: Tensor, ranking: Tensor, factor: int, sampling: str) -> Tensor:
    """`[B,H]`: the share of the exact top u that the operator selects, on a fresh sample."""
    length = k.shape[2]
    count = row_count(length, factor)
    index = torch.randint(length, (length, count)) if sampling == "published" else None
    result: Any = probsparse_attention(
        q, k, k, factor=factor, sample_index=index, return_selected=True
    )
    return (ranking.gather(2, result[1]) < count).float().mean(2)


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Mean and deviation over seeds. Errors are taken relative to the same seed's full one."""
    full = results["value"].where(results["quantity"] == "full")
    full = full.groupby([results["length"], results["seed"]]).transform("max")
    is_change = ~results["quantity"].isin(["full", "recovered"])
    changes = results.assign(value=results["value"] - full * is_change)
    groups = changes.groupby(["length", "quantity", "sampling", "factor"])
    return groups["value"].agg(["mean", "std"])


def table(summary: pd.DataFrame) -> list[Row]:
    def cell(length: int, quantity: str, sampling: str = "none", factor: int = 0) -> str:
        if (key := (length, quantity, sampling, factor)) not in summary.index:
            return ""
        style = {"recovered": ".2f", "full": ".3f"}.get(quantity, "+.3f")
        mean, deviation = summary["mean"][key], summary["std"][key]
        return f"{mean:{style}} ± {deviation:{style.lstrip('+')}}"

    def row(length: int, label: object, count: int, cells: dict[Any, str]) -> dict[str, str]:
        start = {"L": str(length), "factor": str(label), "u": str(count)}
        return start | {
            f"{quantity.capitalize()}, {sampling}": cells.get((quantity, sampling), "")
            for quantity, sampling in columns
        }

    columns, rows = list(product(TITLES, SAMPLINGS)), []
    for length in summary.index.unique("length"):
        full = {key: cell(length, "full") for key in columns if key[0] != "recovered"}
        even = {key: cell(length, "even") for key in columns if key[0] == "evaluated"}
        rows += [row(length, "full", length, full), row(length, "even", 0, even)]
        for factor in sorted(set(summary.index.unique("factor")) - {0}):
            cells = {key: cell(length, *key, factor) for key in columns}
            rows.append(row(length, factor, row_count(length, factor), cells))
    return rows


def draw(summary: pd.DataFrame, path: Path) -> None:
    lengths = summary.index.unique("length")
    figure = Figure(figsize=(12, 3.2 * len(lengths) + 0.6), layout="constrained")
    panels = figure.subplots(len(lengths), len(TITLES), sharex=True, squeeze=False)
    lines: dict[str, Any] = {}
    for length, row in zip(lengths, panels, strict=True):
        figures: Any = summary.loc[length]
        for axes, (quantity, title) in zip(row, TITLES.items(), strict=True):
            for nudge, sampling in zip((-0.08, 0.08), SAMPLINGS, strict=True):
                points = figures.loc[quantity, sampling]
                lines[f'sampling="{sampling}"'] = axes.errorbar(
                    points.index + nudge, points["mean"], points["std"], fmt="o-", ms=4, capsize=2
                )
            axes.set_title(f"L = {length}. {title}", fontsize=10)
            axes.grid(alpha=0.3)
        recovered, evaluated, trained = row
        factors = figures.loc["recovered", SAMPLINGS[0]].index
        chance = [row_count(length, factor) / length for factor in factors]
        [lines["queries chosen at random"]] = recovered.plot(factors, chance, "-.", color="gray")
        recovered.set(ylim=(0, 1), xticks=factors)
        even = figures.loc["even", "mean"].item()
        lines["even attention"] = evaluated.axhline(even, color="gray", linestyle="--")
        for axes in (evaluated, trained):
            lines["full attention"] = axes.axhline(0, color="black", linewidth=1)
            axes.set_ylabel(f"change from {figures.loc['full', 'mean'].item():.3f}")
    for axes in panels[-1]:
        axes.set_xlabel("factor")
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=len(lines))
    figure.savefig(path, dpi=110)


def run(settings: Settings) -> Report:
    report, rows = Report(settings, "approximation"), []
    for seed, length in product(range(settings.seeds), settings.lengths or LENGTHS):
        study = Study(settings.need_etth1(), OPTIONS | {"seq_len": length, "seed": seed})
        for found in study.measure(FACTORS, TRAINED_FACTORS):
            rows.append({"length": length, "seed": seed, **found._asdict()})
        pd.DataFrame(rows).to_csv(settings.out / "approximation.csv", index=False)
        print(f"Finished seed {seed} at L = {length}", flush=True)
    summary = summarise(pd.DataFrame(rows))
    report.table(f"Mean and deviation over {settings.seeds} seeds", table(summary))
    draw(summary, settings.out / "approximation.png")
    return report
