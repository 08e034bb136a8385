"""Between our `state_dict` and the published one.

They differ in a few names, in that the published feed-forward layers are convolutions of kernel 1,
and in that a published checkpoint stores its position tables.
"""

import re
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from informer_fast.model.embedding import sinusoids

_POSITION_TABLES = ("enc_embedding.position_embedding.pe", "dec_embedding.position_embedding.pe")
_PUBLISHED_POSITIONS = 5000
_KERNEL_1_WEIGHTS = (".conv1.weight", ".conv2.weight")
_RENAMES = (
    (".value_embedding.", ".value_embedding.tokenConv."),
    (".feed_forward.expand.", ".conv1."),
    (".feed_forward.contract.", ".conv2."),
    (".conv.", ".downConv."),
)


def _published_name(name: str, embed: str) -> str:
    for ours, theirs in _RENAMES:
        name = name.replace(ours, theirs)
    table = r".\1_embed.emb." if embed == "fixed" else r".\1_embed."
    return re.sub(r"\.tables\.(\w+)\.", table, name)


def to_published(state: dict[str, Tensor], embed: str) -> dict[str, Tensor]:
    published = {}
    for name, tensor in state.items():
        name = _published_name(name, embed)
        published[name] = tensor[..., None] if name.endswith(_KERNEL_1_WEIGHTS) else tensor
    projection = state["projection.weight"]
    for name in _POSITION_TABLES:
        published[name] = sinusoids(_PUBLISHED_POSITIONS, projection.shape[1])[None].to(projection)
    return published


def adopt_published(state: dict[str, Any], prefix: str, names: list[str], embed: str) -> None:
    """Rewrite, in place, the published entries under `prefix` as those of a model with `names`."""
    our_names = {_published_name(name, embed): name for name in names}
    for key in [key for key in state if key.startswith(prefix)]:
        name = key.removeprefix(prefix).removeprefix("module.")  # saved from DataParallel
        value = state.pop(key)
        if name in _POSITION_TABLES:
            _check_positions(name, value)
            continue
        if name in our_names and name.endswith(_KERNEL_1_WEIGHTS):
            value = value.squeeze(-1)
        state[prefix + our_names.get(name, name)] = value


def convert_optimizer_state(
    published: dict[str, Any], parameters: dict[str, Any]
) -> dict[str, Any]:
    """An optimiser knows its parameters by position, and keeps tensors of their shapes."""
    sizes = [len(group["params"]) for group in published["param_groups"]]
    if sizes != [len(parameters)]:
        raise ValueError(
            f"the optimiser's state must be for one group of all {len(parameters)} parameters, "
            f"as from model.parameters(), not for groups of {sizes}"
        )
    group, state = published["param_groups"][0], {}
    # The published embeddings register their calendar tables in the reverse order.
    runs = groupby(parameters, lambda name: name.partition(".tables.")[0])
    their_order = [name for _, names in runs for name in reversed(list(names))]
    keys = dict(zip(their_order, group["params"], strict=True))
    for i, (name, parameter) in enumerate(parameters.items()):
        if entries := published["state"].get(keys[name]):
            state[i] = {key: _fitted(value, name, parameter) for key, value in entries.items()}
    settings = {key: value for key, value in group.items() if key != "param_names"}
    return {"state": state, "param_groups": [settings | {"params": list(range(len(parameters)))}]}


def _fitted(value: Any, name: str, parameter: Tensor) -> Any:
    if not isinstance(value, Tensor) or value.dim() == 0:
        return value
    if value.shape not in (parameter.shape, (*parameter.shape, 1)):
        raise ValueError(
            f"the optimiser's state is for another model: it has shape {tuple(value.shape)} "
            f"for {name}, of shape {tuple(parameter.shape)}"
        )
    return value.reshape(parameter.shape)


def _check_positions(name: str, table: Tensor) -> None:
    """We compute positions, so a checkpoint trained with other ones would forecast wrongly."""
    rows = table.detach()[0].float().cpu()
    expected = sinusoids(len(rows), rows.shape[-1], rows.device)
    if not torch.allclose(rows, expected, atol=1e-2):  # wide enough for a bfloat16 checkpoint
        raise ValueError(f"{name} is not the sine and cosine table of the published model")
