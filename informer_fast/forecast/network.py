"""The network that some settings describe, and the device and kernel that will run it."""

from functools import partial

import torch
from torch import Tensor

from informer_fast.forecast.baselines import Forecaster
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.settings import Settings
from informer_fast.forecast.windows import Windows
from informer_fast.kernels import dispatch
from informer_fast.kernels.arguments import Options
from informer_fast.kernels.problem import UnsupportedError
from informer_fast.model import Informer, InformerStack


def choose_device(use_gpu: bool = True, gpu: int | None = None) -> torch.device:
    """GPU number `gpu`, or the first; the CPU if there is none or none is wanted."""
    count = torch.cuda.device_count() if use_gpu and torch.cuda.is_available() else 0
    if gpu and not 0 <= gpu < count:
        raise UserError(f"--gpu {gpu} was asked for, but {count} GPUs are in use, numbered from 0")
    return torch.device("cuda", gpu or 0) if count else torch.device("cpu")


def build_network(settings: Settings, n_columns: int, n_targets: int, freq: str) -> Informer:
    stacked = settings.model == "informerstack"
    _check_history_length(settings, settings.s_layers if stacked else (settings.e_layers,))
    shared = ["factor", "d_model", "n_heads", "d_layers", "d_ff", "dropout", "attn", "embed"]
    shared += ["activation", "distil", "mix", "sampling", "backend"]
    try:
        return (InformerStack if stacked else Informer)(
            *(n_columns, n_columns, n_targets),
            *(settings.seq_len, settings.label_len, settings.pred_len),
            e_layers=settings.s_layers if stacked else settings.e_layers,
            freq=freq,
            **{name: getattr(settings, name) for name in shared},
        )
    except ValueError as error:
        raise UserError(str(error)) from None


def _check_history_length(settings: Settings, depths: tuple[int, ...]) -> None:
    """Each encoder needs a row, and with a batch of one BatchNorm needs two at each distilling."""
    for i, depth in enumerate(depths):
        rows = settings.seq_len >> i
        normalises_alone = settings.distil and depth > 1 and settings.batch_size == 1
        if rows < 1 or (normalises_alone and (rows - 1) >> (depth - 2) < 1):
            raise UserError(
                f"--seq_len {settings.seq_len} is too short for encoders of depth {list(depths)}, "
                "since each further layer and encoder reads half as many rows"
            )


def describe_compute(settings: Settings, device: torch.device) -> str:
    """Says what will run attention, having checked that it can."""
    dtype = torch.bfloat16 if settings.use_amp else torch.float32
    if device.type == "cuda":
        where = torch.cuda.get_device_name(device)
        if settings.use_amp and not torch.cuda.is_bf16_supported(including_emulation=False):
            raise UserError(f"--use_amp needs bfloat16, which the {where} lacks")
    else:
        where = f"threads: {torch.get_num_threads()}"
    kernel = "exact attention by torch"
    if settings.attn == "prob":
        shape = (1, settings.n_heads, settings.seq_len, settings.d_model // settings.n_heads)
        q = torch.empty((), dtype=dtype, device=device).expand(shape)
        options = Options(factor=settings.factor, backend=settings.backend)
        per_query = (settings.seq_len, 1) if settings.sampling == "published" else None
        try:
            kernel = f"ProbSparse backend: {dispatch.prepare(q, q, q, per_query, options).backend}"
        except UnsupportedError as error:
            raise UserError(str(error)) from None
    return f"{kernel}; {str(dtype).removeprefix('torch.')} on {device} ({where})"


def run_network(model: Informer, windows: Windows, origins: Tensor) -> Tensor:
    """The scaled float32 forecast, computed in mixed precision if the settings ask for it."""
    with torch.autocast(windows.device.type, torch.bfloat16, enabled=windows.settings.use_amp):
        return model(*windows.model_inputs(origins)).float()


def network_forecaster(model: Informer, windows: Windows) -> Forecaster:
    """Puts the model in evaluation mode."""
    return torch.no_grad()(partial(run_network, model.eval(), windows))
