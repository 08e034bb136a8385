"""One run from start to end: train, or resume; score; and write the run folder."""

import json
import statistics
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from informer_fast.forecast.data.windows import Windows
from informer_fast.forecast.errors import DivergenceError, UserError
from informer_fast.forecast.models.hybrid import HybridNetwork, build_network
from informer_fast.forecast.models.linear import fit_ridge
from informer_fast.forecast.models.network import Network
from informer_fast.forecast.results import arrays
from informer_fast.forecast.results.evaluation import Evaluation
from informer_fast.forecast.results.future import csv_bytes, forecast_frame, forecast_future
from informer_fast.forecast.results.scores import format_metrics
from informer_fast.forecast.runs import folder as run_folder
from informer_fast.forecast.runs.folder import Unfinished
from informer_fast.forecast.runs.record import json_bytes, sort_options
from informer_fast.forecast.runs.run import Data, Run, Say, name_of, silent
from informer_fast.forecast.training.devices import isolated
from informer_fast.forecast.training.plan import Plan, make_plan
from informer_fast.forecast.training.process_group import Team, joined_team
from informer_fast.forecast.training.trainer import Progress, Trainer


@dataclass(frozen=True)
class Job:
    """Where and how to run, as against the options that decide the result."""

    data: Data
    out: Path | None
    device: torch.device
    overwrite: bool = False
    resume: bool = False
    checkpoints: Path = Path("checkpoints")
    say: Say = silent
    parent: Run | None = None
    team: Team = field(default_factory=Team)


def run_job(job: Job, options: dict[str, Any]) -> Path:
    """Trains each repetition that is not finished yet, and returns the run's folder."""
    with joined_team(job.device) as team, isolated(job.device):
        job = replace(job, team=team, say=job.say if team.rank == 0 else silent)
        options = team.lead(lambda: _opening_options(job, options))
        plan = make_plan(job.data, options, job.parent, job.device, job.say)
        settings = plan.record.settings
        folder = job.out or team.lead(lambda: _default_folder(job, plan, latest=job.resume))
        for repeat in range(settings.itr):
            record = replace(plan.record, settings=replace(settings, seed=settings.seed + repeat))
            _run_once(job, replace(plan, record=record), run_folder.repeat_folder(folder, repeat))
        if settings.itr > 1:
            team.lead(lambda: _summarise_repeats(folder, settings.itr, job.say))
    return folder


def find_run(job: Job, options: dict[str, Any]) -> Path:
    """The folder in which the same job and options were last trained."""
    if job.out:
        return job.out
    return _default_folder(job, make_plan(job.data, options, None, job.device, silent), latest=True)


def _default_folder(job: Job, plan: Plan, latest: bool) -> Path:
    stem = Path(name_of(job.data)).stem
    return run_folder.default_folder(job.checkpoints, stem, plan.record.settings, latest)


def _opening_options(job: Job, options: dict[str, Any]) -> dict[str, Any]:
    """Fails before the data is read, if it can. Resuming needs no option to be given again."""
    settings, reading = sort_options(options)
    if job.out is None:
        return settings | reading
    stored = None
    if job.resume:
        finished = None if job.overwrite else run_folder.finished_request(job.out)
        stored = Unfinished(job.out).request() or finished
    if stored is None:
        run_folder.check_destination(job.out, job.overwrite)
    return (stored["options"] if stored else {}) | settings | reading


def _run_once(job: Job, plan: Plan, folder: Path) -> None:
    team, unfinished = job.team, Unfinished(folder)
    with ExitStack() as stack:

        def claim() -> bool:
            if not (job.resume and run_folder.finished_request(folder) == plan.record.request):
                _check_start(job, plan.record.request, unfinished)
            stack.enter_context(unfinished.claimed())
            return _begin(job, plan.record.request, unfinished)

        if not team.lead(claim):
            job.say(f"{folder} is already finished")
            return
        try:
            _train_and_save(job, plan, unfinished)
        except DivergenceError:
            if team.rank == 0:
                unfinished.forget()  # resuming would only repeat it
            raise
    job.say(f"Saved the run in {folder}; its report is {folder / 'report.html'}")


def _check_start(job: Job, request: dict[str, Any], unfinished: Unfinished) -> None:
    folder = unfinished.folder
    earlier = unfinished.request() if unfinished.has_state() else None
    if earlier and not (job.resume or job.overwrite):
        raise UserError(
            f"{unfinished.path} holds an unfinished run; pass --resume to go on with it, or "
            "--overwrite to start anew"
        )
    if job.resume and not (earlier or job.overwrite):
        earlier = run_folder.finished_request(folder)
    if job.resume and earlier and earlier != request:
        ours, theirs = request["options"], earlier["options"]
        names = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
        cause = f"another --{names[0]}" if names else "other data"
        raise UserError(f"{folder} cannot be resumed: it was started with {cause}")
    run_folder.check_destination(folder, job.overwrite)


def _begin(job: Job, request: dict[str, Any], unfinished: Unfinished) -> bool:
    """Whether there is anything left to do."""
    if job.resume and run_folder.finished_request(unfinished.folder) == request:
        if unfinished.request() == request:
            unfinished.forget()  # it was killed while clearing up
        return False
    if not (job.resume and unfinished.has_state()):
        unfinished.begin(request)
    return True


def _train_and_save(job: Job, plan: Plan, unfinished: Unfinished) -> None:
    team, record = job.team, plan.record
    windows = Windows(plan.table, record.schema, record.scaler, record.settings, job.device)
    train, validation, test = (
        windows.origins(rows) for rows in zip(*(cut.parts() for cut in record.splits), strict=True)
    )
    team.lead(lambda: arrays.check_disk(windows, len(test), unfinished.path))
    torch.manual_seed(record.settings.seed)
    network = build_network(record.settings, record.schema).to(job.device)
    if plan.parent:
        network.load_weights(plan.parent.network.weights())
        network.freeze(record.settings.freeze)
    size = sum(parameter.numel() for parameter in network.parameters())
    job.say(f"Model: {record.settings.model}, {size:,} parameters; {record.compute}")

    ridge = fit_ridge(windows, train, validation)
    say = None if job.say is silent else job.say
    save = unfinished.save_state if team.rank == 0 else None
    trainer = Trainer(network, windows, train, validation, team, say, save)
    if state := team.lead(unfinished.load_state):
        trainer.restore(state)
    elif isinstance(network, HybridNetwork):
        _start_hybrid(network, trainer, validation, ridge, is_new=plan.parent is None)
    progress = trainer.fit(counts_start=isinstance(network, HybridNetwork) or bool(plan.parent))

    def save_results() -> None:
        with unfinished.results(job.overwrite) as folder:
            metrics = _write_scores(job, plan, trainer, test, ridge, progress, folder)
            _write_model(plan, network, ridge, folder)
            _write_future(network, windows, folder, job.say)
        job.say(f"\nTest scores of epoch {progress.best.number}:\n{format_metrics(metrics)}")

    team.lead(save_results)


def _start_hybrid(
    network: HybridNetwork, trainer: Trainer, validation: Tensor, ridge: Tensor, is_new: bool
) -> None:
    """A fine-tuned one keeps its linear path only if that validates better than a new one."""
    windows, train = trainer.windows, trainer.train
    inherited = None if is_new else (network.weights(), trainer.validation_loss())
    network.fit_linear_path(windows, train, validation, ridge)
    if inherited is None:
        network.fit_lags(windows, train)
    elif inherited[1] <= trainer.validation_loss():
        network.load_weights(inherited[0])
    network.widen_bounds(windows, train)


def _write_scores(
    job: Job,
    plan: Plan,
    trainer: Trainer,
    test: Tensor,
    ridge: Tensor,
    progress: Progress,
    folder: Path,
) -> dict[str, Any]:
    network, windows = trainer.network, trainer.windows
    if not arrays.wants_arrays(windows, len(test)):
        gigabytes = arrays.array_bytes(windows, len(test)) / 1e9
        job.say(f"Note: pred.npy and true.npy would take {gigabytes:.1f} GB, and are left out")
    with arrays.array_files(windows, len(test), folder) as writer:
        result = Evaluation.run(network, windows, test, ridge, job.say is not silent, writer.add)
    metrics = result.metrics() | {
        "best_epoch": progress.best.number,
        "epochs": [epoch._asdict() for epoch in progress.epochs],
    }
    if isinstance(network, HybridNetwork):
        trusts = network.trust[:, 0].tolist()
        metrics["trust"] = dict(zip(windows.schema.targets, trusts, strict=True))
    (folder / "metrics.json").write_bytes(json_bytes(metrics))
    page = result.report(name_of(job.data), plan.record.compute, plan.table.notes, metrics)
    (folder / "report.html").write_bytes(page)
    if windows.settings.output_attention:
        maps = network.encoder_maps(windows, test[-1])
        named: Any = {f"encoder{i}_layer{j}": one.float().numpy() for (i, j), one in maps.items()}
        np.savez_compressed(folder / "attention.npz", **named)
    return metrics


def _write_model(plan: Plan, network: Network, ridge: Tensor, folder: Path) -> None:
    (folder / "run.json").write_bytes(json_bytes(plan.record.to_json()))
    for name, tensors in (("model", network.weights()), ("linear", {"ridge": ridge.cpu()})):
        (folder / f"{name}.safetensors").write_bytes(safetensors.torch.save(tensors))
    if plan.record.settings.is_published_network:
        published = network.informer.published_state_dict()
        with (folder / "checkpoint.pth").open("wb") as file:
            torch.save({name: x.cpu().contiguous() for name, x in published.items()}, file)


def _write_future(network: Network, windows: Windows, folder: Path, say: Say) -> None:
    try:
        origins, forecast = forecast_future(network, windows, say)
    except UserError as error:  # the model is sound, and may forecast from other rows
        say(f"Note: there is no forecast.csv, since {error}")
        return
    (folder / "forecast.csv").write_bytes(csv_bytes(forecast_frame(windows, origins, forecast)))
    if windows.settings.do_predict:
        np.save(folder / "real_prediction.npy", arrays.as_saved(windows, forecast[..., 0], origins))


def _summarise_repeats(folder: Path, count: int, say: Say) -> None:
    files = (run_folder.repeat_folder(folder, repeat) / "metrics.json" for repeat in range(count))
    scores = [json.loads(file.read_bytes())["test"]["model"] for file in files]
    columns = {key: [one[key] for one in scores] for key in scores[0]}
    summary: dict[str, Any] = {
        key: {"mean": statistics.mean(each), "deviation": statistics.stdev(each), "each": each}
        for key, each in columns.items()
    }
    run_folder.remove_partial_files(folder)
    run_folder.write_atomically(folder / "repeats.json", json_bytes(summary))
    for key, label in (("mse_scaled", "MSE"), ("mae_scaled", "MAE")):
        mean, spread = summary[key]["mean"], summary[key]["deviation"]
        say(f"Scaled test {label} over {count} seeds: mean {mean:.4g}, deviation {spread:.2g}")
