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
from informer_fast.forecast.models.hybrid import build_network
from informer_fast.forecast.models.network import Network
from informer_fast.forecast.results import arrays
from informer_fast.forecast.results.evaluation import Evaluation
from informer_fast.forecast.results.future import csv_bytes, forecast_frame, forecast_future
from informer_fast.forecast.results.scores import format_metrics
from informer_fast.forecast.runs import folder as run_folder
from informer_fast.forecast.runs.folder import Unfinished
from informer_fast.forecast.runs.record import json_bytes, sort_options
from informer_fast.forecast.runs.run import Data, Log, Run, name_of, silent
from informer_fast.forecast.training.devices import isolated
from informer_fast.forecast.training.fitting import fit, refit
from informer_fast.forecast.training.plan import Plan, make_plan
from informer_fast.forecast.training.process_group import ProcessGroup, joined_group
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
    log: Log = silent
    parent: Run | None = None
    group: ProcessGroup = field(default_factory=ProcessGroup)


def run_job(job: Job, options: dict[str, Any]) -> Path:
    """Trains each repetition that is not finished yet, and returns the run's folder."""
    with joined_group(job.device) as group, isolated(job.device):
        job = replace(job, group=group, log=job.log if group.rank == 0 else silent)
        options = group.lead(lambda: _opening_options(job, options))
        plan = make_plan(job.data, options, job.parent, job.device, job.log)
        settings = plan.record.settings
        folder = job.out or group.lead(lambda: _default_folder(job, plan, latest=job.resume))
        for repeat in range(settings.itr):
            record = replace(plan.record, settings=replace(settings, seed=settings.seed + repeat))
            _run_once(job, replace(plan, record=record), run_folder.repeat_folder(folder, repeat))
        if settings.itr > 1:
            group.lead(lambda: _summarise_repeats(folder, settings.itr, job.log))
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
        run_folder.check_destination(job.out, job.overwrite, job.data)
    return (stored["options"] if stored else {}) | settings | reading


def _run_once(job: Job, plan: Plan, folder: Path) -> None:
    group, unfinished = job.group, Unfinished(folder)
    with ExitStack() as stack:

        def claim() -> bool:
            if not (job.resume and run_folder.finished_request(folder) == plan.record.request):
                _check_start(job, plan.record.request, unfinished)
            stack.enter_context(unfinished.claimed())
            return _begin(job, plan.record.request, unfinished)

        if not group.lead(claim):
            job.log(f"{folder} is already finished")
            return
        try:
            _train_and_save(job, plan, unfinished)
        except DivergenceError:
            if group.rank == 0:
                unfinished.forget()  # resuming would only repeat it
            raise
    job.log(f"Saved the run in {folder}; its report is {folder / 'report.html'}")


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
    run_folder.check_destination(folder, job.overwrite, job.data)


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
    group, record = job.group, plan.record
    windows = Windows(plan.table, record.schema, record.scaler, record.settings, job.device)
    train, validation, test = (
        windows.origins(rows) for rows in zip(*(cut.parts() for cut in record.splits), strict=True)
    )
    group.lead(lambda: arrays.check_disk(windows, len(windows.sampled(test)), unfinished.path))
    torch.manual_seed(record.settings.seed)
    network = build_network(record.settings, record.schema).to(job.device)
    if plan.parent:
        network.load_weights(plan.parent.weights())
        network.freeze(record.settings.freeze)
    size = sum(parameter.numel() for parameter in network.parameters())
    job.log(f"Model: {record.settings.model}, {size:,} parameters; {record.compute}")
    notes = list(plan.table.notes)
    log_note = _also_into(notes, job.log)
    for note in windows.stray_note():
        log_note(f"Note: {note}")

    learned = windows.for_fitting([cut.validation for cut in record.splits])
    log = None if job.log is silent else job.log
    save = unfinished.save_state if group.rank == 0 else None
    trainer = Trainer(network, learned, train, validation, group, log, save)
    progress = fit(trainer, validation, plan.parent is None, group.lead(unfinished.load_state))
    shipped = network
    if record.schema.refitted_to is not None:
        job.log("Refitting on all rows, for the forecast")
        shipped = refit(
            trainer, windows.for_fitting([cut.test for cut in record.splits]), validation
        )

    def save_results() -> None:
        with unfinished.results(job.overwrite) as folder:
            result = _score(job, network, windows, test, folder)
            metrics = _write_metrics(result, progress, folder)
            _write_model(plan, shipped, network, folder)
            future = _write_future(shipped, windows, folder, log_note)
            page = result.report(name_of(job.data), record.compute, notes, metrics, future)
            (folder / "report.html").write_bytes(page)
        job.log(f"\nTest scores of epoch {progress.best.number}:\n{format_metrics(metrics)}")

    group.lead(save_results)


def _also_into(notes: list[str], log: Log) -> Log:
    def log_and_keep(note: str) -> None:
        log(note)
        notes.append(note.removeprefix("Note: "))

    return log_and_keep


def _score(job: Job, network: Network, windows: Windows, test: Tensor, folder: Path) -> Evaluation:
    count = len(windows.sampled(test))
    if not arrays.wants_arrays(windows, count):
        gigabytes = arrays.array_bytes(windows, count) / 1e9
        job.log(f"Note: pred.npy and true.npy would take {gigabytes:.1f} GB, and are left out")
    with arrays.array_files(windows, count, folder) as writer:
        return Evaluation.run(network, windows, test, job.log is not silent, writer.add)


def _write_metrics(result: Evaluation, progress: Progress, folder: Path) -> dict[str, Any]:
    network, windows = result.network, result.windows
    metrics = result.metrics() | {
        "best_epoch": progress.best.number,
        "epochs": [epoch._asdict() for epoch in progress.epochs],
    }
    (folder / "metrics.json").write_bytes(json_bytes(metrics))
    if windows.settings.output_attention:
        maps = network.encoder_maps(windows, result.origins[-1])
        named: Any = {f"encoder{i}_layer{j}": one.float().numpy() for (i, j), one in maps.items()}
        np.savez_compressed(folder / "attention.npz", **named)
    return metrics


def _write_model(plan: Plan, network: Network, scored: Network, folder: Path) -> None:
    files = {"model": network.weights()} | (
        {} if scored is network else {"scored": scored.weights()}
    )
    if network.baseline_ridge is not None:
        files["linear"] = {"ridge": network.baseline_ridge.cpu()}
    for name, tensors in files.items():
        (folder / f"{name}.safetensors").write_bytes(safetensors.torch.save(tensors))
    content = plan.record.to_json() | {"checksums": run_folder.checksums(folder)}
    (folder / "run.json").write_bytes(json_bytes(content))
    if plan.record.settings.is_published_network:
        published = network.informer.published_state_dict()
        with (folder / "checkpoint.pth").open("wb") as file:
            torch.save({name: x.cpu().contiguous() for name, x in published.items()}, file)


def _write_future(
    network: Network, windows: Windows, folder: Path, log: Log
) -> tuple[Tensor, Tensor] | None:
    try:
        origins, forecast = forecast_future(network, windows, log)
    except UserError as error:  # the model is sound, and may forecast from other rows
        log(f"Note: there is no forecast.csv, since {error}")
        return None
    (folder / "forecast.csv").write_bytes(csv_bytes(forecast_frame(windows, origins, forecast)))
    if windows.settings.do_predict:
        np.save(folder / "real_prediction.npy", arrays.as_saved(windows, forecast[..., 0], origins))
    return origins, forecast


def _summarise_repeats(folder: Path, count: int, log: Log) -> None:
    files = (run_folder.repeat_folder(folder, repeat) / "metrics.json" for repeat in range(count))
    scores = [json.loads(file.read_bytes())["test"]["model"] for file in files]
    columns = {key: [one[key] for one in scores] for key in scores[0]}
    summary: dict[str, Any] = {
        key: {"mean": statistics.mean(each), "deviation": statistics.stdev(each), "each": each}
        for key, each in columns.items()
    }
    run_folder.remove_partial_files(folder)
    run_folder.write_file(folder / "repeats.json", json_bytes(summary))
    for key, label in (("mse_scaled", "MSE"), ("mae_scaled", "MAE")):
        mean, spread = summary[key]["mean"], summary[key]["deviation"]
        log(f"Scaled test {label} over {count} seeds: mean {mean:.4g}, deviation {spread:.2g}")
