"""The benchmarks' peers compute the right thing, and their reports add up. Nothing is timed."""

import json
import mmap
import platform
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch
import torch.nn.functional as F

from benchmarks.__main__ import SUITES, main
from benchmarks.accuracy import forecasts as accuracy
from benchmarks.harness import limits, memory, timing
from benchmarks.harness.report import Key, Report, markdown, number
from benchmarks.harness.settings import Settings
from benchmarks.operator import cases, contenders, floors, gpu, measure, peers, suites
from benchmarks.operator.cases import Case
from benchmarks.operator.contenders import Contender
from informer_fast import probsparse_attention
from informer_fast.cli.parser import build_parser
from informer_fast.forecast.runs.folder import repeat_folder
from informer_fast.kernels import dispatch, native

SMALL = Case("cpu", torch.float64, batch=3, length=50, heads=2, head_size=8)
MIB = 2**20
needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads /proc")


@pytest.fixture
def report(tmp_path):
    return Report(Settings("cpu", (), tmp_path, rounds=3), "report")


@pytest.fixture
def known_limits(monkeypatch):
    monkeypatch.setattr(limits, "copy_bandwidth", lambda device: 3e12)
    monkeypatch.setattr(limits, "matmul_rate", lambda device, dtype: 1e13)


def results(attend, case):
    torch.manual_seed(0)
    (step,) = contenders.make_steps(attend, [cases.make_inputs(case)], backward=True)
    torch.manual_seed(1)
    return step()


def operator_with_sample(*shape):
    def attend(q, k, v):
        index = torch.randint(SMALL.length, shape)
        return probsparse_attention(q, k, v, sample_index=index, backend="reference")

    return attend


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("peer", contenders.all_peers("cpu", compiled=False), ids=str)
def test_peer_gives_the_right_output_and_gradients(peer, dense):
    case = replace(SMALL, dense=dense)
    expected = {
        "published": operator_with_sample(50, 20),
        "plain": operator_with_sample(20),
        "full": F.scaled_dot_product_attention,
        "sdpa": peers.full_attention,
    }[peer.name]
    torch.testing.assert_close(results(peer.build(case), case), results(expected, case))


def test_plain_peer_is_right_without_its_cpu_loop(monkeypatch):
    monkeypatch.setattr(peers, "_loops_over_batch", lambda x: False)
    found = results(lambda *qkv: peers.PlainByHand.apply(*qkv, torch.randint(50, (20,))), SMALL)
    torch.testing.assert_close(found, results(operator_with_sample(20), SMALL))


def test_each_variant_changes_the_call():
    def run(contender, case):
        return results(contender.build(case), case)[0]

    entries = [
        (contender, replace(case, batch=min(case.batch, 2)))
        for contender, case in suites.variant_entries("cpu", "reference", 50)
    ]
    plain = run(*entries[0])
    assert plain.transpose(1, 2).is_contiguous()
    for contender, case in entries[1:]:
        out = run(contender, case)
        assert (out.shape, out.dtype) == ((case.batch, 8, 50, case.head_size), case.dtype)
        same_work = case.variant in ("dense layout", "ProbAttention")
        assert (
            out.shape == plain.shape and torch.allclose(out.float(), plain, atol=1e-6)
        ) == same_work
        assert out.is_contiguous() == case.dense


def test_steps_keep_no_autograd_graph():
    for backward, count in ((False, 1), (True, 4)):
        (step,) = contenders.make_steps(peers.full_attention, cases.input_sets(SMALL), backward)
        assert [x.requires_grad for x in step()] == [False] * count


def test_race_interleaves_takes_medians_and_outlives_failures(report):
    calls = []
    scripts = iter([[5, 1, 2], [7], [9, 30, 8]])

    def scripted(steps):
        index, samples = len(calls), next(scripts)
        calls.append(None)
        return lambda: calls.append(index) or samples.pop()

    field = [Contender(name, lambda case: peers.full_attention) for name in ("a", "breaks", "b")]
    field.insert(1, Contender("absent", lambda case: 1 / 0))
    measure.race(report, measure.on(SMALL, field), scripted, backward=True)

    assert calls[3:] == [0, 1, 2] * 3
    saved = json.loads(report.path.read_text())
    assert {x["name"]: x["value"] for x in saved["figures"]} == {"a": 2, "b": 9}
    assert [x.split(",")[0] for x in saved["failures"]] == ["absent", "breaks"]
    report.table("Title", [{"a": "2"}])
    page = report.path.with_suffix(".md").read_text()
    assert f"torch: {torch.__version__}" in page
    assert "of 3 rounds" in page
    assert "at most 244%" in page  # (30 - 8) / 9


def test_every_suite_can_be_found():
    pytest.importorskip("transformers")
    assert all(callable(resolve_name(f"benchmarks.{name}")) for name, _ in SUITES.values())


@pytest.mark.filterwarnings("ignore:informer_fast is running CPU tensors")
@pytest.mark.parametrize("suite", ["latency", "model"])
def test_nothing_is_timed_as_ours_without_the_kernels(suite, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(native, "load", lambda name, load=native.load: load("_absent"))
    dispatch.forget_plans()
    with pytest.raises(SystemExit, match="2"):
        main([suite, "--device", "cpu", "--out", str(tmp_path)])
    assert "pip install -e ." in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_floor_is_the_slower_of_traffic_and_arithmetic(known_limits):
    case = Case("cuda", torch.bfloat16, batch=32, length=512)
    assert floors.traffic_seconds(case, True) == pytest.approx(55.92e-6, rel=1e-3)
    assert floors.traffic_seconds(case, False) == pytest.approx(22.37e-6, rel=1e-3)
    product = 2 * 256 * 35 * 512 * 64
    assert floors.floor_seconds(case, True) == pytest.approx(7 * product / 1e13)
    assert floors.operations(case, False) == 3 * product
    assert floors.operations(replace(case, masked=True), True) == 4 * product
    thin = replace(case, factor=1, dtype=torch.float32)
    assert floors.floor_seconds(thin, True) == floors.traffic_seconds(thin, True)


def test_speedups_are_against_the_best_form_of_each_peer(report, known_limits):
    floor = floors.floor_seconds(SMALL, True)
    times = {"cpu": 4, "cpu per-query": 8, "published": 100, "compiled": 14}
    for name, time in times.items():
        report.add(Key("eager", SMALL, True, name), time * floor)
    for form, time in (("slow", 40), ("fast", 12)):
        report.add(Key("eager", SMALL, True, "plain", form), time * floor)
    report.add(Key("eager", SMALL, False, "plain"), floor)
    row = suites.speedups(report, SMALL, True, "cpu")
    assert list(row.values()) == ["3", "50", "25.0x", "3.00x", "-", "12.5x", "-", "25.0%"]


def test_growth_is_relative_to_the_shortest_length(report):
    shapes = [replace(SMALL, length=length) for length in (100, 10_000)]
    for case, time, peak in zip(shapes, (1e-3, 0.15), (MIB, 100 * MIB), strict=True):
        report.add(Key("eager", case, True, "cpu"), time)
        report.add(Key("peak", case, True, "cpu"), peak)
    last = suites.growth(report, "eager", shapes, "cpu")[-1]
    assert (last["time grew"], last["memory grew"], last["L ln L grew"]) == ("150x", "100x", "200x")


def test_gpu_scorecard_judges_each_figure_by_its_target(report, known_limits):
    shapes = gpu.gpu_cases("cuda")
    microseconds = {
        ("eager", "cuda", ""): 200,
        ("eager", "published", ""): 2000,
        ("eager", "sdpa", "flash"): 300,
        ("eager", "plain", "by hand"): 900,
        ("graph_replay", "cuda", ""): 100,
        ("graph_replay", "plain", "autograd"): 700,
        ("graph_replay", "compiled", "autograd"): 450,
        ("graph_replay", "compiled", "by hand"): 600,
        ("graph_replay", "cuda per-query", ""): 350,
        ("graph_replay", "sdpa", "flash"): 400,
        ("graph_replay", "sdpa", "cudnn"): 250,
        ("host_time", "cuda", ""): 90,
        ("first_call", "cuda", ""): 6e6,
    }
    for (metric, name, form), time in microseconds.items():
        report.add(Key(metric, shapes[1], True, name, form), time * 1e-6)
    rows = gpu.scorecard(report, shapes, "cuda")
    assert [row["32, 512"] for row in rows] == [
        "10.0x (>=15 MISSED)",
        "4.50x",
        "4.50x",
        "1.50x",
        "2.50x (>=2 met)",
        "1.79x (<=2 met)",
        "3.50x (<=3 MISSED)",
        "90.0 us (<=120 met)",
        "6.00 s (<=5 MISSED)",
    ]
    assert {row["32, 96"] for row in rows} == {"-"}


def test_gpu_suite_races_every_plain_form_and_compiles_each_once(
    tmp_path, known_limits, monkeypatch
):
    compiled, compiled_ahead = [], []

    def backend(graph, inputs):
        compiled.append(graph)
        return graph

    def timer(name):
        def run_once(steps):
            assert all(x.isfinite().all() for x in steps[0]())
            return lambda: 1e-4

        run_once.__name__ = name
        return run_once

    def in_this_process(function, *args):
        compiled_ahead.append(function(*args))

    for name in ("eager", "host_time", "graph_replay"):
        monkeypatch.setattr(timing, name, timer(name))
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(gpu, "in_fresh_process", in_this_process)
    monkeypatch.setattr(gpu, "SHAPES", ((2, 24), (1, 32)))
    monkeypatch.setattr(peers, "has_neuralforecast", lambda: False)
    gpu.measure_backend(Settings("cpu", ("reference",), tmp_path), "reference")

    saved = json.loads((tmp_path / "gpu-reference.json").read_text())
    assert saved["failures"] == []
    found = Counter((x["metric"], x["name"], x["form"]) for x in saved["figures"])
    wanted = product(("eager", "graph_replay"), ("plain", "compiled"), ("autograd", "by hand"))
    assert [found[key] for key in wanted] == [2] * 8
    assert len(compiled) == len(compiled_ahead) == 4


def test_published_command_lines_parse_and_their_scores_are_averaged(monkeypatch):
    def train(command, **_):
        args = build_parser().parse_args(command[3:])
        assert (args.file, args.model, args.features) == (Path("ETTh1.csv"), "informer", "M")
        for seed in range(args.itr):
            score = args.pred_len + args.seq_len / 1000 + seed
            scores = {name: {"mse_scaled": score, "mae_scaled": 1} for name in ("model", "linear")}
            (folder := repeat_folder(args.out, seed)).mkdir()
            (folder / "metrics.json").write_text(json.dumps({"test": scores}))

    monkeypatch.setattr(accuracy.subprocess, "run", train)
    rows = accuracy.published(Path("ETTh1.csv"), ["--itr", "3"])
    assert [(row["Horizon"], row["MSE"], row["Paper's MSE"]) for row in rows] == [
        ("24", "25.048", "0.577"),
        ("48", "49.096", "0.685"),
        ("168", "169.168", "0.931"),
        ("336", "337.168", "1.128"),
        ("720", "721.336", "1.215"),
    ]


def test_tables_are_markdown():
    rows = [{"L": "96", "time": number(0.1234)}, {"L": "2048", "time": number(1234.4)}]
    assert markdown(rows).splitlines() == [
        "|    L |  time |",
        "| ---: | ----: |",
        "|   96 | 0.123 |",
        "| 2048 |  1234 |",
    ]


@needs_glibc
def test_resident_peak_sees_freed_memory_that_torch_never_held():
    def step(size):
        with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as scratch:
            scratch[:: mmap.PAGESIZE] = b"x" * (size // mmap.PAGESIZE)

    step(256 * MIB)
    assert memory.resident_peak(partial(step, 64 * MIB)) == pytest.approx(64 * MIB, rel=0.1)


@needs_glibc
def test_peak_of_full_attention_is_its_two_matrices():
    (full,) = (x for x in contenders.all_peers("cpu", compiled=False) if x.name == "full")
    case = Case("cpu", torch.float32, batch=1, length=2048, heads=4, head_size=2)
    assert measure.peak_bytes(full, case, False) == pytest.approx(128 * MIB, rel=0.1)
