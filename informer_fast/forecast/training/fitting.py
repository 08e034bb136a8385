"""The stages that fit each kind of model, around the trainer's epochs."""

import copy
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from informer_fast.forecast.data.repair import level_shift
from informer_fast.forecast.data.splits import FEWEST_WINDOWS
from informer_fast.forecast.data.windows import Windows, thinned
from informer_fast.forecast.models.baselines import fit_smoothing
from informer_fast.forecast.models.hybrid import MEMBERS, HybridNetwork
from informer_fast.forecast.models.legacy import LegacyNetwork
from informer_fast.forecast.models.linear import extend, fit_effects, fit_ridge
from informer_fast.forecast.training.selection import choose_forecast
from informer_fast.forecast.training.trainer import Progress, Trainer, reseed

_SAMPLED_VALUES, _CHECKED_VALUES = 2**21, 2**22
_LEAST_SHIFTS = (5.0, 8.0, 12.0, 20.0, 40.0)
_REFIT_RATE = 0.5
# The members that a blend may have, each with its share where the validation rows cannot tell.
_PRIOR = dict.fromkeys(MEMBERS, 0.0) | {"linear": 0.4, "network": 0.6}
_SHORT_PRIOR = {"smoothing": 1.0, "last_value": 0.0, "seasonal_naive": 0.0}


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
        _fit_linear_parts(network, trainer, validation, is_new)
    if not isinstance(network, HybridNetwork):
        return trainer.fit(counts_start=not is_new)

    prior = _PRIOR
    if is_short := int(windows.is_whole(train).sum()) < FEWEST_WINDOWS:
        # These have so few parameters that the training rows can judge them too.
        prior, validation = _SHORT_PRIOR, torch.cat([train, validation])
    progress = trainer.fit(counts_start=True, epochs=0 if is_short else None)
    reseed(windows.settings.seed)
    choose_forecast(network, windows, _sample(windows, validation.unique(), _CHECKED_VALUES), prior)
    trainer.team.adopt_buffers(network)
    return progress


def refit(trainer: Trainer, windows: Windows, validation: Tensor) -> HybridNetwork:
    """A copy of the scored model that has gone on to learn from all of `windows`."""
    network, settings = copy.deepcopy(trainer.network), windows.settings
    assert isinstance(network, HybridNetwork)
    origins = windows.origins([range(len(series.times)) for series in windows.table.series])
    fit_closed_forms(network, windows, trainer.train, validation, final=origins)
    if network.blend[:, -1].any():
        windows.settings = replace(
            settings,
            train_epochs=max(trainer.progress.best.number // 3, 1),
            learning_rate=_REFIT_RATE * settings.learning_rate,
        )
        further = Trainer(network, windows, origins, validation, trainer.team, trainer.say)
        for number in range(1, windows.settings.train_epochs + 1):
            further.train_epoch(number)
    return network.eval()


def _fit_linear_parts(
    network: HybridNetwork | LegacyNetwork, trainer: Trainer, validation: Tensor, is_new: bool
) -> None:
    """A fine-tuned model keeps its old ones only if they validate better."""
    if isinstance(network, LegacyNetwork):
        network.absorb_trust()
    inherited = None if is_new else (network.weights(), trainer.validation_loss())
    if isinstance(network, LegacyNetwork):
        network.ridge.copy_(network.baseline_ridge)
    else:
        fit_closed_forms(network, trainer.windows, trainer.train, validation)
    if inherited and inherited[1] <= trainer.validation_loss():
        kept = ("ridge", "input_ridge", "effects", "bounds")
        network.load_weights(
            network.weights() | {k: v for k, v in inherited[0].items() if k in kept}
        )


@torch.no_grad()
def fit_closed_forms(
    network: HybridNetwork,
    windows: Windows,
    train: Tensor,
    validation: Tensor,
    final: Tensor | None = None,
) -> None:
    """On the `final` windows if given, with the ridge's penalty chosen as it was without them."""
    seq_len, season = windows.settings.seq_len, network.seasons[0]
    origins = train if final is None else final
    seen = windows.values[torch.cat([windows.rows(origins, -1, 1).flatten(), validation])]
    network.bounds.copy_(torch.stack(torch.cat([network.bounds, seen]).aminmax(dim=0)))
    network.is_nonnegative.copy_(windows.is_nonnegative())
    if network.n_known:
        lag = season if season <= seq_len else 1
        network.effects.copy_(fit_effects(windows, thinned(origins, 2**16), lag))

    def examples(batch: Tensor, of_inputs: bool = False) -> Tensor:
        window = windows.inputs(batch)
        if window.history.isnan().any():  # the series is shorter than a history
            window = network.repaired(window, shifts=False)
        if of_inputs:
            rows = torch.cat(
                [window.history, windows.values[windows.rows(batch, 0, windows.settings.pred_len)]],
                1,
            )
            return rows[..., network.n_known : network.n_inputs]
        history, effects = network.without_effects(window)
        return torch.cat([history, windows.future(batch) - effects], dim=1)

    network.ridge.copy_(fit_ridge(windows, train, validation, examples, final))
    if network.n_known < network.n_inputs:
        inputs = partial(examples, of_inputs=True)
        network.input_ridge.copy_(fit_ridge(windows, train, validation, inputs, final))

    # What follows has few parameters, and should suit the newest rows most.
    newest = (
        validation if final is None else final[~torch.isin(final, torch.cat([train, validation]))]
    )
    sample = torch.cat([thinned(train, max(len(newest) // 2, FEWEST_WINDOWS)), newest])
    rows = torch.cat(
        [examples(x) for x in windows.batches(_sample(windows, sample, _SAMPLED_VALUES))]
    )
    history, future = rows[:, :seq_len], rows[:, seq_len:]
    shift, clarity = level_shift(history, season)
    raw, shifted = (
        (extend(x, network.ridge) - future).square().nansum(1, True)
        for x in (history, history + shift)
    )
    # Where changes of level tend to be undone, only a clearer one is followed.
    least = min(_LEAST_SHIFTS, key=lambda least: float(shifted.where(clarity > least, raw).sum()))
    network.least_shift.fill_(least)
    history = history + shift * (clarity > least)
    network.smoothing.copy_(fit_smoothing(history, future, network.seasons))


def _sample(windows: Windows, origins: Tensor, values: int) -> Tensor:
    settings = windows.settings
    per_window = windows.n_targets * (settings.seq_len // 4 + settings.pred_len)
    return thinned(origins, max(values // per_window, 32))
