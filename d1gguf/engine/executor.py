"""Carries out plans on the model: the only place where steps become side effects."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from ..errors import InvalidRequest
from ..machine import hardware
from ..models import ModelFiles
from ..native import library
from ..native.context import Context, Floats, context_bytes
from ..native.header import check_projector
from ..native.model import Model
from ..native.vision import Projector
from ..plan import Planner
from ..plan.steps import Drop, Evaluate, Fork, Plan, Restore, Rewind, Save
from ..request.pictures import key_and_row
from ..request.tokenizing import Job
from ..request.tokens import Tokens
from .cache import Cache
from .readout import option_scores

CONTEXT_STEP = 4096
LOGITS_STEP = 256  # whole tiles for every kernel
SMALLEST_CONTEXT = 512  # clearing a larger one would slow a process's first answer


@dataclass
class Outcome:
    scores: list[list[float]]
    """The option scores of each branch."""
    reused_tokens: int
    saved_tokens: int = 0
    """How many more of the trunk's tokens the cache now holds."""
    hidden: dict[int, Floats] = field(default_factory=dict)
    """The last hidden state of each branch, if the model keeps them."""


class Abandoned(Exception):
    """Nobody waits for an evaluation any more."""


class Executor:
    def __init__(
        self,
        model: Model,
        files: ModelFiles,
        cache: Cache,
        planner: Planner,
        normalise: bool,
    ) -> None:
        self.model, self.cache, self.planner = model, cache, planner
        self.idle_context: Context | None = None
        self.normalise = normalise
        self._files = files
        self._projector: Projector | None = None
        self._loading = threading.Lock()

    def projector(self) -> Projector:
        with self._loading:
            if self._projector is None:
                if (path := self._files.projector()) is None:
                    raise InvalidRequest(
                        "pictures need the model's projector; name it with --mmproj"
                    )
                self._files.check_unchanged()
                check_projector(path, self.model.shape)
                hardware.require_memory(path.stat().st_size, "the projector", self._free_memory())
                self._projector = Projector(path, self.model)
            return self._projector

    def run(self, jobs: Sequence[Job], between_passes: Callable[[int], None]) -> list[Outcome]:
        """Evaluate the jobs, telling `between_passes` how many tokens are left.

        If that raises `Abandoned`, the trunks evaluated so far are saved, so a retry goes on there.
        """
        self._files.check_unchanged()
        prompts = [self.cache.prompts(job, len(jobs) == 1) for job in jobs]
        outcomes = []
        for job, item in zip(jobs, prompts, strict=True):
            reused = len(item.resume.tokens) if item.resume else 0
            outcomes.append(Outcome([[] for _ in job.branches], reused))
        plan = self.planner.plan(prompts)
        left = sum(step.size for step in plan.passes)
        pictures = _PictureRows(self, jobs, plan)
        logits = self._logits_read(jobs)
        context = self._take_context(plan.cells)
        done: Evaluate | None = None
        try:
            for step in plan.steps:
                if isinstance(step, Restore):
                    saved = step.checkpoint
                    context.restore(step.sequence, len(saved.tokens), saved.state)
                elif isinstance(step, Fork):
                    context.fork(step.source, step.target)
                elif isinstance(step, Rewind):
                    context.rewind(step.sequence, step.length)
                elif isinstance(step, Save):
                    if self._save(context, step.sequence, step.tokens):
                        _note_saved(step.tokens, jobs, outcomes)
                elif isinstance(step, Drop):
                    context.drop(step.sequence)
                else:
                    if done:  # only now, so that the last pass's checkpoints are saved
                        between_passes(left)
                    rows = context.evaluate(step, pictures, logits)
                    self._read(step, rows, context.editor.hidden, jobs, outcomes)
                    done, left = step, left - step.size
            self._files.check_unchanged()
        except BaseException as error:
            if isinstance(error, Abandoned) and done:
                self._save_progress(context, done)
            context.close()  # whatever it still holds, no later request can meet it
            raise
        self._keep(context)
        return outcomes

    def _logits_read(self, jobs: Sequence[Job]) -> int:
        """How far into the vocabulary answers are read. Options are common tokens, so not far."""
        size = self.model.vocabulary_size
        options = (forms for job in jobs for asked in job.asked for forms in asked.body.forms)
        last = size if self.normalise else max(max(forms.values()) for forms in options)
        return min(size, (last // LOGITS_STEP + 1) * LOGITS_STEP)

    def _read(
        self,
        step: Evaluate,
        rows: list[Floats],
        hidden: list[Floats],
        jobs: Sequence[Job],
        outcomes: list[Outcome],
    ) -> None:
        outputs = (readers for piece in step.slices for readers in piece.outputs.values())
        for index, (readers, logits) in enumerate(zip(outputs, rows, strict=True)):
            for job, branch in readers:
                body = jobs[job].asked[branch].body
                outcomes[job].scores[branch] = option_scores(logits, body, self.normalise)
                if hidden:
                    outcomes[job].hidden[branch] = hidden[index]

    def _save(self, context: Context, sequence: int, tokens: Tokens) -> bool:
        size = context.saved_size(sequence)
        return self.cache.save_trunk(tokens, size, partial(context.save, sequence))

    def _save_progress(self, context: Context, step: Evaluate) -> None:
        for piece in step.slices:
            if (end := piece.start + len(piece.tokens)) <= len(piece.trunk):
                self._save(context, piece.sequence, piece.trunk[:end])

    def _take_context(self, cells: int) -> Context:
        """A context that fits, and is not so large that short requests pay for a long one."""
        step = SMALLEST_CONTEXT if cells <= SMALLEST_CONTEXT else CONTEXT_STEP
        cells = -(-cells // step) * step
        context, self.idle_context = self.idle_context, None
        if context:
            if cells <= context.cells <= 2 * max(cells, CONTEXT_STEP // 2):
                return context
            context.close()
        needed = context_bytes(self.model, cells)
        free = self._free_memory()
        if not self._dedicated_memory() and free < needed <= free + self.cache.used:
            free += self.cache.used
            self.cache.clear()
        hardware.require_memory(needed, f"a context of {cells:,} tokens", free)
        return Context(self.model, cells)

    def _keep(self, context: Context) -> None:
        """One context stays for the next request: after an overtaking, the short request's."""
        if self.idle_context:
            context.close()
        else:
            self.idle_context = context

    def _free_memory(self) -> int:
        return self._dedicated_memory() or hardware.available_memory()

    def _dedicated_memory(self) -> int:
        return sum(gpu.free_bytes or 0 for gpu in library.gpus()) if self.model.on_gpu else 0

    def close(self) -> None:
        self.cache.clear()
        if self.idle_context:
            self.idle_context.close()
        if self._projector:
            self._projector.close()
        self.model.close()


def _note_saved(tokens: Tokens, jobs: Sequence[Job], outcomes: list[Outcome]) -> None:
    for job, outcome in zip(jobs, outcomes, strict=True):
        if job.trunk[: len(tokens)] == tokens:
            outcome.saved_tokens = max(outcome.saved_tokens, len(tokens) - outcome.reused_tokens)


class _PictureRows:
    """Embedding rows by stand-in token. A picture is held from its first use to its last."""

    def __init__(self, executor: Executor, jobs: Sequence[Job], plan: Plan) -> None:
        self._executor = executor
        self._pictures = {picture.key: picture for job in jobs for picture in job.pictures}
        self._rows: dict[int, Floats] = {}
        tokens = (token for step in plan.passes for piece in step.slices for token in piece.tokens)
        self._uses = Counter(key_and_row(token)[0] for token in tokens if token < 0)

    def __call__(self, token: int) -> Floats:
        key, row = key_and_row(token)
        if key not in self._rows:
            cache = self._executor.cache
            rows = cache.get(key)
            if rows is None:
                rows = self._executor.projector().encode(self._pictures[key])
                cache.put(key, rows.nbytes, lambda: rows)
            self._rows[key] = rows
        embedding: Floats = self._rows[key][row]
        self._uses[key] -= 1
        if not self._uses[key]:
            del self._rows[key]
        return embedding
