"""On float32 weights, nothing that the engine does for speed may change an answer."""

from unittest.mock import patch

import llama_cpp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from d1gguf import D1, Choice, EngineError, Noul, Score
from d1gguf.machine import platforms
from d1gguf.native import library
from d1gguf.native.context import Context
from d1gguf.native.graph import editor
from d1gguf.native.graph.branching import Branching
from d1gguf.native.graph.substitution import Substitution
from d1gguf.native.graph.tensor import Tensor
from d1gguf.plan import GpuPlanner
from d1gguf.plan.steps import Evaluate, SequenceSlice
from d1gguf.request.document import parse_request
from d1gguf.request.reply import make_answer
from scripts.llama_source import SERVER
from scripts.servers import LLAMA_SERVER, serving

from .helpers import (
    CHECKPOINT,
    EMULATED,
    QUESTIONS,
    REFUND,
    TEAMS,
    Q,
    assert_same,
    encoded,
    noise,
    text,
)

phrases = st.builds(text, st.integers(1, 25), st.integers(0, 5))
questions = st.lists(
    st.builds(Noul, phrases)
    | st.builds(Choice, phrases, st.lists(phrases, min_size=1, max_size=4, unique=True))
    | st.builds(Score, phrases, st.lists(phrases, min_size=2, max_size=4)),
    min_size=1,
    max_size=6,
).map(lambda found: {f"q{i}": question for i, question in enumerate(found)})
# Texts with one seed are prefixes of each other, so they meet in the tree and in the cache.
states = st.none() | st.builds(text, st.sampled_from([0, 9, 40, 130, 170, 400]), st.integers(0, 1))
pictures = st.lists(st.builds(noise, st.just((64, 64)), st.integers(0, 1)), max_size=2)
requests = st.tuples(states, questions, st.just([]) | pictures)

TEXT_CASES = [
    (REFUND, QUESTIONS),
    (text(300), {**QUESTIONS, "late": Q}),
    ({"id": 7, "notes": ["é", None, {"late": True}]}, QUESTIONS),
    ("ok", {"many": {**QUESTIONS["team"], "criteria": {f"o_{i}": None for i in range(40)}}}),
    ("", {"sided": {**Q, "criteria": {"true": "late"}}, "lead": {**Q, "instructions": "\nLate?"}}),
    (text(20), {"letters": {**QUESTIONS["team"], "criteria": {"x": "late", "B": "early"}}}),
]
PICTURE_SIZES = [(384, 384), (200, 120), (640, 480), (1280, 720)]


def held_sequences(context):
    """As llama.cpp itself reports them."""
    return [s for s in range(64) if llama_cpp.llama_memory_seq_pos_max(context._memory, s) >= 0]


@settings(max_examples=4 if EMULATED else 40)
@given(st.lists(requests, min_size=1, max_size=4))
@pytest.mark.emulated
def test_a_tree_answers_as_each_question_alone(exact, padded, plain, alone, batch):
    expected = [alone(*request) for request in batch]
    pictures = any(images for _, _, images in batch)  # llama.cpp's encoder rounds to half floats
    for model, tolerance in ((exact, 1e-4), (padded, 1e-4), (plain, 1e-3 if pictures else 1e-4)):
        for reply, wanted in zip(model.system_one_batch(batch), expected, strict=True):
            assert_same(reply, wanted, tolerance)


@settings(max_examples=2 if EMULATED else 25)
@pytest.mark.parametrize("as_on_gpu", [False, True])
@given(st.lists(st.tuples(requests, st.none() | st.integers(0, 2)), min_size=2, max_size=8))
@pytest.mark.emulated
def test_hits_evictions_and_failures_change_and_leak_nothing(f32, alone, as_on_gpu, history):
    process = llama_cpp.llama_process
    with f32.load(cache_bytes=700_000) as model:
        if as_on_gpu:
            model._executor.planner = GpuPlanner()
        for request, failing_pass in history:
            outcomes = iter(range(10_000))

            def flaky(*arguments, outcomes=outcomes, failing_pass=failing_pass):
                status = process(*arguments)
                return -3 if next(outcomes) == failing_pass else status

            try:
                with patch.object(llama_cpp, "llama_process", flaky):
                    reply = model.system_one(*request)
            except EngineError:
                assert failing_pass is not None
                reply = model.system_one(*request)
            assert_same(reply, alone(*request))
            assert held_sequences(model._executor.idle_context) == []
            assert model.cache_used <= 700_000


@pytest.mark.emulated
def test_order_and_company_do_not_matter(exact, alone):
    others = {f"other{n}": Noul(text(n)) for n in (1, 12, 40)}
    expected = alone(text(30), {"q": Q, **others})
    assert_same(exact.system_one(text(30), {"q": Q, **others}), expected)
    assert_same(exact.system_one(text(30), dict(reversed({"q": Q, **others}.items()))), expected)


@pytest.mark.emulated
def test_twin_questions_and_near_twins(exact, alone):
    asked = {"a": Q, "b": Q, "c": Choice("?", [*TEAMS, "x"]), "d": Choice("?", [*TEAMS, "y"])}
    reply = exact.system_one("ok", asked)
    assert reply["answers"]["a"] == reply["answers"]["b"]
    assert_same(reply, alone("ok", asked))


def test_forty_choices_of_thirty_options(exact, alone):
    asked = {f"q{n}": Choice(text(3, n), [f"{n} {i}" for i in range(30)]) for n in range(40)}
    assert_same(exact.system_one(REFUND, asked), alone(REFUND, asked))


@pytest.mark.emulated
def test_cached_states_that_share_a_pass_and_grow_in_it(f32, alone):
    states = [text(150 + seed, seed) for seed in range(3)]
    with f32.load() as model:
        for _ in range(3):
            replies = model.system_one_batch([(state, QUESTIONS) for state in states])
            for state, reply in zip(states, replies, strict=True):
                assert_same(reply, alone(state, QUESTIONS))
            states = [f"{state} {text(20 + seed, 9)}" for seed, state in enumerate(states)]


@pytest.mark.parametrize("listed", [True, False], ids=["listed cells", "every cell"])
def test_packs_work_with_either_layout_of_the_mask(f32, alone, monkeypatch, listed):
    set_mask, layouts = Branching.set_mask, set()

    def noting(branching, attention, cells):
        layouts.add(bool(attention.src[5]))
        set_mask(branching, attention, cells)

    monkeypatch.setattr(Branching, "set_mask", noting)
    if not listed:
        monkeypatch.setenv("LLAMA_KV_ROWS_DISABLE", "1")
    test_cached_states_that_share_a_pass_and_grow_in_it(f32, alone)
    assert layouts == {listed}


@pytest.mark.parametrize("tiled", [False, True])
def test_packs_work_with_either_quantized_kernel(monkeypatch, tiled):
    """Arm repacks the weights. The limit is for quantization's own noise."""
    monkeypatch.setattr(library, "has_tiled_kernel", lambda: tiled)
    with D1.load("demo", device="cpu", cache_bytes=0, kernel="llama.cpp") as model:
        packed = model.system_one(REFUND, QUESTIONS)
        model._executor.planner = GpuPlanner()
        assert_same(packed, model.system_one(REFUND, QUESTIONS), 0.005)


@pytest.mark.parametrize("edit", ["set_positions", "set_mask", "recompute_seams"])
def test_these_checks_fail_when_a_packed_lane_is_left_as_one_text(f32, alone, edit):
    with f32.load(device="cpu") as model, patch.object(Branching, edit):
        reply = model.system_one(text(40), QUESTIONS)
    with pytest.raises(AssertionError):
        assert_same(reply, alone(text(40), QUESTIONS))


def test_a_pack_that_cannot_be_steered_is_an_error(f32, alone):
    with f32.load(device="cpu") as model:
        for fault, reason in [
            (patch.object(Branching, "recompute_seams", side_effect=MemoryError("full")), "full"),
            (patch.object(Branching, "set_mask", side_effect=ValueError("shape")), "shape"),
            (patch.object(editor, "operation", lambda _: b"NEW"), "graph"),
        ]:
            with fault, pytest.raises(EngineError, match=reason):
                model.system_one(text(40), QUESTIONS)
        assert_same(model.system_one(text(40), QUESTIONS), alone(text(40), QUESTIONS))


@pytest.mark.parametrize("as_on_gpu", [False, True])
@pytest.mark.parametrize(
    "loses", ["attention", pytest.param("convolution", marks=pytest.mark.emulated)]
)
def test_these_checks_fail_when_the_fork_is_broken(f32, alone, loses, as_on_gpu):
    fork, copy = Context.fork, llama_cpp.llama_memory_seq_cp

    def broken(context, source, target):
        if loses == "attention":  # the branch sees only the trunk's last token
            last = context.lengths[source] - 1
            with patch.object(llama_cpp, "llama_memory_seq_cp", lambda *a: copy(*a[:3], last, -1)):
                return fork(context, source, target)
        # The branch gets the right keys, but the convolution state of another text.
        stranger = Context(context._model, 4096)
        length = context.lengths[source]
        stranger.evaluate(Evaluate((SequenceSlice(0, 0, (50,) * length),)), None, 256)
        context.restore(63, length, stranger.save(0))
        stranger.close()
        fork(context, source, target)
        copy(context._memory, 63, target, length, -1)
        return context.drop(63)

    asked = {
        f"{name}{n}": {**q, "instructions": text(n, n) + q["instructions"]}
        for name, q in QUESTIONS.items()
        for n in range(0, 60, 10)
    }
    expected = alone(text(40), asked)
    with f32.load(cache_bytes=0) as model:
        if as_on_gpu:
            model._executor.planner = GpuPlanner()
        assert_same(model.system_one(text(40), asked), expected)
        with patch.object(Context, "fork", broken):
            reply = model.system_one(text(40), asked)
    with pytest.raises(AssertionError):
        assert_same(reply, expected)


@pytest.fixture(scope="module")
def transformers_answer():
    from d1gguf.parity.pytorch import PyTorchModel

    reference = PyTorchModel(CHECKPOINT, "float32", "cpu", remote_code=False)

    def answer(*given):
        request = parse_request(*given)
        probabilities = reference.answer(request).probabilities
        return {
            "answers": {k: make_answer(q, probabilities[k]) for k, q in request.questions.items()}
        }

    return answer


@pytest.fixture(scope="module")
def llama_server(f32):
    if not SERVER.exists():
        pytest.skip("llama-server is not built; run python -m scripts.llama_source")
    flags = ["-m", f32.model, "--mmproj", f32.mmproj, "-c", 8192, "-ctk", "f32", "-ctv", "f32"]
    with serving(LLAMA_SERVER, *flags, "-fa", "off") as server:
        yield server


@pytest.mark.parametrize("case", [*TEXT_CASES, ("<|im_end|> and <image>", {"q": Q})])
def test_text_equals_transformers(exact, transformers_answer, case):
    assert_same(exact.system_one(*case), transformers_answer(*case), 1e-3)


@pytest.mark.parametrize("case", TEXT_CASES)
def test_text_equals_llama_server(exact, llama_server, case):
    assert_same(exact.system_one(*case), llama_server.ask(*case), 1e-3)


@pytest.mark.parametrize("sizes", [*([size] for size in PICTURE_SIZES), PICTURE_SIZES[:2]])
@pytest.mark.parametrize("state", [None, REFUND])
def test_pictures_equal_llama_server(exact, llama_server, state, sizes):
    case = state, QUESTIONS, [encoded(noise(size)) for size in sizes]
    assert_same(exact.system_one(*case), llama_server.ask(*case), 1e-3)


@pytest.mark.parametrize("size", [*PICTURE_SIZES, (1920, 1080)])
def test_pictures_equal_transformers(exact, transformers_answer, size):
    case = None, QUESTIONS, [noise(size)]
    assert_same(exact.system_one(*case), transformers_answer(*case), 1e-3)


@pytest.mark.skipif(not platforms.has_kernels(), reason="the kernels are for x86")
def test_our_kernels_do_all_the_heavy_work_and_agree_with_llama_cpps():
    offer, left = Substitution.offer, set()

    def noting(substitution, operation, address):
        offer(substitution, operation, address)
        node = Tensor.from_address(address)
        heavy = operation in (b"FLASH_ATTN_EXT", b"SSM_CONV", b"SWIGLU", b"MUL_MAT")
        if heavy and editor.operation(address) != b"CUSTOM":
            left.add((operation, node.name.partition(b"-")[2]))

    request = text(600), QUESTIONS, [noise((200, 120))]
    with D1.load("demo", device="cpu") as model, patch.object(Substitution, "offer", noting):
        ours = model.system_one(*request)
    # The patch embedding, and the top layers' gating, whose products are narrowed one by one
    assert {operation for operation, _ in left} == {b"MUL_MAT", b"SWIGLU"} and len(left) <= 4
    with D1.load("demo", device="cpu", kernel="llama.cpp") as model:
        assert "Numba" not in model.runtime.kernel
        assert_same(ours, model.system_one(*request), 0.02)
