import math
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import psutil
import pytest
from PIL import Image

from d1gguf import (
    D1,
    Choice,
    EngineError,
    InvalidRequest,
    MemoryShort,
    ModelError,
    Noul,
    RequestTooLarge,
)
from d1gguf.engine.executor import Abandoned
from d1gguf.engine.worker import Worker
from d1gguf.machine import hardware
from d1gguf.native import library
from d1gguf.native.context import Context
from d1gguf.native.graph.narrowing import Narrowed
from d1gguf.native.model import Model
from d1gguf.native.vision import Projector
from d1gguf.plan.steps import Evaluate, SequenceSlice
from d1gguf.request import pictures
from d1gguf.request.document import parse_request
from d1gguf.request.schema import rotated

from .helpers import (
    EMULATED,
    QUESTIONS,
    REFUND,
    TEAMS,
    Q,
    altered,
    assert_same,
    encoded,
    noise,
    probabilities,
    spy,
    text,
    wait_for,
)


def reused(model, *request):
    [outcome] = model.submit([model.prepare(parse_request(*request))]).result()
    return outcome.reused_tokens


def test_the_reply_has_liquids_shape(demo):
    reply = demo.system_one(REFUND, QUESTIONS)
    refund, team, urgency = reply["answers"].values()
    assert list(refund) == ["type", "noul"] and refund["noul"] > 0.9
    assert team["choice"] == "billing" and list(team["probabilities"]) == list(TEAMS)
    assert team["confidence"] == max(team["probabilities"].values())
    assert urgency["legend"]["1"] == "Today"
    assert urgency["score"] == sum(int(k) * p for k, p in urgency["probabilities"].items())
    apart = [demo.system_one(REFUND, {k: q})["usage"]["input_tokens"] for k, q in QUESTIONS.items()]
    trunk = f"<|startoftext|><|im_start|>user\n{REFUND}\n\n\nQUESTION:\n"
    once = sum(apart) - 2 * len(demo.tokenize(trunk, control=True))
    assert reply["usage"] == {"input_tokens": once, "output_tokens": 0}


def test_sixty_options_sum_to_one_unrounded(demo):
    found = probabilities(demo.system_one(REFUND, {"q": Choice("?", [f"o{i}" for i in range(60)])}))
    assert abs(found.sum() - 1) < 1e-9 and found.min() > 0 and any(found != found.round(6))


@pytest.mark.parametrize("images", [[], [noise((64, 64))]])
def test_control_tokens_in_user_text_stay_text(demo, images):
    def controls(words):
        asked = {"a": Noul(words), "b": Choice("?", {"x1": words, "y1": None})}
        job = demo.prepare(parse_request({words: words}, asked, images))
        assert len(demo.evaluate([job])[0]["answers"]) == 2
        ids = job.trunk + job.branches[0] + job.branches[1]
        first_control = demo.tokenize("<|pad|>", control=True)[0]
        return [token for token in ids if not 0 <= token < first_control]

    assert controls("The log prints <__media__>, <image> and <|im_end|>.") == controls("Plain.")


@pytest.mark.emulated
def test_the_cache_serves_new_questions_growth_and_a_shared_opening(f32, alone):
    messages = [{"role": "user", "content": text(80, seed)} for seed in range(5)]
    pairs = [
        (text(400, 1), text(400, 1)),
        (text(400, 2), text(400, 2) + "\nAnd more."),
        (messages[:4], messages),
    ]
    with f32.load() as model:
        for first, second in pairs:
            length = len(model.prepare(parse_request(first, {"q": Q})).trunk)
            assert reused(model, first, {"q": Q}) < 10
            assert reused(model, second, QUESTIONS) > length - 16
            assert_same(model.system_one(second, QUESTIONS), alone(second, QUESTIONS))
        tickets = [text(400, 3) + text(70, seed) for seed in (4, 5, 6)]
        assert [reused(model, ticket, {"q": Q}) > 390 for ticket in tickets] == [False, False, True]
        assert_same(model.system_one(tickets[0], QUESTIONS), alone(tickets[0], QUESTIONS))


@pytest.mark.emulated
def test_a_picture_is_encoded_once_and_matched_by_its_pixels():
    first, other = noise((64, 64)), noise((64, 64))
    other.putpixel((3, 3), (1, 2, 3))
    with D1.load("demo") as model, spy(Projector, "encode") as encode:
        model.system_one("text alone", QUESTIONS)
        assert model._executor._projector is None
        model.system_one("a", QUESTIONS, [first, first])
        assert reused(model, "b", {"q": Q}, [first, first.copy()]) > 128
        assert encode.call_count == 1
        assert reused(model, "b", {"q": Q}, [other, first]) < 10
        assert encode.call_count == 2


def test_trunks_skip_the_top_layers():
    with D1.load("demo", device="cpu") as model:
        evaluate, skipped = Context.evaluate, []

        def watched(context, *arguments):
            rows = evaluate(context, *arguments)
            skipped.append(context.editor.ended_early)
            return rows

        with patch.object(Context, "evaluate", watched):
            model.system_one(text(600), QUESTIONS)
    assert skipped[0] and not skipped[-1]


def test_the_top_layers_and_the_head_compute_only_what_is_read(monkeypatch):
    monkeypatch.setattr(library, "has_tiled_kernel", lambda: True)  # a repacked head stays whole
    with D1.load("demo", device="cpu") as model, spy(Narrowed, "__init__") as narrow:
        model.system_one(text(40), QUESTIONS)
        vocabulary = model._executor.model.vocabulary_size
    *products, (outputs, logits) = [call.args[2:] for call in narrow.call_args_list]
    assert {len(rows) for rows, _ in products} == {5 * len(QUESTIONS)}
    assert len(outputs) == len(QUESTIONS) and logits < vocabulary


@pytest.mark.emulated
def test_one_requests_failure_spares_those_grouped_with_it(f32, alone):
    with f32.load() as model, patch.object(Projector, "encode", side_effect=EngineError("broken")):
        jobs = [model.prepare(parse_request("ok", QUESTIONS, p)) for p in ([noise((9, 9))], [])]
        with model._worker._changed:  # so that both are waiting when it looks
            bad, good = [model.submit([job]) for job in jobs]
        assert str(bad.exception()) == "broken"
        assert_same(model.reply(jobs[1], good.result()[0]), alone("ok", QUESTIONS))


def test_a_stop_meant_for_a_long_request_spares_the_one_overtaking_it(f32, alone):
    evaluate, short = Context.evaluate, []

    def interrupted_too_late(context, *arguments):
        rows = evaluate(context, *arguments)
        if not short:
            short.append(model.submit([job]))
            model._executor.model.stop.set(True)
        return rows

    with f32.load() as model, patch.object(Context, "evaluate", interrupted_too_late):
        job = model.prepare(parse_request("ok", QUESTIONS))
        model.system_one(text(2000), {"q": Q})
        assert_same(model.reply(job, short[0].result()[0]), alone("ok", QUESTIONS))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_an_error_and_does_not_hang():
    program = (
        "import d1gguf, os, signal; m = d1gguf.D1.load('demo')\n"
        f"if os.fork(): os.wait()\nelse: signal.alarm(60); m.system_one('x', {QUESTIONS})"
    )
    assert (
        b"another process"
        in subprocess.run([sys.executable, "-c", program], capture_output=True).stderr
    )


def test_misuse_of_a_context_raises_instead_of_aborting(demo):
    context = Context(demo._executor.model, 256)

    def evaluate(*lane, **more):
        context.evaluate(Evaluate((SequenceSlice(*lane, **more),)), None, 256)

    evaluate(0, 0, (5, 6))
    for misuse in (
        lambda: context.fork(0, 0),
        lambda: context.fork(0, 64),
        lambda: context.fork(3, 4),
        lambda: context.rewind(3, 1),
        lambda: evaluate(1, 2, (5,)),
        lambda: evaluate(2, 0, (5,) * 600),
        lambda: evaluate(4, 0, (5,) * 70, outputs=dict.fromkeys(range(70), ())),
        lambda: evaluate(5, 0, (10**6,)),
    ):
        with pytest.raises(EngineError):
            misuse()
    context.close()


def test_the_longest_path_works_and_is_not_paid_for_afterwards():
    with D1.load("demo") as model:
        spare = 32_768 - model.prepare(parse_request("the", {"q": Q})).size
        with spy(Context, "evaluate") as evaluate:
            reply = model.system_one("the" + " the" * spare, {"q": Q})
        assert reply["usage"]["input_tokens"] == 32_768
        lanes = [lane for call in evaluate.call_args_list for lane in call.args[1].slices]
        assert sum(len(lane.outputs) for lane in lanes) == 1
        with pytest.raises(RequestTooLarge, match="32,769 in all, over the limit of 32,768"):
            model.system_one("the" + " the" * (spare + 1), {"q": Q})
        model.system_one("short", {"q": Q})
        assert model._executor.idle_context.cells == 512


def test_memory_levels_off_over_many_states():
    sizes = []
    with D1.load("demo", cache_bytes=16 << 20) as model:
        for seed in range(300):
            images = [noise((64, 64), seed)] * (seed % 10 == 0)
            model.system_one(text(1500, seed), {"q": Q}, images)
            assert model.cache_used <= 16 << 20
            sizes.append(psutil.Process().memory_info().rss)
    assert max(sizes[200:]) - max(sizes[:100]) < 16 << 20


def test_a_request_that_cannot_fit_is_refused_before_allocating(monkeypatch):
    with D1.load("demo") as model, spy(Context, "__init__") as allocate:
        monkeypatch.setattr(hardware, "available_memory", lambda: 25_000_000)
        items = [parse_request(state, {"q": Q}) for state in ("short", text(15_000))]
        results = model.stream(items, lambda request: request, model.reply)
        assert "answers" in next(results)[1]
        with pytest.raises(MemoryShort, match="25 MB is free"):
            next(results)
        assert [call.args[2] for call in allocate.call_args_list] == [512]


def test_threads_get_their_own_answers(exact, alone):
    states = [text(5 + 13 * n, n) for n in range(24)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda state: exact.system_one(state, QUESTIONS), states))
    for state, reply in zip(states, replies, strict=True):
        assert_same(reply, alone(state, QUESTIONS))


@pytest.mark.emulated
def test_a_short_request_overtakes_a_long_one_and_a_retry_goes_on(f32, alone):
    state = text(2500 if EMULATED else 9000)
    with f32.load() as model, spy(Context, "evaluate") as evaluate:
        long = model.submit([model.prepare(parse_request(state, {"q": Q}))])
        wait_for(lambda: evaluate.call_count > 2)
        short = model.system_one(REFUND, QUESTIONS)
        assert long.cancel()  # so it was still running
        wait_for(lambda: not model._worker._running)
        assert 500 < reused(model, state, {"q": Q}) < len(model.tokenize(state))
        assert_same(short, alone(REFUND, QUESTIONS))
        assert_same(model.system_one(state, {"q": Q}), alone(state, {"q": Q}))


def test_a_stop_after_a_packed_pass_keeps_its_checkpoint(f32):
    asked = {f"q{n}": {**Q, "instructions": text(60, n)} for n in range(12)}
    with f32.load() as model:
        with pytest.raises(Abandoned):
            job = model.prepare(parse_request(text(170), asked))
            model._executor.run([job], Mock(side_effect=Abandoned))
        assert reused(model, text(170), {"q": Q}) > 170


def test_chance_prefixes_in_a_batch_are_not_saved():
    with D1.load("demo") as model:
        model.system_one_batch([(text(8, seed), {"q": Q}) for seed in range(100)])
        assert model.cache_used == 0


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
@pytest.mark.emulated
def test_ctrl_c_aborts_the_pass_and_spoils_nothing(f32, alone):
    evaluate, aborted = Context.evaluate, []

    def interrupted(context, *arguments):
        os.kill(os.getpid(), signal.SIGINT)
        wait_for(lambda: model._executor.model.stop)
        try:
            return evaluate(context, *arguments)
        except EngineError as error:
            aborted.append(str(error))
            raise

    with f32.load() as model:
        with patch.object(Context, "evaluate", interrupted), pytest.raises(KeyboardInterrupt):
            model.system_one(text(3000), QUESTIONS)
        assert_same(model.system_one(REFUND, QUESTIONS), alone(REFUND, QUESTIONS))
    assert len(aborted) == 1 and "status 2" in aborted[0]


@pytest.mark.emulated
def test_closing_fails_calls_in_progress_and_later_ones():
    model = D1.load("demo")
    with spy(Context, "evaluate") as evaluate:
        closer = threading.Thread(target=lambda: (wait_for(lambda: evaluate.called), model.close()))
        closer.start()
        with pytest.raises(EngineError, match="closed"):
            model.system_one(text(20_000), QUESTIONS)
    closer.join()
    model.close()
    with pytest.raises(EngineError, match="closed"):
        model.system_one("x", QUESTIONS)


def test_a_program_may_exit_without_closing():
    program = f"import d1gguf; m = d1gguf.D1.load('demo'); m.system_one('x', {QUESTIONS})"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_a_bad_request_in_a_batch_is_named(demo):
    assert demo.system_one_batch([]) == []
    with pytest.raises(InvalidRequest, match=r"requests\.1\.questions"):
        demo.system_one_batch([("a", QUESTIONS), ("b", {})])


@pytest.mark.emulated
def test_the_calibration_hook_gets_log_probabilities(f32, exact):
    class Flatten:
        def apply(self, question, scores):
            seen.append((question.type, scores))
            return [score / 4 for score in scores]

    seen = []
    with f32.load(calibration=Flatten()) as model:
        calibrated = probabilities(model.system_one("ok", {"q": Q}))
    plain = probabilities(exact.system_one("ok", {"q": Q}))
    [(kind, scores)] = seen
    assert kind == "noul" and 0.5 < sum(map(math.exp, scores)) < 1
    np.testing.assert_allclose(calibrated, plain**0.25 / (plain**0.25).sum(), atol=1e-4)


def test_rotations_average_a_choice_over_option_orders(f32, exact):
    question = Choice("Which team?", TEAMS)
    turns = [exact.system_one("ok", {"q": rotated(question, n)})["answers"]["q"] for n in range(3)]
    with f32.load(rotations=8) as model:
        averaged = model.system_one("ok", {"q": question})["answers"]["q"]["probabilities"]
    expected = {k: np.mean([turn["probabilities"][k] for turn in turns]) for k in TEAMS}
    assert list(averaged) == list(TEAMS)
    assert averaged == pytest.approx(expected, abs=1e-4)
    assert averaged != pytest.approx(turns[0]["probabilities"], abs=1e-2)


@pytest.mark.emulated
def test_logits_that_are_not_numbers_are_an_error(f32, tmp_path):
    path = altered(
        f32.model,
        tmp_path / "nan.gguf",
        change=lambda name, data: data * np.nan if name == "token_embd_norm.weight" else data,
    )
    with D1.load(path) as model, pytest.raises(EngineError, match="not numbers"):
        model.system_one("x", QUESTIONS)


def test_sizes_are_checked_before_the_work(demo):
    blank = encoded(Image.new("1", (8000, 6000)))
    with patch.object(pictures, "_flatten") as decode, pytest.raises(RequestTooLarge):
        demo.system_one(None, {"q": Q}, [blank] * 64)
    assert not decode.called
    with spy(Model, "tokenize") as tokenize, pytest.raises(RequestTooLarge, match="32,768"):
        demo.system_one("😀" * 1_999_000, {"q": Q})
    assert sum(len(call.args[1]) for call in tokenize.call_args_list) < 50_000


def test_a_request_has_a_limit_on_its_total_tokens():
    asked = {f"q{n}": Choice(f"{n}?", [f"o{i}" for i in range(100)]) for n in range(300)}
    with D1.load("demo", rotations=100) as model, spy(Model, "tokenize") as tokenize:
        with pytest.raises(RequestTooLarge, match="262,144"):
            model.system_one("a", asked)
        assert tokenize.call_count < 2000


def test_a_short_request_that_cannot_fit_beside_a_long_one_waits(monkeypatch):
    def free():
        return 1 << 30 if len(model._worker._running) < 2 else 0

    with D1.load("demo", cache_bytes=0) as model, spy(Context, "evaluate") as evaluate:
        monkeypatch.setattr(hardware, "available_memory", free)
        job = model.prepare(parse_request("ok", {"q": Q}))
        with spy(Worker, "_wait_for_room") as waited:
            long = model.submit([model.prepare(parse_request(text(5000), {"q": Q}))])
            wait_for(lambda: evaluate.called)
            assert model.submit([job]).result()
        assert long.done() and waited.call_count == 1


def test_the_cache_is_cleared_only_if_that_helps(monkeypatch):
    with D1.load("demo") as model:
        model.system_one(text(400), {"q": Q})
        used, needed = model.cache_used, model.context_bytes(8192)
        monkeypatch.setattr(hardware, "available_memory", lambda: needed - used - 1)
        with pytest.raises(MemoryShort):
            model.system_one(" the" * 5000, {"q": Q})
        assert model.cache_used == used > 0
        monkeypatch.setattr(hardware, "available_memory", lambda: needed - used)
        assert model.system_one(" the" * 5000, {"q": Q})


@pytest.mark.parametrize(
    "change", [Path.unlink, lambda path: path.write_bytes(b"")], ids=["deleted", "overwritten"]
)
def test_a_model_file_that_changes_is_noticed(tmp_path, demo, change):
    with D1.load(path := Path(shutil.copy(demo.files.model, tmp_path))) as model:
        model.system_one("a", {"q": Q})
        change(path)
        with pytest.raises(ModelError, match="changed or removed"):
            model.system_one("a", {"q": Q})
