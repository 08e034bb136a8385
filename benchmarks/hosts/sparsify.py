"""What `sparsify=True` and `adapt_factors` do to two models of transformers, on the CPU.

Its parts, for --only:
  step      time and peak memory of a training step of PatchTST, exact and sparsified
  forecast  PatchTST's test error on ETTh1, trained from scratch with 512 tokens
  encoder   pretrained DistilBERT's accuracy, error and time at 512 tokens; downloads the model
"""

import copy
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM, AutoTokenizer, PatchTSTConfig, PatchTSTForPrediction

from benchmarks.harness import memory
from benchmarks.harness.isolation import in_fresh_process
from benchmarks.harness.report import Report, Row, number
from benchmarks.harness.settings import Settings
from informer_fast import adapt_factors, swap
from informer_fast.integrations.example import Example, relative_change, run_example

TOKENS, PATCH, STRIDE, HORIZON, BATCH = 512, 16, 2, 96, 16
STEP_TOKENS = (64, 512, 2048)
STEP_FORMS = ("eager", "sdpa", "sparsified")
TRAIN_END, VALIDATION_END, TEST_END = 8640, 11520, 14400
TRAINING_STEPS, TEST_WINDOWS = 600, 1024
MAX_ERRORS = (0.05, 0.2)
ENCODER = "distilbert/distilbert-base-uncased"
EXAMPLE_TEXTS, UNSEEN_TEXTS = 2, 8


def history_length(tokens: int) -> int:
    return PATCH + STRIDE * (tokens - 1)


def patchtst(tokens: int, form: str) -> Any:
    sizes = {"d_model": 32, "num_attention_heads": 2, "num_hidden_layers": 2, "ffn_dim": 64}
    patches = {"patch_length": PATCH, "patch_stride": STRIDE, "pooling_type": None}
    lengths = {"context_length": history_length(tokens), "prediction_length": HORIZON}
    settings: dict[str, Any] = sizes | patches | lengths
    model = PatchTSTForPrediction(PatchTSTConfig(**settings))
    # Version 4 refuses "sdpa" when the model is built, though its layers can run it.
    model.config._attn_implementation = "eager" if form == "eager" else "sdpa"
    if form == "sparsified":
        swap(model, sparsify=True)
    return model


def forecast(model: Any, windows: Tensor) -> Tensor:
    return model(past_values=windows[:, :-HORIZON, None]).prediction_outputs[..., 0]


def squared_error(model: Any, windows: Tensor) -> Tensor:
    return (forecast(model, windows) - windows[:, -HORIZON:]).square().mean()


def training_step(tokens: int, form: str) -> Callable[[], Any]:
    model, windows = patchtst(tokens, form), torch.randn(BATCH, history_length(tokens) + HORIZON)
    weights = [x for x in model.parameters() if x.requires_grad]
    return lambda: torch.autograd.grad(squared_error(model, windows), weights, allow_unused=True)


def step_peak(tokens: int, form: str) -> int:
    """Runs in a process of its own."""
    memory.return_freed_blocks()
    training_step(STEP_TOKENS[0] // 2, form)()  # starts the threads
    return memory.resident_peak(training_step(tokens, form))


def step_rows(report: Report) -> Iterator[Row]:
    for tokens in STEP_TOKENS:
        seconds = report.time(tokens, {form: training_step(tokens, form) for form in STEP_FORMS})
        times = {f"{form}, ms": 1e3 * x for form, x in seconds.items()}
        peaks = {f"{x}, MB": in_fresh_process(step_peak, tokens, x) / 1e6 for x in STEP_FORMS}
        yield {"Tokens": str(tokens)} | {name: number(x) for name, x in (times | peaks).items()}


def sparse_variants(exact: nn.Module, example: Example) -> Iterator[tuple[str, nn.Module, str]]:
    """Copies of a model that was trained with exact attention: a name, the copy and its factors."""
    sparse = copy.deepcopy(exact)
    swap(sparse, sparsify=True)
    yield "sparsified afterwards", sparse, "5"
    for max_error in MAX_ERRORS:
        adapted = copy.deepcopy(sparse)
        factors = adapt_factors(adapted, example, max_error).factors.values()
        yield f"adapted to {max_error}", adapted, " ".join(str(x or "exact") for x in factors)


def change(exact: nn.Module, model: nn.Module, example: Example) -> float:
    return relative_change(run_example(exact, example), run_example(model, example))


def ett_windows(path: Path) -> list[Tensor]:
    """For each part of the published split, its windows of single scaled columns."""
    values = torch.tensor(pd.read_csv(path, index_col=0).to_numpy("float32"))
    values = (values - values[:TRAIN_END].mean(0)) / values[:TRAIN_END].std(0, correction=0)
    history = history_length(TOKENS)
    starts = 0, TRAIN_END - history, VALIDATION_END - history
    parts = zip(starts, (TRAIN_END, VALIDATION_END, TEST_END), strict=True)
    return [values[a:b].unfold(0, history + HORIZON, 1).flatten(0, 1) for a, b in parts]


def evenly_spaced(windows: Tensor, count: int) -> Tensor:
    return windows[torch.linspace(0, len(windows) - 1, count).long()]


def trained(form: str, windows: Tensor, seed: int, steps: int) -> Any:
    """The first weights and the batches depend on the seed alone."""
    torch.manual_seed(seed)
    model, batches = patchtst(TOKENS, form), torch.randint(len(windows), (steps, BATCH))
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-4, total_steps=steps)
    for batch in batches:
        optimiser.zero_grad()
        squared_error(model, windows[batch]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def mean_error(model: Any, windows: Tensor) -> float:
    return statistics.fmean(squared_error(model, x).item() for x in windows.split(64))


def forecast_rows(path: Path, seeds: range, steps: int) -> Iterator[Row]:
    train, validation, test = ett_windows(path)
    test = evenly_spaced(test, TEST_WINDOWS)
    example, unseen = (partial(forecast, windows=evenly_spaced(x, 32)) for x in (validation, test))
    cells: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for seed in seeds:
        exact, sparse = (trained(form, train, seed, steps) for form in ("sdpa", "sparsified"))
        models = [("exact", exact, ""), ("trained sparsified", sparse, "5")]
        for name, model, factors in [*models, *sparse_variants(exact, example)]:
            cells[name]["Factors"].append(factors)
            cells[name]["Test MSE"].append(f"{mean_error(model, test):.3f}")
            for title, batch in (("example", example), ("unseen", unseen)):
                comparable = model is not exact and model is not sparse
                error = f"{change(exact, model, batch):.3f}" if comparable else ""
                cells[name][f"Error, {title}"].append(error)
    for name, columns in cells.items():
        yield {"PatchTST": name} | {k: ", ".join(filter(None, v)) for k, v in columns.items()}


def masked_texts() -> tuple[Tensor, Tensor, Tensor]:
    """Passages of Python's language reference: tokens, the same with 15% masked, and where."""
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    texts = [topics[name] for name in sorted(topics)]
    passages = tokenizer(texts, truncation=True, max_length=TOKENS).input_ids
    tokens = torch.tensor([x for x in passages if len(x) == TOKENS][: EXAMPLE_TEXTS + UNSEEN_TEXTS])
    hidden = torch.rand(tokens.shape, generator=torch.Generator().manual_seed(0)) < 0.15
    hidden[:, [0, -1]] = False
    return tokens, tokens.masked_fill(hidden, tokenizer.mask_token_id), hidden


@torch.no_grad()
def encoder_rows(report: Report) -> Iterator[Row]:
    exact = AutoModelForMaskedLM.from_pretrained(ENCODER).eval()
    tokens, inputs, hidden = masked_texts()
    seen, rest = slice(EXAMPLE_TEXTS), slice(EXAMPLE_TEXTS, None)

    def encode(model: Any, rows: slice) -> Tensor:
        return model.distilbert(inputs[rows]).last_hidden_state

    example = partial(encode, rows=seen)
    models = [("exact", exact, ""), *sparse_variants(exact, example)]
    times = report.time(ENCODER, {name: partial(example, model) for name, model, _ in models})
    expected = encode(exact, rest)
    for name, model, factors in models:
        guesses = torch.cat([model(x).logits.argmax(-1) for x in inputs[rest].split(1)])
        yield {
            "DistilBERT": name,
            "Factors": factors,
            "Accuracy": f"{(guesses == tokens[rest])[hidden[rest]].float().mean():.0%}",
            "Error, example": f"{change(exact, model, example):.3f}",
            "Error, unseen": f"{relative_change([expected], [encode(model, rest)]):.3f}",
            "Time, ms": number(1e3 * times[name]),
        }


def run(settings: Settings) -> Report:
    report = Report(settings, "sparsify")
    [parts] = settings.choose(("step", "forecast", "encoder"))
    if "forecast" in parts:
        rows = forecast_rows(settings.need_etth1(), range(settings.seeds), TRAINING_STEPS)
        report.table("PatchTST on ETTh1, for each seed", list(rows))
    if "step" in parts:
        report.table("A training step of PatchTST", list(step_rows(report)))
    if "encoder" in parts:
        report.table("Pretrained DistilBERT", list(encoder_rows(report)))
    return report
