"""The one thread that evaluates. Requests that wait for it are planned together.

Callers only wait on futures, so Ctrl-C reaches them at once and never lands in a native callback.
"""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from ..errors import EngineError, MemoryShort
from ..plan.steps import MAX_PASS_TOKENS
from ..request.tokenizing import Job
from .executor import Abandoned, Executor, Outcome

CLOSED = "this model has been closed"
GROUP_TOKENS = 2048  # grouping more than this fills passes no better and delays the first answer


@dataclass(eq=False)
class Task:
    jobs: Sequence[Job]
    size: int
    # It stays pending while it runs, so that it can be cancelled at any time.
    future: Future[list[Outcome]] = field(default_factory=Future)
    may_overtake: bool = True


class Worker:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._changed = threading.Condition()
        self._waiting: list[Task] = []
        self._running: list[list[Task]] = []  # a long group, then a short one that overtakes it
        self._closed = False
        self._borrowers = 0
        self._thread = threading.Thread(target=self._serve, name="d1gguf", daemon=True)
        self._thread.start()

    def _check_usable(self) -> None:
        if self._closed:
            raise EngineError(CLOSED)
        if not self._thread.is_alive():  # threads do not survive a fork
            raise EngineError("this model was loaded in another process; load one in each")

    @contextmanager
    def keeping_open(self) -> Iterator[None]:
        """Keeps the model from being freed while another thread uses its tokenizer."""
        with self._changed:
            self._check_usable()
            self._borrowers += 1
        try:
            yield
        finally:
            with self._changed:
                self._borrowers -= 1
                if self._closed:
                    self._changed.notify()

    def submit(self, jobs: Sequence[Job]) -> Future[list[Outcome]]:
        task = Task(jobs, sum(job.size for job in jobs))
        with self._changed:
            self._check_usable()
            self._waiting.append(task)
            self._changed.notify()
        return task.future

    def abandon(self, future: Future[list[Outcome]]) -> None:
        future.cancel()
        self._interrupt()

    def _interrupt(self) -> None:
        """Stop within the current pass, if nobody is waiting for it any more."""
        with self._changed:
            if self._running and all(task.future.done() for task in self._running[-1]):
                self._executor.model.stop.set(True)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for group in (self._waiting, *self._running):
                _fail(group, EngineError(CLOSED))
            self._interrupt()
            self._changed.notify()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if self._closed:
                    self._changed.wait_for(lambda: not self._borrowers)
                    break
            self._attempt(self._take_oldest())
        self._executor.close()

    def _take_oldest(self) -> list[Task]:
        """The oldest task, with those that fit beside it."""
        with self._changed:
            waiting = [task for task in self._waiting if not task.future.done()]
            return self._take(waiting, max([GROUP_TOKENS, *(task.size for task in waiting[:1])]))

    def _take_shortest(self, room: int) -> list[Task]:
        with self._changed:
            allowed = [task for task in self._waiting if task.may_overtake]
            return self._take(sorted(allowed, key=lambda task: task.size), room)

    def _take(self, candidates: list[Task], room: int) -> list[Task]:
        group = []
        for task in candidates:
            if task.size <= room and not task.future.done():
                group.append(task)
                room -= task.size
        self._waiting = [t for t in self._waiting if not (t.future.done() or t in group)]
        return group

    def _attempt(self, group: list[Task]) -> None:
        if not group:
            return
        with self._changed:
            self._running.append(group)
            self._executor.model.stop.set(False)  # it was meant for another group
        try:
            self._run(group)
            return
        except Exception as error:
            if isinstance(error, MemoryShort) and len(self._running) > 1 and not self._closed:
                self._wait_for_room(group)
                return
            if len(group) == 1 or self._closed:
                _fail(group, error)
        finally:
            with self._changed:
                self._running.pop()
                self._executor.model.stop.set(False)
        for task in group:  # one request's fault must not fail its neighbours
            if not task.future.done():
                self._attempt([task])

    def _wait_for_room(self, group: list[Task]) -> None:
        """What cannot fit beside a long request goes first after it."""
        with self._changed:
            for task in group:
                task.may_overtake = False
            self._waiting[:0] = group

    def _run(self, group: list[Task]) -> None:
        def between_passes(left: int) -> None:
            if len(self._running) == 1 and left > MAX_PASS_TOKENS:
                self._attempt(self._take_shortest(min(GROUP_TOKENS, left // 2)))
            if self._closed:  # perhaps while this group was in neither list
                raise EngineError(CLOSED)
            if all(task.future.done() for task in group):
                raise Abandoned

        outcomes = self._executor.run([job for task in group for job in task.jobs], between_passes)
        for task in group:
            own, outcomes = outcomes[: len(task.jobs)], outcomes[len(task.jobs) :]
            with suppress(InvalidStateError):  # cancelled meanwhile
                task.future.set_result(own)


def _fail(tasks: list[Task], error: Exception) -> None:
    for task in tasks:
        with suppress(InvalidStateError):
            task.future.set_exception(error)
