"""What `swap` keeps and what it reports, on stand-ins for the hosts that are not packages."""

import copy
import io
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import informer_fast
from informer_fast import swap
from tests.integrations import stand_ins
from tests.integrations.parity import assert_alike, randn, seeded, swapped
from tests.integrations.stand_ins import LibraryProbAttention, ProbAttention, library, published
from tests.model.small import small_model

HISTORY, FUTURE = randn(3, 60, 16), randn(3, 41, 16, seed=1)
HEADS = [randn(2, 50, 3, 8, seed=seed) for seed in range(3)]
ROOT = Path(__file__).parents[2]


def forecast(model):
    return model(HISTORY, FUTURE)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("options", [{}, {"scale": 0.7, "factor": np.int64(3)}, {"factor": 12}])
@pytest.mark.parametrize(("host", "layers"), [(published, 2), (library, 3)])
def test_a_seed_gives_the_hosts_numbers(host, layers, options, training, kernel_calls):
    model = host(**options).train(training)
    assert_alike(model, swapped(model), forecast)
    assert len(kernel_calls) == layers


def test_the_stand_in_and_its_swapped_copy_give_the_published_codes_outputs(monkeypatch):
    for case in torch.load(ROOT / "tests/golden/operator.pt", weights_only=True).values():
        options = case["kwargs"]
        layer = ProbAttention(options["masked"], options["factor"], options.get("scale"))
        heads = [case[name].double().transpose(1, 2) for name in "qkv"]
        for each in (layer, swapped(layer)):
            with monkeypatch.context() as patch:
                patch.setattr(torch, "randint", lambda *_, x=options["sample_index"], **__: x)
                out, _ = each(*heads, None)
            assert_close(out.transpose(1, 2).float(), case["out"])


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", [ProbAttention, LibraryProbAttention])
def test_outputs_and_maps_keep_the_hosts_layout(kind, masked):
    layer = kind(masked, 2)
    twin = swapped(layer)
    assert twin(*HEADS, None)[1] is None
    layer.output_attention = twin.output_attention = True
    call = dict(zip(("queries", "keys", "values"), HEADS, strict=True), attn_mask=None)
    assert_close(seeded(twin, **call), seeded(layer, **call), check_stride=True)


def test_the_model_keeps_its_objects_keys_hooks_and_modes():
    model, calls = published().eval(), []
    layer = model.self_attention.inner_attention.train()
    handle = layer.register_forward_hook(lambda module, *_: calls.append(module))

    def snapshot():
        modes = [(id(x), x.training) for x in model.modules()]
        return modes, list(map(id, model.parameters())), list(model.state_dict())

    before = snapshot()
    swap(model, sparsify=True)
    assert snapshot() == before
    assert isinstance(layer, ProbAttention)
    assert calls == []  # the probe fires none
    forecast(model)
    handle.remove()
    forecast(model)
    assert calls == [layer]
    assert "informer_fast" not in repr(ProbAttention())
    assert "informer_fast, sampling='published'" in repr(layer)


def test_the_report_says_what_was_replaced_and_what_was_left():
    assert str(swap(published())) == (
        "Replaced 2 layers; the same torch.manual_seed gives the host's numbers:\n"
        "  attention.inner_attention: ProbAttention of the published code\n"
        "  self_attention.inner_attention: ProbAttention of the published code\n"
        "Left 1 layer alone:\n"
        "  cross_attention: it is exact cross-attention"
    )
    report = swap(library(), sampling="shared")
    assert "differ from the host's" in str(report)
    assert all("Time-Series-Library" in kind for kind in report.replaced.values())


@pytest.mark.parametrize("sampling", ["published", "shared"])
def test_a_second_call_changes_nothing(sampling):
    model = swapped(library(), sampling=sampling).eval()
    classes, expected = list(map(type, model.modules())), seeded(forecast, model)
    report = swap(model, sampling=sampling)
    assert not report.replaced
    assert list(report.left.values()) == [f"already swapped, with {sampling=}"] * 3
    assert list(map(type, model.modules())) == classes
    assert torch.equal(seeded(forecast, model), expected)


def test_a_second_call_can_choose_the_other_sample():
    model = swapped(library()).eval()
    assert len(swap(model, sampling="shared").replaced) == 3
    assert torch.equal(forecast(model), forecast(swapped(library(), sampling="shared").eval()))


def test_the_shared_sample_repeats_in_evaluation_and_varies_in_training():
    model = swapped(published(), sampling="shared")
    assert not torch.equal(forecast(model), forecast(model))
    assert torch.equal(seeded(forecast, model), seeded(forecast, model))
    ours = published()
    for seed, layer in enumerate((ours.attention, ours.self_attention)):
        layer.inner_attention = informer_fast.ProbAttention(layer.inner_attention.mask_flag, 2)
        layer.inner_attention.eval_seed = seed
    state = torch.get_rng_state()
    assert torch.equal(forecast(model.eval()), forecast(ours.eval()))
    assert torch.equal(torch.get_rng_state(), state)


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, saved_and_loaded])
def test_a_copy_is_swapped_and_has_a_mode_of_its_own(clone):
    model = swapped(published(), sampling="shared").eval()
    twin, expected = clone(model), forecast(model)
    model.train()
    assert torch.equal(forecast(twin), expected)


def test_a_pickle_loads_in_a_process_that_never_called_swap():
    model = swapped(library(), sampling="shared").eval()
    code = (
        "import pickle, sys, torch\n"
        "model, inputs, expected = pickle.load(sys.stdin.buffer)\n"
        "torch.testing.assert_close(model(*inputs), expected)\n"
        "from informer_fast import swap; swap(torch.nn.MultiheadAttention(8, 2), sparsify=True)\n"
        "assert not {'transformers', 'neuralforecast', 'pypots'} & set(sys.modules)"
    )
    payload = pickle.dumps((model, (HISTORY, FUTURE), forecast(model).detach()))
    subprocess.run([sys.executable, "-c", code], input=payload, cwd=ROOT, check=True)


def test_a_data_parallel_replica_reads_its_own_attributes():
    replica = swapped(ProbAttention(False, 1))._replicate_for_data_parallel()
    replica.factor = 3
    assert_close(seeded(replica, *HEADS, None), seeded(ProbAttention(False, 3), *HEADS, None))


def test_a_swapped_model_compiles_and_exports():
    model = swapped(library(), sampling="shared").eval()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(forecast(compiled), forecast(model))
    program = torch.export.export(model, (HISTORY, FUTURE))
    assert str(program.graph).count("informer_fast.probsparse_attention") == 3
    assert_close(forecast(program.module()), forecast(model))


@pytest.mark.parametrize(
    "heads",
    [[HEADS[0][:, :1], *HEADS[1:]], [randn(2, 50, 1, 257)] * 3],
    ids=["one query", "wide heads"],
)
def test_calls_beyond_the_operator_run_the_hosts_forward(heads, kernel_calls):
    layer = LibraryProbAttention(False, 2)
    assert torch.equal(seeded(swapped(layer), *heads, None)[0], seeded(layer, *heads, None)[0])
    assert not kernel_calls


def test_arguments_that_the_host_ignores_are_still_ignored(kernel_calls):
    layer, call = LibraryProbAttention(False, 2), (*HEADS, torch.ones(50, 50), torch.ones(2, 1))
    assert_close(seeded(swapped(layer), *call), seeded(layer, *call))
    assert len(kernel_calls) == 1


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [(HEADS[:2], {}), ([*HEADS, None, None], {}), ([*HEADS, None], {"keys": HEADS[1]})],
)
def test_a_wrong_call_is_still_an_error(args, kwargs):
    with pytest.raises(TypeError, match="argument"):
        swapped(ProbAttention())(*args, **kwargs)


def test_models_are_found_in_lists_and_attributes_and_a_shared_layer_counts_once():
    layer = ProbAttention()
    holder = SimpleNamespace(name="x", model=nn.Sequential(layer, layer), more=[1, ProbAttention()])
    assert list(swap(holder).replaced) == ["model.0", "more.1"]
    models = [ProbAttention(), SimpleNamespace(model=ProbAttention())]
    assert list(swap(models).replaced) == ["0", "1.model"]


@pytest.mark.parametrize("model", [nn.Linear(2, 2), None, "model.pt", [], ProbAttention])
def test_finding_nothing_is_an_error(model):
    with pytest.raises(ValueError, match="nothing to swap"):
        swap(model, sparsify=True)


def test_the_error_says_what_was_found():
    with pytest.raises(ValueError, match="attention: it is exact attention, which only sparsify"):
        swap(published(self_kind=stand_ins.FullAttention))


def test_our_own_model_is_left_as_it_is():
    report = swap(small_model(), sparsify=True)
    assert not report.replaced | report.sparsified
    assert list(report.left.values()) == ["it is informer_fast's own"] * 5


@pytest.mark.parametrize("options", [{"sampling": "fast"}, {"sparsify": "no"}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        swap(published(), **options)
