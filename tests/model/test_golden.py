"""Parity with the published code's outputs, gradients and checkpoints."""

import copy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import informer_fast
from tests.model.small import small_inputs, small_model

GOLDEN = Path(__file__).parents[1] / "golden"
# float32 rounding through a few layers whose values are of order one.
ROUNDING = {"atol": 1e-5, "rtol": 1e-5, "check_device": False}


@pytest.fixture(params=["default", "full", "odd", "stack"])
def golden(request):
    return torch.load(GOLDEN / f"model_{request.param}.pt", weights_only=True)


def untrained(golden, **options):
    kind = getattr(informer_fast, golden["model"])
    return kind(**golden["kwargs"], sampling="published", **options)


def loaded(golden, device="cpu", backend="auto", fused=True):
    model = untrained(golden, backend=backend, fused=fused)
    model.load_state_dict(golden["state_dict"])
    return model.to(device)


def run(model, golden, device):
    torch.manual_seed(golden["seed"])
    result = model(*(x.to(device) for x in golden["inputs"]))
    return result if model.output_attention else (result, None)


def check_evaluation(model, golden, device):
    out, maps = run(model.eval(), golden, device)
    assert_close(out, golden["eval_out"], **ROUNDING)
    assert_close(maps, golden.get("eval_maps"), **ROUNDING)


def check_training(model, golden, device):
    out, _ = run(model.train(), golden, device)
    assert_close(out, golden["train_out"], **ROUNDING)
    out.square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    state = {k: v for k, v in model.published_state_dict().items() if not k.endswith(".pe")}
    assert_close(state, dict(golden["after_step"]), **ROUNDING)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("check", [check_evaluation, check_training])
def test_the_fused_layers_match(golden, route, check):
    check(loaded(golden, *route), golden, route[0])


@pytest.mark.parametrize("check", [check_evaluation, check_training])
def test_the_plain_modules_match(golden, device, check):
    check(loaded(golden, device, fused=False), golden, device)


def test_published_state_dict_gives_the_checkpoint_back(golden):
    state, expected = loaded(golden).published_state_dict(), dict(golden["state_dict"])
    for name in [name for name in expected if name.endswith(".pe")]:
        # Processors may differ in the last bit of a rate, which position 5000 multiplies.
        assert_close(state.pop(name), expected.pop(name), atol=5000 * 2**-23, rtol=0)
    assert_close(state, expected, atol=0, rtol=0)


def test_a_data_parallel_checkpoint_loads_bare_or_wrapped_and_is_left_alone(golden):
    prefixed = {f"module.{name}": value for name, value in golden["state_dict"].items()}
    names = list(prefixed)
    bare, wrapped = untrained(golden), untrained(golden)
    bare.load_state_dict(prefixed)
    nn.ModuleDict({"module": wrapped}).load_state_dict(prefixed)
    assert list(prefixed) == names
    for model in (bare, wrapped):
        assert_close(model.state_dict(), loaded(golden).state_dict(), atol=0, rtol=0)


def test_our_own_state_dict_loads_into_a_model_built_on_the_meta_device(golden):
    with torch.device("meta"):
        model = untrained(golden)
    model.load_state_dict(loaded(golden).state_dict(), assign=True)
    assert_close(run(model.eval(), golden, "cpu")[0], golden["eval_out"], **ROUNDING)


def test_frozen_tables_start_as_the_published_ones():
    golden = torch.load(GOLDEN / "model_odd.pt", weights_only=True)
    tables = {k: v for k, v in untrained(golden).published_state_dict().items() if ".emb." in k}
    assert len(tables) == 10
    assert_close(tables, {name: golden["state_dict"][name] for name in tables}, **ROUNDING)


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda state: state.pop("projection.bias"), RuntimeError, "Missing.*projection.bias"),
        (lambda state: state.update(extra=torch.ones(1)), RuntimeError, "Unexpected.*extra"),
        (lambda state: state["dec_embedding.position_embedding.pe"].neg_(), ValueError, r"\.pe"),
    ],
)
def test_another_model_s_checkpoint_is_refused(edit, error, message):
    golden = torch.load(GOLDEN / "model_default.pt", weights_only=True)
    edit(golden["state_dict"])
    with pytest.raises(error, match=message):
        loaded(golden)


def test_a_published_optimiser_s_state_carries_over(golden):
    """Each moment is a function of its published weight, so one out of place shows."""
    buffers = ".pe", "running_mean", "running_var", "num_batches_tracked"
    theirs = [x.clone() for k, x in golden["state_dict"].items() if not k.endswith(buffers)]
    model = loaded(golden)

    def adam_step(weights, state=None):
        optimizer = torch.optim.Adam(weights, 1e-2)
        if state:
            optimizer.load_state_dict(copy.deepcopy(state))
        for weight in weights:
            weight.grad = weight.detach().cos() if state else weight.detach().sin()
        optimizer.step()
        return optimizer.state_dict()

    state = adam_step([x.clone() for x in theirs])
    adam_step(list(model.parameters()), model.convert_optimizer_state(state))
    adam_step(theirs, state)
    ours = model.published_state_dict()
    assert_close([ours[k] for k in golden["state_dict"] if not k.endswith(buffers)], theirs)


def test_another_model_s_optimiser_state_is_refused():
    model = small_model()
    for other, message in (
        (small_model(e_layers=1), "one group of all"),
        (small_model(d_ff=8), "expand.weight"),
    ):
        optimizer = torch.optim.Adam(other.parameters())
        other(*small_inputs()).sum().backward()
        optimizer.step()
        with pytest.raises(ValueError, match=message):
            model.convert_optimizer_state(optimizer.state_dict())
