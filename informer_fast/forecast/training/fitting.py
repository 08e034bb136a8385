"""The stages that fit each kind of model, around the trainer's epochs."""

import copy
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from informer_fast.forecast.data.repair import filled, level_shift
from informer_fast.forecast.data.splits import FEWEST_WINDOWS
from informer_fast.forecast.data.windows import Windows, thinned
from informer_fast.forecast.models.baselines import fit_smoothing
from informer_fast.forecast.models.hybrid import HybridNetwork
from informer_fast.forecast.models.legacy import LegacyNetwork
from informer_fast.forecast.models.linear import extend, fit_effects, fit_ridge
from informer_fast.forecast.training.selection import choose_forecast
from informer_fast.forecast.training.trainer import Progress, Trainer, reseed

_SAMPLED_VALUES, _CHECKED_VALUES = 2**21, 2**22
_LEAST_SHIFTS = (5.0, 8.0, 12.0, 20.0, 40.0)
_REFIT_RATE = 0.5
# The members that a blend may have, each with its share where the validation rows cannot tell.
_PRIOR = {"linear": 0.4, "network": 0.6, "smoothing": 0.0}
_SHORT_PRIOR = {"smoothing": 1.0}


def fit(
    trainer: Trainer, validation: Tensor, is_new: bool, state: dict[str, Tensor] | None
) -> Progress:
    """Fits the model that is scored, on the training rows. `state` is one to resume from."""
    network, windows, train = trainer.network, trainer.windows, trainer.train
    if not isinstance(network, HybridNetwork):
        network.baseline_ridge = fit_ridge(windows, train, validation)
    if state:
        trainer.restore(state)
    elif isinstance(network, HybridNetwork | LegacyNetwork):
        _start(network, trainer, validation, is_new)
    if not isinstance(network, HybridNetwork):
        return trainer.fit(counts_start=not is_new)

    prior = _PRIOR
    if is_short := is_new and int(windows.is_whole(train).sum()) < FEWEST_WINDOWS:
        # Baselines have so few parameters that training rows can validate them too.
        prior, validation = _SHORT_PRIOR, torch.cat([train, validation])
    seasons = zip(("seasonal_naive", "weekly_naive"), network.seasons, strict=False)
    repeats = [name for name, rows in seasons if 1 < rows <= windows.settings.seq_len]
    prior = prior | dict.fromkeys(["last_value", "moving_average", *repeats], 0.0)
    progress = trainer.fit(counts_start=True, epochs=0 if is_short else None)
    reseed(windows.settings.seed)
    choose_forecast(network, windows, _sample(windows, validation.unique(), _CHECKED_VALUES), prior)
    trainer.group.adopt_buffers(network)
    return progress


def refit(trainer: Trainer, windows: Windows, validation: Tensor) -> HybridNetwork:
    """A copy of the scored model that has gone on to learn from all of `windows`."""
    network, settings = copy.deepcopy(trainer.network), windows.settings
    assert isinstance(network, HybridNetwork)
    origins = windows.origins([range(len(series.times)) for series in windows.table.series])
    older = torch.cat([trainer.train, validation])
    newest = origins[~torch.isin(origins, older)]
    _fit_linear(network, windows, older, newest, origins)
    _fit_smoothing(network, windows, trainer.train, newest)
    if network.blend[:, -1].any():
        windows.settings = replace(
            settings,
            train_epochs=max(trainer.progress.best.number // 3, 1),
            learning_rate=_REFIT_RATE * settings.learning_rate,
        )
        origins = torch.cat([origins, newest, newest])  # which it has yet to learn
        further = Trainer(network, windows, origins, validation, trainer.group, trainer.log)
        for number in range(1, windows.settings.train_epochs + 1):
            further.train_epoch(number)
    return network.eval()


def _start(
    network: HybridNetwork | LegacyNetwork, trainer: Trainer, validation: Tensor, is_new: bool
) -> None:
    """Fits the closed forms. A fine-tuned model keeps its old ones if they validate better."""
    if isinstance(network, LegacyNetwork):
        network.absorb_trust()
    inherited = None if is_new else (network.weights(), trainer.validation_loss())
    if isinstance(network, HybridNetwork):
        _fit_linear(network, trainer.windows, trainer.train, validation)
    elif network.baseline_ridge is not None:
        network.ridge.copy_(network.baseline_ridge)
    if inherited and inherited[1] <= trainer.validation_loss():
        network.load_weights(inherited[0])
    if isinstance(network, HybridNetwork):
        _fit_smoothing(network, trainer.windows, trainer.train, validation)


@torch.no_grad()
def _fit_linear(
    network: HybridNetwork,
    windows: Windows,
    train: Tensor,
    validation: Tensor,
    final: Tensor | None = None,
) -> None:
    """On the `final` windows if given, with the ridge's penalty chosen as it was without them."""
    if network.n_known:
        season, rows = network.seasons[0], thinned(train if final is None else final, 2**16)
        lag = season if season <= windows.settings.seq_len else 1
        network.effects.copy_(fit_effects(windows, rows, lag))
    targets = partial(_examples, network, windows)
    network.ridge.copy_(fit_ridge(windows, train, validation, targets, final))

    def inputs(origins: Tensor) -> Tensor:
        rows = windows.rows(origins, -windows.settings.seq_len, windows.settings.pred_len)
        return windows.values[rows.clamp(min=0), network.n_known : network.n_inputs]

    if network.n_known < network.n_inputs:
        network.input_ridge.copy_(fit_ridge(windows, train, validation, inputs, final))


@torch.no_grad()
def _fit_smoothing(network: HybridNetwork, windows: Windows, train: Tensor, newest: Tensor) -> None:
    """Also fits the repairs' thresholds. Both favour the newest windows."""
    network.bounds.copy_(torch.stack(windows.values.aminmax(dim=0)))
    network.is_nonnegative.copy_(windows.is_nonnegative())
    sample = torch.cat([thinned(train, max(len(newest) // 2, FEWEST_WINDOWS)), newest])
    batches = windows.batches(_sample(windows, sample, _SAMPLED_VALUES))
    rows = torch.cat([_examples(network, windows, batch) for batch in batches])
    history, future = rows.tensor_split([windows.settings.seq_len], dim=1)
    shift, clarity = level_shift(history, network.seasons[0])
    errors = (extend(x, network.ridge) - future for x in (history, history + shift))
    raw, shifted = (error.square().nansum(1, keepdim=True) for error in errors)
    # If past level shifts mostly reverted, require a larger one.
    least = min(_LEAST_SHIFTS, key=lambda least: float(shifted.where(clarity > least, raw).sum()))
    network.least_shift.fill_(least)
    history = history + shift * (clarity > least)
    network.smoothing.copy_(fit_smoothing(history, future, network.seasons))


def _examples(network: HybridNetwork, windows: Windows, origins: Tensor) -> Tensor:
    """The targets' history and future, less what the known columns add."""
    window = windows.inputs(origins)
    if window.history.isnan().any():  # a series is shorter than the history
        window = window._replace(history=filled(window.history, network.seasons[0]))
    history, effects = network.without_effects(window)
    return torch.cat([history, windows.future(origins) - effects], dim=1)


def _sample(windows: Windows, origins: Tensor, values: int) -> Tensor:
    settings = windows.settings
    per_window = windows.n_targets * (settings.seq_len // 4 + settings.pred_len)
    return thinned(origins, max(values // per_window, 32))
