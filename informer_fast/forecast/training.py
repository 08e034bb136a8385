"""The published training loop: Adam on the squared error, a rate schedule and early stopping."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from tqdm import tqdm

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.network import network_forecaster, run_network
from informer_fast.forecast.scores import score
from informer_fast.forecast.settings import Settings
from informer_fast.forecast.windows import Scaler, Windows
from informer_fast.model import Informer

_TYPE2_RATE_AFTER_EPOCH = {2: 5e-5, 4: 1e-5, 6: 5e-6, 8: 1e-6, 10: 5e-7, 15: 1e-7, 20: 5e-8}
# Reading the loss stalls a GPU, so it is summed on the device and read only this often.
_STEPS_BETWEEN_READS = 10


class Epoch(NamedTuple):
    number: int  # from 1
    learning_rate: float
    train_loss: float
    validation_loss: float


def learning_rate(settings: Settings, epoch: int) -> float:
    if settings.lradj == "type1":
        return settings.learning_rate * 0.5 ** max(epoch - 2, 0)
    reached = [rate for after, rate in _TYPE2_RATE_AFTER_EPOCH.items() if after < epoch]
    return reached[-1] if reached else settings.learning_rate


def fit(
    model: Informer,
    windows: Windows,
    train: range,
    validation: range,
    scaler: Scaler,
    report: Callable[[str], None],
) -> tuple[list[Epoch], Epoch]:
    """Leaves the best epoch's weights in `model`, and returns every epoch and the best one."""
    settings = windows.settings
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    # Its own generator gives every model and device the same order of batches.
    shuffler = torch.Generator().manual_seed(settings.seed)
    epochs: list[Epoch] = []
    best, best_state = Epoch(0, 0, math.inf, math.inf), {}
    for number in range(1, settings.train_epochs + 1):
        rate = optimizer.param_groups[0]["lr"] = learning_rate(settings, number)
        origins = train.start + torch.randperm(len(train), generator=shuffler)
        train_loss = _train_epoch(model, optimizer, windows, origins, scaler, number)
        scores = score(network_forecaster(model, windows), windows, validation, scaler)
        epoch = Epoch(number, rate, train_loss, scores["mse" if settings.inverse else "mse_scaled"])
        check_finite(epoch.validation_loss, f"the validation loss of epoch {number}", windows)
        epochs.append(epoch)
        report(
            f"Epoch {number}: training loss {train_loss:.4g}, "
            f"validation loss {epoch.validation_loss:.4g}"
        )
        if epoch.validation_loss <= best.validation_loss:
            best, best_state = epoch, copy.deepcopy(model.state_dict())
        elif number - best.number >= settings.patience:
            report(f"Stopping early: no epoch since {best.number} was better")
            break
    model.load_state_dict(best_state)
    return epochs, best


def _train_epoch(
    model: Informer,
    optimizer: torch.optim.Optimizer,
    windows: Windows,
    origins: torch.Tensor,
    scaler: Scaler,
    number: int,
) -> float:
    settings = windows.settings
    # As published, a last partial batch is left out; shuffling changes which windows those are.
    batches = origins.to(windows.device).split(settings.batch_size)
    batches = batches[: max(len(origins) // settings.batch_size, 1)]
    units = windows.values.new_tensor(scaler.deviation[-windows.targets.shape[1] :])
    total = windows.values.new_zeros(())
    model.train()
    label = f"Epoch {number}/{settings.train_epochs}"
    with tqdm(batches, label, leave=False, unit="step", mininterval=0.5) as progress:
        for step, batch in enumerate(progress, start=1):
            errors = run_network(model, windows, batch) - windows.truth(batch)
            loss = (errors * units if settings.inverse else errors).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
            if step % _STEPS_BETWEEN_READS == 0 or step == len(batches):
                mean = float(total) / step
                check_finite(mean, f"the training loss by step {step} of epoch {number}", windows)
                progress.set_postfix(loss=f"{mean:.4g}", refresh=False)
    return mean


def check_finite(value: float, what: str, windows: Windows) -> None:
    """Stops the run with the likely causes."""
    if math.isfinite(value):
        return
    settings = windows.settings
    causes = [f"--learning_rate {settings.learning_rate:g} may be too high"]
    if (extreme := float(windows.values.abs().max())) > 1e4:
        row = int(windows.values.abs().amax(1).argmax()) + 1
        causes.insert(0, f"row {row} of the data lies {extreme:.1e} deviations from the mean")
    if settings.inverse:
        causes.append("--inverse squares errors in the file's units, which may overflow")
    raise UserError(f"{what} is {value}, so nothing was saved: {'; '.join(causes)}")
