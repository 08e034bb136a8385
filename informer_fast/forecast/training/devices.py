"""The device and the kernel that will run a network, and whether it has the memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from informer_fast.forecast.data.schema import Schema
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.memory import memory_limits
from informer_fast.forecast.settings import HYBRID, Settings
from informer_fast.forecast.training.process_group import local_rank, process_count
from informer_fast.kernels import dispatch
from informer_fast.kernels.arguments import MAX_HEAD_SIZE, Options
from informer_fast.kernels.counts import row_count
from informer_fast.kernels.problem import UnsupportedError


def choose_device(device: torch.device | str | None = None) -> torch.device:
    """By default a GPU if there is one: under torchrun, that of this process's local rank."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    try:
        device = torch.device(device or ("cuda" if count else "cpu"))
    except RuntimeError:
        raise UserError(f"the device must be like 'cpu' or 'cuda:0', not {device!r}") from None
    if device.type == "cpu":
        return device
    if device.type != "cuda":
        raise UserError(f"the device must be the CPU or a CUDA GPU, not {device}")
    index = local_rank() if device.index is None else device.index
    if index >= count:
        raise UserError(f"GPU {index} was asked for, but there are {count}, numbered from 0")
    return torch.device("cuda", index)


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Makes `device` the current one, and afterwards gives the caller its random state back."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.cuda.device(gpus[0] if gpus else -1), torch.random.fork_rng(gpus):
        yield


def describe_compute(settings: Settings, schema: Schema, device: torch.device) -> str:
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
        if not 1 <= (head_size := settings.d_model // settings.n_heads) <= MAX_HEAD_SIZE:
            raise UserError(
                f"--d_model {settings.d_model} and --n_heads {settings.n_heads} give heads of size "
                f"{head_size}; d_model // n_heads must be 1 to {MAX_HEAD_SIZE}"
            )
        try:
            backends = _attention_backends(settings, schema, head_size, dtype, device)
        except UnsupportedError as error:
            raise UserError(str(error)) from None
        kernel = f"ProbSparse backend: {' and '.join(backends)}"
    processes = f"; {process_count()} processes" if process_count() > 1 else ""
    return f"{kernel}; {str(dtype).removeprefix('torch.')} on {device} ({where}){processes}"


def _attention_backends(
    settings: Settings, schema: Schema, head_size: int, dtype: torch.dtype, device: torch.device
) -> list[str]:
    """Prepares each ProbSparse call of the network, and names the backends that take them."""
    encoder = Options(factor=settings.factor, backend=settings.backend)
    decoder = encoder._replace(
        masked=True, masked_fill="mean" if settings.model == HYBRID else "sum"
    )
    calls = [(length, encoder) for length in _encoder_lengths(settings)]
    calls.append((settings.label_len + settings.pred_len, decoder))
    if schema.repairs(settings):
        calls = [(settings.patches, encoder)]
    backends = set()
    for length, options in calls:
        shape = (settings.batch_size, settings.n_heads, length, head_size)
        q = torch.empty((), dtype=dtype, device=device).expand(shape)
        per_query = settings.sampling == "published"
        sample_shape = (length, row_count(length, settings.factor)) if per_query else None
        backends.add(dispatch.prepare(q, q, q, sample_shape, options).backend)
    return sorted(backends)


def _encoder_lengths(settings: Settings) -> Iterator[int]:
    """The rows that each layer attends over. An encoder with none is refused when it is built."""
    for i, depth in enumerate(settings.encoder_depths):
        length = settings.seq_len // settings.patch_len >> i
        for _ in range(depth if length else 0):
            yield length
            length = (length + 1) // 2 if settings.distil else length


def check_memory(settings: Settings, schema: Schema, n_windows: int, device: torch.device) -> None:
    """Refuses what cannot fit, before anything is allocated. Each need is a lower bound."""
    width, hidden, seq_len = settings.d_model, settings.d_ff, settings.seq_len
    encoder_rows, decoder_rows = (
        seq_len // settings.patch_len,
        settings.label_len + settings.pred_len,
    )
    layers = sum(settings.encoder_depths) + settings.d_layers
    columns = len(schema.columns)
    weights = layers * (4 * width + 2 * hidden) * width + 3 * columns * width * settings.patch_len
    layer_rows = encoder_rows * (1 if settings.distil else max(settings.encoder_depths))
    layer_rows += decoder_rows * (settings.d_layers - 1) + settings.pred_len
    per_window = layer_rows * (6 * width + hidden) + 2 * (seq_len + decoder_rows) * columns
    if schema.repairs(settings):
        per_window = (
            len(schema.targets) * settings.patches * settings.e_layers * (6 * width + hidden)
        )
    batch = min(settings.batch_size, n_windows) // process_count()
    needs = {
        # Weights, gradients and Adam's two moments.
        "the weights; lower --d_model, --d_ff or the number of layers": 16 * weights,
        "a batch; lower --batch_size, --seq_len, --pred_len or --d_ff": 4 * batch * per_window,
        "the linear fit; lower --seq_len or --pred_len": 40
        * seq_len
        * (seq_len + settings.pred_len),
        "the attention maps; lower --seq_len or leave out --output_attention": (
            8 * settings.n_heads * encoder_rows**2 * settings.output_attention
        ),
    }
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        memory = memory_limits()[0]
    weights_need, batch_need, *others = needs.values()
    if (need := max(weights_need + batch_need, *others)) > memory:
        raise UserError(
            f"this needs at least {need / 2**30:,.1f} GiB of memory, and {device} has "
            f"{memory / 2**30:,.1f} GiB. Most is for {max(needs, key=needs.__getitem__)}"
        )
