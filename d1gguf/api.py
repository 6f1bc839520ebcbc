"""D1: a loaded model. One request is a batch of one."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, Literal, TypeVar, overload

from pydantic import BaseModel

from . import models
from .engine import card, pass_cost, stream
from .engine.cache import Cache
from .engine.calibration import Calibration
from .engine.chunks import full_chunks, ready_chunks
from .engine.disk import DiskCache
from .engine.executor import Executor, Outcome
from .engine.fit import Correction, Fit, FittedQuestion
from .engine.readout import CalibrationHook, RawAnswer, raw_answers, read_answer
from .engine.runtime import (
    Build,
    Device,
    Runtime,
    check_build,
    choose_device,
    choose_kernels,
    choose_planner,
    choose_runtime,
    computed_by,
    find_files,
    installed_build,
)
from .engine.worker import Worker
from .errors import InvalidRequest, ModelError
from .native.context import Floats, context_bytes
from .native.graph.importance import Importance
from .native.header import check_projector, read_contents, read_shape
from .native.model import Model
from .native.quantizer import quantize_file
from .plan.steps import Plan
from .plan.tree import Prompts
from .request.document import parse_request, read_request
from .request.pictures import CAP_PIXELS, MIN_PIXELS
from .request.reply import Answer, Reply
from .request.schema import Question, Questions, Request
from .request.tokenizing import Job, JobBuilder
from .request.tokens import Tokens
from .typed import Decision, Form, M

__all__ = [
    "D1",
    "Build",
    "Calibration",
    "Correction",
    "Device",
    "Fit",
    "FittedQuestion",
    "Outcome",
    "RawAnswer",
    "card",
    "find_files",
    "installed_build",
    "quantize_file",
    "read_contents",
]

T = TypeVar("T")
R = TypeVar("R")


class D1:
    """A d1 model. Create one with `D1.load`; it may be called from several threads."""

    def __init__(
        self,
        files: models.ModelFiles,
        executor: Executor,
        runtime: Runtime,
        calibration: CalibrationHook | None,
        fit: Fit | None,
        rotations: int,
        max_pixels: int,
    ) -> None:
        self.files, self.runtime = files, runtime
        self.calibration, self.fit, self.rotations = calibration, fit, rotations
        self.max_pixels = max_pixels
        self._executor = executor
        self._builder = JobBuilder(
            executor.model, lambda size: executor.projector().layout(size), rotations, max_pixels
        )
        self._worker = Worker(executor)
        self._stop_worker = weakref.finalize(self, self._worker.close)

    @classmethod
    def load(
        cls,
        model: models.NameOrPath = models.DEFAULT_MODEL,
        *,
        mmproj: models.NameOrPath | None = None,
        device: Device = "auto",
        calibration: CalibrationHook | models.NameOrPath | None = None,
        fit: Fit | models.NameOrPath | None = None,
        rotations: int = 1,
        max_pixels: int | None = None,
        threads: int | None = None,
        cache_bytes: int | None = None,
        cache_dir: models.NameOrPath | None = None,
        cache_dir_bytes: int = 2 << 30,
        kernel: str = "auto",
        hidden_states: bool = False,
    ) -> "D1":
        """Load an official quantization by name, the toy "demo", or a GGUF file by path."""
        _check_whole("rotations", rotations, 1, 1000)
        _check_whole("max_pixels", max_pixels, MIN_PIXELS, CAP_PIXELS)
        _check_whole("threads", threads, 1, 256)
        _check_whole("cache_bytes", cache_bytes, 0, 1 << 50)
        _check_whole("cache_dir_bytes", cache_dir_bytes, 0, 1 << 50)
        check_build(reads_graph=hidden_states or fit is not None)
        chosen = choose_device(device)
        kernels = choose_kernels(kernel, chosen)
        files = find_files(model, mmproj, device)
        shape = read_shape(files.model)
        if files.local_projector:
            check_projector(files.local_projector, shape)
        hook: Any = calibration
        if calibration is not None and not hasattr(calibration, "apply"):
            hook = Calibration.read(calibration, files.model, rotations)
        if not isinstance(fit, Fit | None):
            fit = Fit.read(fit, files.model, rotations)
        runtime = choose_runtime(chosen, kernels, files.size, threads, cache_bytes)
        disk = None
        if cache_dir is not None:
            disk = DiskCache(Path(cache_dir), cache_dir_bytes, computed_by(files, runtime))
        native = Model(files.model, shape, runtime.on_gpu, runtime.threads, kernels)
        native.keeps_hidden = hidden_states or fit is not None
        planner = choose_planner(native, files, runtime)
        cache = Cache(runtime.cache_bytes, planner.pass_cost, disk)
        is_hook = not isinstance(hook, Calibration | None)  # a temperature needs only logits
        executor = Executor(native, files, cache, planner, is_hook)
        try:
            loaded = cls(files, executor, runtime, hook, fit, rotations, max_pixels or CAP_PIXELS)
        except ModelError:
            executor.close()
            raise
        if official := models.official(model):
            card.check_once(loaded, official.name, runtime)
        return loaded

    def system_one(self, state: Any, questions: Questions, images: Any = None) -> Reply:
        """Answer the questions about one state: text, JSON or None, with any pictures."""
        return self.evaluate([self.prepare(parse_request(state, questions, images))])[0]

    def ask(self, document: Mapping[str, Any]) -> Reply:
        """Answer a whole request document, as `d1gguf ask` and the server take it."""
        return self.evaluate([self.prepare(read_request(document, folder=Path()))])[0]

    async def asystem_one(self, state: Any, questions: Questions, images: Any = None) -> Reply:
        """`system_one` for asyncio. Cancelling it stops the work."""
        return await self.answer_async(parse_request(state, questions, images))

    def system_one_batch(self, requests: Iterable[Sequence[Any]]) -> list[Reply]:
        """Answer `(state, questions)` or `(state, questions, images)` tuples together."""
        return list(self.system_one_iter(requests, live=False))

    @overload
    def system_one_iter(
        self,
        requests: Iterable[Sequence[Any]],
        *,
        yield_errors: Literal[False] = False,
        live: bool = True,
    ) -> Iterator[Reply]: ...
    @overload
    def system_one_iter(
        self, requests: Iterable[Sequence[Any]], *, yield_errors: bool, live: bool = True
    ) -> Iterator[Reply | InvalidRequest]: ...
    def system_one_iter(
        self, requests: Iterable[Sequence[Any]], *, yield_errors: bool = False, live: bool = True
    ) -> Iterator[Reply | InvalidRequest]:
        """Like `system_one_batch`, but lazily, in constant memory, and as requests arrive."""
        return stream.numbered(self.stream(requests, _from_tuple, self.reply, live), yield_errors)

    def decide(self, state: Any, schema: type[M], images: Any = None) -> Decision[M]:
        """Fill in a pydantic class, by asking about each of its fields."""
        form = Form(schema)
        return form.fill(self.system_one(state, form.questions, images))

    async def adecide(self, state: Any, schema: type[M], images: Any = None) -> Decision[M]:
        """`decide` for asyncio. Cancelling it stops the work."""
        form = Form(schema)
        return form.fill(await self.asystem_one(state, form.questions, images))

    @overload
    def decide_iter(
        self,
        states: Iterable[Any],
        schema: type[M],
        *,
        yield_errors: Literal[False] = False,
        live: bool = True,
    ) -> Iterator[Decision[M]]: ...
    @overload
    def decide_iter(
        self, states: Iterable[Any], schema: type[M], *, yield_errors: bool, live: bool = True
    ) -> Iterator[Decision[M] | InvalidRequest]: ...
    def decide_iter(
        self,
        states: Iterable[Any],
        schema: type[M],
        *,
        yield_errors: bool = False,
        live: bool = True,
    ) -> Iterator[Decision[M] | InvalidRequest]:
        """Like `decide` for each state, in the way of `system_one_iter`."""
        if isinstance(states, str | bytes | dict | BaseModel) or hasattr(states, "columns"):
            raise InvalidRequest("decide_iter takes many states, such as a list or one column")
        form = Form(schema)
        to_request = partial(parse_request, questions=form.questions)
        results = self.stream(states, to_request, lambda *ran: form.fill(self.reply(*ran)), live)
        return stream.numbered(results, yield_errors)

    def stream(
        self,
        items: Iterable[T],
        to_request: Callable[[T], Request],
        read: Callable[[Job, Outcome], R],
        live: bool = False,
    ) -> Iterator[tuple[T, R | InvalidRequest]]:
        """Each item with what `read`, such as `reply`, makes of its outcome, in order.

        One that is invalid gets its error instead. `MemoryShort` is no fault of an item's, so
        it is raised. If the items are `live`, no answer waits for a later item.
        """
        if hasattr(items, "__aiter__"):
            raise InvalidRequest("in an `async for`, await asystem_one or adecide for each item")
        source = iter(items)
        entries = stream.prepared(source, lambda item: self.prepare(to_request(item)))
        may_wait = live and not isinstance(items, Sized)
        for chunk in ready_chunks(entries, source) if may_wait else full_chunks(entries):
            yield from stream.answered(chunk, self._outcomes, read)

    def prepare(self, request: Request, cancelled: Event | None = None) -> Job:
        """Tokenize a request and decode its pictures, on the caller's thread."""
        with self._worker.keeping_open():
            return self._builder.build(request, cancelled)

    def submit(self, jobs: Sequence[Job]) -> Future[list[Outcome]]:
        """Queue prepared jobs. Cancelling the future drops their work after the current pass."""
        return self._worker.submit(jobs)

    def reply(self, job: Job, outcome: Outcome) -> Reply:
        questions, raw = job.request.questions, self.raw_answers(job, outcome)
        answers = {
            name: self.answer(name, question, raw[name]) for name, question in questions.items()
        }
        return {"answers": answers, "usage": {"input_tokens": job.size, "output_tokens": 0}}

    def raw_answers(self, job: Job, outcome: Outcome) -> dict[str, RawAnswer]:
        return raw_answers(job, outcome.scores, outcome.hidden)

    def answer(self, name: str, question: Question, raw: RawAnswer) -> Answer:
        """With this model's fit or calibration."""
        return read_answer(name, question, raw, self.calibration, self.fit)

    def evaluate(self, jobs: Sequence[Job]) -> list[Reply]:
        return list(map(self.reply, jobs, self._outcomes(jobs)))

    def _outcomes(self, jobs: Sequence[Job]) -> list[Outcome]:
        if not jobs:
            return []
        future = self.submit(jobs)
        try:
            while wait([future], timeout=0.25).not_done:  # on Windows, Ctrl-C ends no longer wait
                pass
        except BaseException:
            self._worker.abandon(future)
            raise
        return future.result()

    async def answer_async(self, request: Request) -> Reply:
        """Prepares the request off the event loop too, since a picture takes long."""
        import asyncio

        cancelled = Event()
        try:
            job = await asyncio.to_thread(self.prepare, request, cancelled)
        finally:
            cancelled.set()
        future = self.submit([job])
        try:
            [outcome] = await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self._worker.abandon(future)
            raise
        return self.reply(job, outcome)

    def tokenize(self, text: str, control: bool = False) -> Tokens:
        """Token ids. Only with `control` does `<|im_end|>` become a control token."""
        with self._worker.keeping_open():
            return self._executor.model.tokenize(text, control)

    def plan(self, job: Job) -> Plan:
        """The steps that a job would take with an empty cache."""
        return self._executor.planner.plan([Prompts(job.trunk, job.branches)])

    def importance(self, requests: Iterable[Request]) -> dict[str, Floats]:
        """The importance matrix of these requests, for the quantizer. Only on a CPU."""
        check_build(reads_graph=True)
        self._executor.model.importance = collected = Importance()
        try:
            for request in requests:
                self.evaluate([self.prepare(request)])
        finally:
            self._executor.model.importance = None
        return collected.means()

    def measure_pass_cost(self) -> int:
        """Time passes on the GPU, and keep the result for the planner of every later load."""
        tokens = pass_cost.measure(self._executor.model)
        pass_cost.store(self.runtime.device, self.files.model, tokens)
        return tokens

    def context_bytes(self, tokens: int) -> int:
        """About how much memory a request of this length takes, beside the weights."""
        return context_bytes(self._executor.model, tokens)

    @property
    def cache_used(self) -> int:
        return self._executor.cache.used

    @property
    def normalises_scores(self) -> bool:
        """Whether raw scores are log-probabilities, as a calibration hook gets, and not logits."""
        return self._executor.normalise

    @property
    def is_float32(self) -> bool:
        return self._executor.model.shape.is_float32

    def close(self) -> None:
        """Free the model. Calls in progress on other threads get an EngineError."""
        self._stop_worker()

    def __enter__(self) -> "D1":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _from_tuple(request: Sequence[Any]) -> Request:
    if not isinstance(request, tuple | list) or len(request) not in (2, 3):
        raise InvalidRequest("expected (state, questions) or (state, questions, images)")
    return parse_request(*request)


def _check_whole(name: str, value: int | None, low: int, high: int) -> None:
    if value is not None and not (isinstance(value, int) and low <= value <= high):
        raise InvalidRequest(f"{name} must be a whole number from {low:,} to {high:,}")
