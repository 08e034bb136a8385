"""The training loop: Adam, a rate schedule and early stopping, resumable from a saved state."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from informer_fast.forecast.data.windows import Windows, thinned
from informer_fast.forecast.errors import DivergenceError, UserError
from informer_fast.forecast.models.network import Network
from informer_fast.forecast.settings import Settings
from informer_fast.forecast.training.losses import Loss, validate
from informer_fast.forecast.training.process_group import ProcessGroup, data_parallel
from informer_fast.graphs import capture

_TYPE2_RATE_AFTER_EPOCH = {2: 5e-5, 4: 1e-5, 6: 5e-6, 8: 1e-6, 10: 5e-7, 15: 1e-7, 20: 5e-8}
_WARM_UP_STEPS = 20
# Each round of steps has its own seed, so a run can resume at any round with no generator's state.
# Reading the loss stalls a GPU, so that too happens once a round.
_ROUND_STEPS = 20
_SECONDS_BETWEEN_SAVES = 60.0


class Epoch(NamedTuple):
    number: int  # from 1; 0 is the state before training
    learning_rate: float
    train_loss: float | None
    validation_loss: float


@dataclass
class Progress:
    epochs: list[Epoch] = field(default_factory=list)
    step: int = 0  # within the next epoch
    loss_sum: float = 0.0

    @property
    def next_epoch(self) -> int:
        return self.epochs[-1].number + 1 if self.epochs else 1

    @property
    def best(self) -> Epoch:
        return min(self.epochs, key=lambda epoch: epoch.validation_loss)


def learning_rate(settings: Settings, epoch: int, step: int = 0, steps: int = 1) -> float:
    """For `step` of the `steps` in an epoch."""
    if settings.lradj == "type1":
        return settings.learning_rate * 0.5 ** max(epoch - 2, 0)
    if settings.lradj == "cosine":
        done, total = (epoch - 1) * steps + step, settings.train_epochs * steps
        warmed_up = min((done + 1) / min(_WARM_UP_STEPS, math.ceil(total / 10)), 1)
        return settings.learning_rate * warmed_up * (1 + math.cos(math.pi * done / total)) / 2
    reached = [rate for after, rate in _TYPE2_RATE_AFTER_EPOCH.items() if after < epoch]
    return reached[-1] if reached and settings.lradj == "type2" else settings.learning_rate


def reseed(*keys: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))


class Trainer:
    """`log` prints a line, or is None for silence. `save` is given each state to resume from."""

    def __init__(
        self,
        network: Network,
        windows: Windows,
        train: Tensor,
        validation: Tensor,
        group: ProcessGroup,
        log: Callable[[str], None] | None = None,
        save: Callable[[dict[str, Tensor]], None] | None = None,
    ) -> None:
        settings = self.settings = windows.settings
        self.network, self.windows, self.train, self.group = network, windows, train, group
        self.log, self._save = log, save
        # A short epoch gets a short validation, of about a tenth of its cost.
        most = max(settings.epoch_steps * settings.batch_size // 4, 512)
        self.validation = thinned(validation, most) if settings.epoch_steps else validation
        self.batch_size = _whole_batch(settings.batch_size, len(train), group.size)
        # As published, a last partial batch is left out; shuffling changes which windows those are.
        self.steps = min(len(train) // self.batch_size, settings.epoch_steps or len(train))
        if windows.repairs:  # a small file's epoch goes over its windows several times
            self.steps = settings.epoch_steps or self.steps

        self.progress = Progress()
        self._best_weights: dict[str, Tensor] = {}
        self._parameters = [p for p in network.parameters() if p.requires_grad]
        self._optimizer = _fused_adam(self._parameters, settings.learning_rate)
        self._loss = Loss(windows)
        self._module: nn.Module = network
        if group.size > 1:
            self._module = data_parallel(network)
        # The published sampling draws on the host, which a graph would do only once.
        can_capture = group.size == 1 and settings.sampling != "published"
        self.step = capture(self._eager_step) if can_capture else self._eager_step
        self._saved_at = time.monotonic()

    def fit(self, counts_start: bool, epochs: int | None = None) -> Progress:
        """Leaves the best weights in the network; with `counts_start` its first ones may be."""
        progress, settings = self.progress, self.settings
        if counts_start and not progress.epochs:
            self._finish_epoch(0, None)
        while (number := progress.next_epoch) <= (
            settings.train_epochs if epochs is None else epochs
        ):
            if progress.epochs and number - progress.best.number > settings.patience:
                self._tell(f"Stopping early: no epoch since {progress.best.number} was better")
                break
            self._finish_epoch(number, self.train_epoch(number))
            self._save_state()
        self.network.load_weights(self._best_weights)
        return progress

    def train_epoch(self, number: int) -> float:
        """The mean loss."""
        settings, progress = self.settings, self.progress
        random, count = np.random.default_rng([settings.seed, number]), self.steps * self.batch_size
        passes = range(-(-count // len(self.train)))
        order = np.concatenate([random.permutation(len(self.train)) for _ in passes])[:count]
        batches = self.train[torch.from_numpy(order).to(self.train.device)].view(self.steps, -1)
        self._module.train()
        mean = progress.loss_sum / self.steps
        with tqdm(
            desc=f"Epoch {number}/{settings.train_epochs}",
            total=self.steps,
            initial=progress.step,
            leave=False,
            unit="step",
            mininterval=0.5,
            disable=None if self.log else True,  # None: unless it goes to a terminal
        ) as bar:
            while (first := progress.step) < self.steps:
                reseed(settings.seed, number, first, self.group.rank)
                total = self.windows.values.new_zeros(())
                for step, batch in enumerate(batches[first : first + _ROUND_STEPS], first):
                    _set_rate(self._optimizer, learning_rate(settings, number, step, self.steps))
                    total += self.step(self.group.share(batch))
                    bar.update()
                progress.step = step + 1
                progress.loss_sum += float(self.group.total(total)) / self.group.size
                mean = progress.loss_sum / progress.step
                what = f"the training loss by step {progress.step} of epoch {number}"
                check_finite(mean, what, self.windows)
                bar.set_postfix(loss=f"{mean:.4g}", refresh=False)
                if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
                    self._save_state()
        progress.step, progress.loss_sum = 0, 0.0
        return mean

    def _eager_step(self, origins: Tensor) -> Tensor:
        self._optimizer.zero_grad()
        terms, count = self._loss.terms(self._module(self.windows.inputs(origins)), origins)
        loss = terms.sum() / count.clamp(min=1)
        loss.backward()
        if self.settings.clip_grad:
            nn.utils.clip_grad_norm_(self._parameters, self.settings.clip_grad, foreach=True)
        self._optimizer.step()
        return loss.detach()

    def validation_loss(self) -> float:
        reseed(self.settings.seed)
        return validate(self.network, self.windows, self.validation, self.group)

    def _finish_epoch(self, number: int, train_loss: float | None) -> None:
        loss = self.validation_loss()
        check_finite(loss, f"the validation loss of epoch {number}", self.windows)
        rate = learning_rate(self.settings, number, self.steps // 2, self.steps) if number else 0
        self.progress.epochs.append(Epoch(number, rate, train_loss, loss))
        if self.progress.best.number == number:
            self._best_weights = self.network.weights()
        trained = f"Epoch {number}: training loss {train_loss:.4g}," if number else "At the start:"
        self._tell(f"{trained} validation loss {loss:.4g}")

    def _tell(self, line: str) -> None:
        if self.log:
            self.log(line)

    def _save_state(self) -> None:
        if not self._save:
            return
        groups = {"now": self.network.weights(), "best": self._best_weights}
        groups |= {f"adam{i}": one for i, one in self._optimizer.state_dict()["state"].items()}
        state = {
            f"{group}/{name}": tensor.cpu().contiguous()
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }
        # The last update may have made the weights non-finite without showing in a loss.
        if all(tensor.isfinite().all() for tensor in groups["now"].values()):
            text = bytearray(json.dumps(asdict(self.progress)).encode())
            self._save(state | {"progress/json": torch.frombuffer(text, dtype=torch.uint8)})
        self._saved_at = time.monotonic()

    def restore(self, state: dict[str, Tensor]) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in state.items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = tensor.clone()
        saved: dict[str, Any] = json.loads(groups.pop("progress")["json"].numpy().tobytes())
        self.progress = Progress([Epoch(*one) for one in saved.pop("epochs")], **saved)
        try:
            self.network.load_weights(groups.pop("now"))
        except RuntimeError:
            raise UserError(
                "the unfinished run was started by a release with another network; finish it with "
                "that release, or pass --overwrite without --resume"
            ) from None
        self._best_weights = groups.pop("best", {})
        moments = {int(group.removeprefix("adam")): one for group, one in groups.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        self._tell(f"Resuming at step {self.progress.step} of epoch {self.progress.next_epoch}")


def _fused_adam(parameters: list[nn.Parameter], rate: float) -> torch.optim.Adam:
    """On a GPU the rate is a tensor, since a graph would freeze a number."""
    if not parameters[0].is_cuda:
        return torch.optim.Adam(parameters, rate, fused=True)
    on_device = torch.tensor(rate, device=parameters[0].device)
    return torch.optim.Adam(parameters, on_device, fused=True, capturable=True)


def _set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate


def _whole_batch(batch_size: int, n_windows: int, processes: int) -> int:
    if batch_size % processes:
        raise UserError(
            f"--batch_size {batch_size} must be a multiple of the {processes} processes"
        )
    if n_windows < processes:
        raise UserError(f"{n_windows} training windows are too few for {processes} processes")
    return min(batch_size, n_windows - n_windows % processes)


def check_finite(value: float, what: str, windows: Windows, is_training: bool = True) -> None:
    """Stops the run with the likely causes."""
    if math.isfinite(value):
        return
    settings = windows.settings
    causes = [f"--learning_rate {settings.learning_rate:g} may be too high"] * is_training
    if (extreme := float(windows.values.abs().max())) > 1e4:
        origin, column = divmod(int(windows.values.abs().argmax()), windows.values.shape[1])
        _, row = windows.locate(origin)
        cell = f"{windows.schema.columns[column]!r} at {windows.times[origin]}"
        causes.insert(0, f"{cell}, in row {row + 1} of the data, is {extreme:.1e} deviations out")
    if settings.inverse and is_training:
        causes.append("--inverse squares errors in the file's units, which may overflow")
    cause = "; ".join(causes) or "the weights overflow on these rows"
    raise DivergenceError(f"{what} is {value}, so nothing was saved: {cause}")
