"""D1: a loaded model. One request is a batch of one."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from . import models
from .engine.cache import Cache
from .engine.calibration import Calibration
from .engine.executor import Executor, Outcome
from .engine.readout import CalibrationHook, read_reply
from .engine.worker import Worker
from .errors import InvalidRequest, ModelError, RequestTooLarge
from .machine import hardware, platforms
from .native import library
from .native.header import check_projector, read_shape
from .native.model import Model
from .plan import CpuPlanner, GpuPlanner
from .request.pictures import with_pictures_decoded
from .request.reply import Reply
from .request.schema import Questions, Request, parse_request
from .request.tokenizing import Job, JobBuilder
from .typed import Decision, Form, M

MAX_CACHE_BYTES = 560 << 20  # holds the longest trunk of d1-3B
WORKING_BYTES = 1 << 30  # the largest context and the interpreter
CHUNK_TOKENS = 4096  # how much of a stream is prepared and planned at a time

Device = Literal["auto", "cpu", "gpu"]
T = TypeVar("T")


@dataclass(frozen=True)
class Runtime:
    """What a loaded model really runs on."""

    device: str
    kernel: str
    threads: int
    cache_bytes: int
    llama_cpp_python: str

    def __str__(self) -> str:
        return (
            f"{self.device}, {self.kernel} kernel, {self.threads} thread{'s' * (self.threads > 1)}"
        )


class D1:
    """A d1 model. Create one with `D1.load`; it may be called from several threads."""

    def __init__(
        self,
        files: models.ModelFiles,
        executor: Executor,
        runtime: Runtime,
        calibration: CalibrationHook | None,
        rotations: int,
    ) -> None:
        self.files, self.runtime = files, runtime
        self.calibration, self.rotations = calibration, rotations
        self.executor = executor
        self._builder = JobBuilder(
            executor.model, lambda size: executor.projector().layout(size), rotations
        )
        self._preparing = threading.Lock()  # keeps close() from freeing the tokenizer in use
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
        rotations: int = 1,
        threads: int | None = None,
        cache_bytes: int | None = None,
    ) -> "D1":
        """Load an official quantization by name, the toy "demo", or a GGUF file by path."""
        _check_whole("rotations", rotations, 1, 1000)
        _check_whole("threads", threads, 1, 256)
        _check_whole("cache_bytes", cache_bytes, 0, 1 << 50)
        gpus = _choose_gpus(device)
        files = models.resolve(model, mmproj)
        shape = read_shape(files.model)
        if files.projector:
            check_projector(files.projector, shape)
        if calibration is not None and not hasattr(calibration, "apply"):
            calibration = Calibration.read(calibration, files.model, rotations)
        runtime = Runtime(
            device=", ".join(f"{gpu.name} ({gpu.description})" for gpu in gpus) or "CPU",
            kernel="GPU" if gpus else "tiled" if library.has_tiled_kernel() else "repacked",
            threads=threads or hardware.usable_cores(),
            cache_bytes=_cache_budget(files) if cache_bytes is None else cache_bytes,
            llama_cpp_python=library.VERSION,
        )
        native = Model(files.model, shape, bool(gpus), runtime.threads)
        planner = GpuPlanner() if gpus else CpuPlanner(shape.conv_lookback, shape.tail)
        cache = Cache(runtime.cache_bytes, planner.pass_cost)
        executor = Executor(native, files.projector, cache, planner, calibration is not None)
        try:
            return cls(files, executor, runtime, calibration, rotations)  # type: ignore[arg-type]
        except ModelError:
            executor.close()
            raise

    def system_one(self, state: Any, questions: Questions, images: Any = None) -> Reply:
        """Answer the questions about one state: text, JSON or None, with any pictures."""
        return self.evaluate([self.prepare(parse_request(state, questions, images))])[0]

    def system_one_batch(self, requests: Iterable[Sequence[Any]]) -> list[Reply]:
        """Answer `(state, questions)` or `(state, questions, images)` tuples together."""
        return list(self.system_one_iter(requests))

    def system_one_iter(self, requests: Iterable[Sequence[Any]]) -> Iterator[Reply]:
        """Like `system_one_batch`, but lazily, in constant memory."""
        for (index, _), result in self.stream(enumerate(requests), _from_tuple):
            if isinstance(result, InvalidRequest):
                raise type(result)(result.reason, ["requests", index, *result.location])
            yield result

    def decide(self, state: Any, schema: type[M], images: Any = None) -> Decision[M]:
        """Fill in a pydantic class, one question for each of its fields."""
        form = Form(schema)
        return form.fill(self.system_one(state, form.questions, images))

    def decide_iter(self, states: Iterable[Any], schema: type[M]) -> Iterator[Decision[M]]:
        """Like `decide` for each state, lazily, in constant memory."""
        if isinstance(states, str | bytes | dict) or hasattr(states, "columns"):
            raise InvalidRequest("decide_iter takes many states, such as a list or one column")
        form = Form(schema)
        return map(form.fill, self.system_one_iter((state, form.questions) for state in states))

    def stream(
        self, items: Iterable[T], to_request: Callable[[T], Request]
    ) -> Iterator[tuple[T, Reply | InvalidRequest]]:
        """Each item with its reply, in order. One that is invalid gets its error instead."""
        chunk: list[tuple[T, Job | InvalidRequest]] = []
        tokens = 0
        for item in items:
            try:
                job = self.prepare(to_request(item))
                chunk.append((item, job))
                tokens += job.size + 512 * len(job.pictures)  # pixels take memory too
            except InvalidRequest as error:
                chunk.append((item, error))
                tokens += 64
            if tokens >= CHUNK_TOKENS:
                yield from self._answer_chunk(chunk)
                chunk, tokens = [], 0
        yield from self._answer_chunk(chunk)

    def _answer_chunk(
        self, chunk: list[tuple[T, Job | InvalidRequest]]
    ) -> Iterator[tuple[T, Reply | InvalidRequest]]:
        try:
            replies = iter(self.evaluate([job for _, job in chunk if isinstance(job, Job)]))
        except RequestTooLarge as error:  # memory is short: find out for which of them
            for entry in chunk:
                yield from self._answer_chunk([entry]) if chunk[1:] else [(entry[0], error)]
            return
        for item, job in chunk:
            yield item, next(replies) if isinstance(job, Job) else job

    def prepare(self, request: Request) -> Job:
        """Tokenize a request and decode its pictures, on the caller's thread."""
        request = with_pictures_decoded(request)
        with self._preparing:
            self._worker.check_usable()
            return self._builder.build(request)

    def submit(self, jobs: Sequence[Job]) -> Future[list[Outcome]]:
        """Queue prepared jobs. Cancelling the future drops their work after the current pass."""
        return self._worker.submit(jobs)

    def reply(self, job: Job, outcome: Outcome) -> Reply:
        return read_reply(job, outcome.scores, self.calibration)

    def evaluate(self, jobs: Sequence[Job]) -> list[Reply]:
        if not jobs:
            return []
        future = self.submit(jobs)
        try:
            while wait([future], timeout=0.25).not_done:  # on Windows, Ctrl-C ends no longer wait
                pass
        except BaseException:
            future.cancel()
            self._worker.interrupt()
            raise
        return list(map(self.reply, jobs, future.result()))

    def close(self) -> None:
        """Free the model. Calls in progress on other threads get an EngineError."""
        with self._preparing:
            self._stop_worker()

    def __enter__(self) -> "D1":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _from_tuple(numbered: tuple[int, Sequence[Any]]) -> Request:
    _, request = numbered
    if not isinstance(request, tuple | list) or len(request) not in (2, 3):
        raise InvalidRequest("expected (state, questions) or (state, questions, images)")
    return parse_request(*request)


def _check_whole(name: str, value: int | None, low: int, high: int) -> None:
    if value is not None and not (isinstance(value, int) and low <= value <= high):
        raise InvalidRequest(f"{name} must be a whole number from {low} to {high}, not {value!r}")


def _choose_gpus(device: Device) -> list[library.Gpu]:
    if device not in ("auto", "cpu", "gpu"):
        raise InvalidRequest(f"device must be auto, cpu or gpu, not {device!r}")
    gpus = [] if device == "cpu" else library.gpus()
    if device == "gpu" and not gpus:
        raise ModelError(
            "a GPU was asked for, but this build of llama-cpp-python finds none. "
            f"Rebuild it with:\n  {platforms.detect().rebuild_command}"
        )
    return gpus


def _cache_budget(files: models.ModelFiles) -> int:
    """Half of the memory that the weights and the largest context leave."""
    spare = hardware.available_memory() - files.size - WORKING_BYTES
    return max(32 << 20, min(MAX_CACHE_BYTES, spare // 2))
