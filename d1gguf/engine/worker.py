"""The one thread that evaluates. Requests that wait for it are planned together.

Callers only wait on futures, so Ctrl-C reaches them at once and never lands in a native callback.
"""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from dataclasses import dataclass, field

from ..errors import EngineError
from ..plan.steps import MAX_PASS_TOKENS
from ..request.tokenizing import Job
from .executor import Executor, Outcome

CLOSED = "this model has been closed"
GROUP_TOKENS = 2048  # grouping more than this fills passes no better and delays the first answer


@dataclass(eq=False)
class Task:
    jobs: Sequence[Job]
    size: int
    # It stays pending while it runs, so that it can be cancelled at any time.
    future: Future[list[Outcome]] = field(default_factory=Future)


class Worker:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._changed = threading.Condition()
        self._waiting: list[Task] = []
        self._running: list[list[Task]] = []  # a long group, then a short one that overtakes it
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="d1gguf", daemon=True)
        self._thread.start()

    def check_usable(self) -> None:
        if self._closed:
            raise EngineError(CLOSED)
        if not self._thread.is_alive():  # threads do not survive a fork
            raise EngineError("this model was loaded in another process; load one in each")

    def submit(self, jobs: Sequence[Job]) -> Future[list[Outcome]]:
        task = Task(jobs, sum(job.size for job in jobs))
        with self._changed:
            self.check_usable()
            self._waiting.append(task)
            self._changed.notify()
        return task.future

    def interrupt(self) -> None:
        """Stop within the current pass, if nobody is waiting for it any more."""
        with self._changed:
            if self._running and all(task.future.done() for task in self._running[-1]):
                self._executor.model.stop.set(True)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for group in (self._waiting, *self._running):
                _fail(group, EngineError(CLOSED))
            self.interrupt()
            self._changed.notify()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if self._closed:
                    break
            self._run_waiting()
        self._executor.close()

    def _run_waiting(self, limit: int | None = None) -> None:
        """Run the oldest task with those that fit beside it; with `limit`, only tasks within it."""
        group: list[Task] = []
        with self._changed:
            room = GROUP_TOKENS if limit is None else limit
            for task in self._waiting:
                if not task.future.done() and (task.size <= room or (limit is None and not group)):
                    group.append(task)
                    room -= task.size
            self._waiting = [t for t in self._waiting if not (t.future.done() or t in group)]
        if group:
            self._attempt(group)

    def _attempt(self, group: list[Task]) -> None:
        with self._changed:
            self._running.append(group)
            self._executor.model.stop.set(False)  # it was meant for another group
        try:
            self._run(group)
            return
        except Exception as error:
            if len(group) == 1 or self._closed:
                _fail(group, error)
        finally:
            with self._changed:
                self._running.pop()
                self._executor.model.stop.set(False)
        for task in group:  # one request's fault must not fail its neighbours
            if not task.future.done():
                self._attempt([task])

    def _run(self, group: list[Task]) -> None:
        outcomes: list[Outcome] = []
        jobs = [job for task in group for job in task.jobs]
        with closing(self._executor.run(jobs, outcomes)) as passes:
            for left in passes:
                if len(self._running) == 1 and left > MAX_PASS_TOKENS:
                    self._run_waiting(min(GROUP_TOKENS, left // 2))
                if self._closed:  # perhaps while this group was in neither list
                    raise EngineError(CLOSED)
                if all(task.future.done() for task in group):
                    return
        for task in group:
            own, outcomes = outcomes[: len(task.jobs)], outcomes[len(task.jobs) :]
            with suppress(InvalidStateError):  # cancelled meanwhile
                task.future.set_result(own)


def _fail(tasks: list[Task], error: Exception) -> None:
    for task in tasks:
        with suppress(InvalidStateError):
            task.future.set_exception(error)
