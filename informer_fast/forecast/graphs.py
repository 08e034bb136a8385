"""A training step replayed as a CUDA graph, which removes the cost of launching its kernels.

optimizer = fused_adam(model.parameters(), 1e-4)
step = CapturedStep(lambda x, y: ...)  # zero_grad, forward, backward and optimizer.step
for x, y in batches:
    loss = step(x, y)
"""

import warnings
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

_EAGER_STEPS = 3


def fused_adam(parameters: Iterable[Tensor], rate: float) -> torch.optim.Adam:
    """On a GPU the rate is a tensor, since a graph would freeze a number; see `set_rate`."""
    parameters = list(parameters)
    if not parameters[0].is_cuda:
        return torch.optim.Adam(parameters, rate, fused=True)
    on_device = torch.tensor(rate, device=parameters[0].device)
    return torch.optim.Adam(parameters, on_device, fused=True, capturable=True)


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate


class CapturedStep:
    """Runs `step` once for each call: eagerly at first, and then by replaying its graph.

    `step` takes CUDA tensors whose shapes never change, and must not wait for the device. It sets
    gradients to None before its backward pass and, under autocast, uses `cache_enabled=False`.
    The tensor that it returns is overwritten by the next call.
    """

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._eager_steps_left = _EAGER_STEPS
        self._captured: tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor] | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        if self._eager_steps_left:
            self._eager_steps_left -= 1
            return self._warm_up(inputs)
        self._captured = self._captured or self._capture(inputs)
        graph, static_inputs, output = self._captured
        for static, new in zip(static_inputs, inputs, strict=True):
            if static.shape != new.shape:
                raise ValueError(f"the graph takes shape {static.shape}, not {new.shape}")
            static.copy_(new)
        graph.replay()
        return output

    def _warm_up(self, inputs: Iterable[Tensor]) -> Tensor:
        """Kernels compile and libraries allocate on first use, which a capture does not allow."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            output = self._step(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return output

    def _capture(
        self, inputs: Iterable[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
        """Records the step without running it."""
        graph, static_inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        with torch.cuda.graph(graph, stream=self._stream):
            output = self._step(*static_inputs)
        return graph, static_inputs, output
