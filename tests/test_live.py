"""Answers that must not wait: live sources, pipes and asyncio."""

import asyncio
import io
import json
import os
import queue
import signal
import sqlite3
import subprocess
import threading
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image
from pydantic import BaseModel

from d1gguf import D1, EngineError, InvalidRequest
from d1gguf.engine.executor import Executor
from d1gguf.native.context import Context

from .helpers import (
    COMMAND,
    QUESTIONS,
    REFUND,
    ROOT,
    Q,
    assert_same,
    encoded,
    noise,
    spy,
    text,
    wait_for,
    write_lines,
)


class Refund(BaseModel):
    refund: bool


def test_what_has_arrived_is_answered_and_what_is_ready_is_batched(exact, alone):
    arriving, taken = queue.SimpleQueue(), []

    def source():
        while state := arriving.get(timeout=120):
            yield state, {"q": Q}
            taken.append(state)

    replies = exact.system_one_iter(source())
    with spy(Executor, "run") as passes:
        for seed in range(3):
            arriving.put(text(9, seed))
            assert_same(next(replies), alone(text(9, seed), {"q": Q}))
        for seed in range(20):
            arriving.put(text(7, seed))
        wait_for(lambda: len(taken) == 23)
        burst = [next(replies) for _ in range(20)]
    sizes = [len(call.args[1]) for call in passes.call_args_list if call.args[0] is exact._executor]
    assert sizes == [1, 1, 1, 20]
    assert_same(burst[-1], alone(text(7, 19), {"q": Q}))
    arriving.put(None)
    assert list(replies) == []


def test_a_bad_frame_is_yielded_and_a_reused_buffer_is_not_confused(exact):
    def camera():
        buffer = np.empty((64, 64, 4), np.uint8)
        for seed in range(4):
            buffer[:] = noise((64, 64), seed).convert("RGBA")
            yield None, {"q": Q}, b"torn" if seed == 1 else buffer

    results = list(exact.system_one_iter(camera(), yield_errors=True))
    assert isinstance(results[1], InvalidRequest) and "requests.1.images" in str(results[1])
    for seed in (0, 2, 3):
        assert_same(results[seed], exact.system_one(None, {"q": Q}, noise((64, 64), seed)))


@pytest.mark.parametrize("live", [True, False])
def test_a_sources_own_error_comes_after_its_items(demo, live):
    def source():
        yield from "abc"
        raise OSError("unplugged")

    decisions = demo.decide_iter(source(), Refund, live=live)
    assert all(next(decisions).value for _ in range(3))
    with pytest.raises(OSError, match="unplugged"):
        next(decisions)


def test_reading_ahead_is_bounded_and_ends_with_the_loop(demo):
    given = []

    def endless():
        while True:
            given.append(threading.current_thread())
            yield "a", {"q": Q}

    replies = demo.system_one_iter(endless())
    next(replies), next(replies)
    replies.close()
    wait_for(lambda: not given[-1].is_alive())
    assert len(given) < 500


def test_a_source_that_is_bound_to_its_thread_still_works(demo):
    def rows():
        for (state,) in sqlite3.connect(":memory:").execute("values ('a'), ('b'), ('c')"):
            yield state

    assert len(list(demo.decide_iter((state for state in rows()), Refund))) == 3
    held = SimpleNamespace(database=sqlite3.connect(":memory:"))
    with pytest.raises(InvalidRequest, match="live=False"):
        list(
            demo.decide_iter((held.database.execute("values (1)").fetchone() for _ in "ab"), Refund)
        )
    names = (threading.current_thread().name for _ in range(3))
    results = demo.stream(names, lambda _: demo.ask(None), demo.reply, live=False)
    assert {name for name, _ in results} == {threading.current_thread().name}


def test_coroutines_get_the_same_answers(exact, alone):
    async def together():
        calls = [exact.asystem_one(text(20, seed), QUESTIONS) for seed in range(5)]
        return await asyncio.gather(exact.adecide(REFUND, Refund), *calls)

    decision, *replies = asyncio.run(together())
    assert decision.value == exact.decide(REFUND, Refund).value
    for seed, reply in enumerate(replies):
        assert_same(reply, alone(text(20, seed), QUESTIONS))


@pytest.mark.emulated
def test_cancelling_a_coroutine_stops_the_work(f32, alone):
    evaluate, started = Context.evaluate, []

    def held_until_stopped(context, *arguments):
        started.append(True)
        wait_for(lambda: model._executor.model.stop)
        return evaluate(context, *arguments)

    async def timed_out():
        work = asyncio.ensure_future(model.asystem_one(text(3000), QUESTIONS))
        await asyncio.to_thread(wait_for, lambda: started)
        await asyncio.wait_for(work, 0.001)

    with f32.load() as model:
        with patch.object(Context, "evaluate", held_until_stopped):
            with pytest.raises(asyncio.TimeoutError):
                asyncio.run(timed_out())
            wait_for(lambda: not model._worker._running)
        assert len(started) == 1
        assert_same(asyncio.run(model.asystem_one("ok", QUESTIONS)), alone("ok", QUESTIONS))


def test_a_coroutines_errors_are_the_usual_ones():
    with D1.load("demo") as model, pytest.raises(InvalidRequest, match="questions"):
        asyncio.run(model.asystem_one("x", {}))
    with pytest.raises(EngineError, match="closed"):
        asyncio.run(model.asystem_one("x", QUESTIONS))


@pytest.mark.parametrize("interrupted", [False, True])
def test_batch_answers_each_line_of_a_pipe_before_the_next_is_written(tmp_path, interrupted):
    (tmp_path / "q.json").write_text(json.dumps(QUESTIONS))
    flags = ["-m", "demo", "-q", "q.json", "--min-probability", "urgency=1"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*COMMAND, "batch", "-", "-o", "-", *flags], cwd=tmp_path, **pipes
    ) as job:

        def exchange(line):
            job.stdin.write(line.encode() + b"\n")
            job.stdin.flush()
            return json.loads(job.stdout.readline())

        first = exchange(json.dumps({"id": "é", "state": REFUND}))
        assert (first["id"], first["review"]) == ("é", ["urgency"])
        assert "not valid JSON" in exchange("{")["error"]
        assert exchange('"The app is frozen."')["answers"]["team"]["choice"] == "technical"
        job.send_signal(signal.SIGINT) if interrupted else job.stdin.close()
        assert job.wait() == (130 if interrupted else 1) and b"Traceback" not in job.stderr.read()
    assert [path.name for path in tmp_path.iterdir()] == ["q.json"]


def test_plain_lines_and_tables_go_to_stdout_as_to_a_file(run, tmp_path):
    (tmp_path / "q.json").write_text(json.dumps(QUESTIONS))
    (tmp_path / "a.log").write_bytes(b"{late\r\n007 \r\n\r\n")
    (tmp_path / "a.csv").write_text("text\n{late\n007\n")
    flags = ["-m", "demo", "-q", "q.json"]
    run("batch", "a.csv", "--state-column", "text", "-o", "out.jsonl", *flags)
    piped = run("batch", "a.log", "--format", "lines", "-o", "-", *flags)
    assert piped.out == (tmp_path / "out.jsonl").read_text()
    write_lines(tmp_path / "own.jsonl", [{"state": "a", "questions": QUESTIONS}])
    assert (
        "'taem'"
        in run("batch", "own.jsonl", "-o", "-", "-m", "demo", "--min-probability", "taem=1").err
    )
    (tmp_path / "a.log").write_text("{late\n007\n", "utf-16")
    lines = ["batch", "a.log", "--format", "lines", "-o", "-", *flags]
    assert (
        '"answers"' not in run(*lines).out and run(*lines, "--encoding", "utf-16").out == piped.out
    )
    (tmp_path / "a.jsonl").touch()
    assert "has no rows" in run("batch", "a.jsonl", "-o", "-", *flags).err
    assert "need a file" in run("batch", "a.csv", "-o", "-", "--resume", *flags).err


def test_coroutines_may_share_a_lazy_image_or_reuse_an_array(exact):
    frames, buffer = [noise((64, 64), seed) for seed in range(3)], np.empty((64, 64, 4), np.uint8)
    file = encoded(noise((1500, 1500)), "JPEG")

    async def together():
        lazy, tasks = Image.open(io.BytesIO(file)), []
        for frame in frames:
            buffer[:] = frame.convert("RGBA")
            tasks.append(asyncio.ensure_future(exact.asystem_one(None, {"q": Q}, buffer)))
            await asyncio.sleep(0)
        return await asyncio.gather(
            *tasks, *(exact.asystem_one(None, {"q": Q}, lazy) for _ in "abc")
        )

    for reply, picture in zip(asyncio.run(together()), frames + [file] * 3, strict=True):
        assert_same(reply, exact.system_one(None, {"q": Q}, picture))


@pytest.mark.parametrize(
    "arguments",
    [
        ["ask", "-s", REFUND, "--noul", "A?", "--expect", "yes"],
        ["ask", "-s", REFUND, "--noul", "A?", "--json"],
        ["batch", ROOT / "docs/examples/cases.jsonl", "-o", "-"],
    ],
)
def test_a_reader_that_leaves_is_not_taken_for_a_result(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, *arguments, "-m", "demo"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert result.returncode == 141 and "Error" not in result.stderr
