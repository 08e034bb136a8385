import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from informer_fast import Informer, InformerStack
from informer_fast.kernels.sampler import draw_seed
from informer_fast.model import attention
from tests.model.small import small_inputs, small_model


@pytest.mark.parametrize(("kind", "layers"), [(Informer, 3 + 2), (InformerStack, 6 + 2)])
def test_evaluation_gives_layer_i_seed_i_and_training_draws(kind, layers, monkeypatch):
    seeds, operator = [], attention.probsparse_attention

    def recording(*args, seed, **options):
        seeds.append(seed)
        return operator(*args, seed=seed, **options)

    monkeypatch.setattr(attention, "probsparse_attention", recording)
    model = small_model(kind, fused=False)
    model.eval()(*small_inputs())
    model.train()(*small_inputs())
    assert seeds == [*range(layers), *[None] * layers]


def test_one_input_gives_one_forecast_whatever_its_batch(device):
    model, inputs = small_model().to(device).eval(), small_inputs(device)
    state = torch.get_rng_state()
    forecast = model(*inputs)
    assert torch.equal(model(*inputs), forecast)
    assert torch.equal(torch.get_rng_state(), state)
    assert_close(model(*(x[1:] for x in inputs)), forecast[1:])


def test_training_samples_anew_and_follows_the_seed(device):
    model, inputs = small_model().to(device), small_inputs(device)
    torch.manual_seed(1)
    first, second = model(*inputs), model(*inputs)
    torch.manual_seed(1)
    assert_close(model(*inputs), first)
    assert not torch.allclose(first, second, atol=1e-3)


def test_selecting_every_query_is_full_attention(device):
    sparse, full = small_model(factor=64), small_model(attn="full")
    inputs = small_inputs(device)
    assert_close(sparse.to(device)(*inputs), full.to(device)(*inputs))


def test_the_stack_returns_maps_for_each_encoder():
    _, maps = small_model(InformerStack, output_attention=True)(*small_inputs(seq_len=50))
    assert [[m.shape[2] for m in layers] for layers in maps] == [[50, 25, 13], [25, 13], [12]]


def test_the_stack_takes_its_depths_by_position():
    model = InformerStack(3, 3, 2, 64, 20, 12, 5, 16, 2, [2, 1])
    assert [len(encoder.attn_layers) for encoder in model.encoder.encoders] == [2, 1]


def test_cross_attention_maps_are_those_of_the_forecast_rows():
    model, inputs = small_model().eval(), small_inputs()
    calls = []
    for layer in model.decoder.layers:
        layer.cross_attention.inner_attention.register_forward_hook(
            lambda _, args, result: calls.append((args[2], result[0]))
        )
    model(*inputs)
    forward_calls = calls.copy()
    maps = model.cross_attention_maps(*inputs)
    for weights, (values, out) in zip(maps, forward_calls, strict=True):
        assert weights.shape == (2, 2, 12, 16)
        assert_close(torch.einsum("bhqk,bkhd->bqhd", weights, values), out[:, -12:])


@pytest.mark.parametrize(
    ("changes", "sizes"),
    [
        ({}, {"seq_len": 5001, "batch": 1}),
        ({}, {"seq_len": 1, "dec_len": 12}),
        ({}, {"batch": 0}),
        ({"d_model": 15, "n_heads": 4, "embed": "fixed", "d_ff": None}, {}),
        ({"n_heads": 1, "e_layers": 1, "embed": "learned"}, {}),
    ],
)
def test_unusual_sizes(changes, sizes):
    out = small_model(**changes).eval()(*small_inputs(**sizes))
    assert out.shape == (sizes.get("batch", 2), 12, 2)
    assert out.isfinite().all()


def test_bfloat16_autocast_stays_near_float32(device):
    # With every query selected, rounding cannot change the selection.
    model, inputs = small_model(factor=64).to(device), small_inputs(device)
    expected = model(*inputs)
    with torch.autocast(device.type, torch.bfloat16):
        out = model(*inputs)
    assert out.dtype == torch.bfloat16
    assert_close(out.float(), expected, atol=0.06, rtol=0)
    out.float().square().mean().backward()
    assert all(
        p.grad.dtype == torch.float32 and p.grad.isfinite().all() for p in model.parameters()
    )


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_converted_model_keeps_its_dtype(dtype):
    assert small_model().to(dtype)(*(x.to(dtype) for x in small_inputs())).dtype == dtype


@pytest.mark.parametrize(
    ("kind", "changes"),
    [(Informer, {"e_layers": 2, "dropout": 0.1}), (InformerStack, {"e_layers": (1, 1)})],
)
def test_a_training_step_compiles_without_a_graph_break(kind, changes, device, monkeypatch):
    # On a GPU an eager call derives its seed another way; here both must draw the same one.
    for module in ("attention", "sampler") if device.type == "cuda" else ():
        monkeypatch.setattr(f"informer_fast.kernels.{module}.draw_eager_seed", draw_seed)
    embed = "fixed" if kind is InformerStack else "timeF"
    # The fused layers draw other dropout masks than the modules that are compiled.
    model = small_model(
        kind, d_layers=1, embed=embed, fused="dropout" not in changes, **changes
    ).to(device)
    inputs = small_inputs(device)
    results = []
    for run in (model, torch.compile(model, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(3)
        out = run(*inputs)
        results.append((out, torch.autograd.grad(out.sum(), model.projection.weight)))
    assert_close(*results)


def test_new_lengths_do_not_recompile():
    model, graphs = small_model(e_layers=2, d_layers=1).eval(), []

    def counting(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counting)
    # Older versions' max_pool2d compiles once for even lengths and once for odd ones.
    for seq_len in (70, 91 if torch.__version__ >= "2.13" else 92, 300):
        inputs = small_inputs(batch=5, seq_len=seq_len)
        assert_close(compiled(*inputs), model(*inputs))
    assert len(graphs) == 1


def test_nothing_reads_a_tensor_on_the_host():
    # Meta tensors have no values, so `.item()` or a branch on data would raise.
    out = small_model(dropout=0.1).to("meta")(*small_inputs("meta"))
    out.sum().backward()
    assert out.shape == (2, 12, 2)


def test_copies_forecast_alike():
    model, inputs = small_model().eval(), small_inputs()
    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(clone(*inputs), model(*inputs))


def test_the_device_argument_moves_nothing():
    assert all(p.is_cpu for p in small_model(device=torch.device("meta")).parameters())


def test_importing_the_package_loads_nothing_heavy_beyond_torch():
    code = (
        "import sys, torch; before = set(sys.modules); import informer_fast\n"
        "heavy = {'pandas', 'triton', 'safetensors', 'matplotlib', 'sympy', 'torch._dynamo'}\n"
        "sys.exit(', '.join(heavy & set(sys.modules) - before) or None)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=Path(__file__).parents[2]
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("kind", "argument"),
    [
        (Informer, {"enc_in": 0}),
        (Informer, {"out_len": 2.5}),
        (Informer, {"label_len": -1}),
        (Informer, {"n_heads": 64}),
        (Informer, {"d_model": 1024}),
        (Informer, {"d_ff": -1}),
        (Informer, {"d_layers": 0}),
        (Informer, {"e_layers": [3, 2]}),
        (Informer, {"dropout": 1.5}),
        (Informer, {"attn": "sparse"}),
        (Informer, {"embed": "timef"}),
        (Informer, {"freq": "15min"}),
        (Informer, {"activation": "tanh"}),
        (Informer, {"sampling": "random"}),
        (Informer, {"backend": "tpu", "attn": "full"}),
        (Informer, {"fused": "no"}),
        (InformerStack, {"e_layers": 3}),
        (InformerStack, {"e_layers": (2, 0)}),
    ],
)
def test_a_wrong_argument_is_named(kind, argument):
    with pytest.raises((TypeError, ValueError), match=next(iter(argument))):
        small_model(kind, **argument)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("x_enc", lambda x: x[0]),
        ("x_enc", lambda x: x[..., :2]),
        ("x_enc", lambda x: x[:, :0]),
        ("x_enc", lambda x: x.double()),
        ("x_enc", lambda x: x.numpy()),
        ("x_enc", lambda x: x.to("meta")),
        ("x_mark_enc", lambda x: x[..., :3]),
        ("x_mark_enc", lambda x: x[:, :1]),
        ("x_mark_enc", lambda x: x + 13),
        ("x_dec", lambda x: x[:, :11]),
        ("x_mark_dec", lambda x: None),
        ("enc_self_mask", lambda _: torch.ones(1)),
        ("dec_self_mask", lambda _: torch.ones(1)),
        ("dec_enc_mask", lambda _: torch.ones(1)),
    ],
)
def test_a_wrong_input_is_named(name, spoil):
    inputs = dict(zip(("x_enc", "x_mark_enc", "x_dec", "x_mark_dec"), small_inputs(), strict=True))
    inputs[name] = spoil(inputs.get(name))
    with pytest.raises((TypeError, ValueError, IndexError), match=name):
        small_model(embed="fixed")(**inputs)


def test_batches_must_agree_and_the_stack_needs_rows_for_each_encoder():
    with pytest.raises(ValueError, match="x_dec has batch 1, but x_enc has 2"):
        small_model()(*small_inputs()[:2], *small_inputs(batch=1)[2:])
    with pytest.raises(ValueError, match=r"x_enc must have shape .* L >= 4"):
        small_model(InformerStack)(*small_inputs(seq_len=3))


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_dynamic_quantisation_stays_near_float32():
    # With every query selected, rounding cannot change the selection.
    model, inputs = small_model(factor=64).eval(), small_inputs()
    quantised = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
    expected = model(*inputs)
    assert 0 < (quantised(*inputs) - expected).norm() < 0.05 * expected.norm()
