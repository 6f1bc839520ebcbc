"""Plans are run on a model of llama.cpp's rules, which tracks each sequence's tokens."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from d1gguf.cache import Cache
from d1gguf.explain import Work, separate_work, tree_work
from d1gguf.schedule import Packing, Padding
from d1gguf.steps import (
    MAX_OUTPUTS,
    MAX_PASS_TOKENS,
    MAX_SEQUENCES,
    Checkpoint,
    Drop,
    Fork,
    Restore,
    Rewind,
    Save,
)
from d1gguf.tree import Prompts

CPU, GPU = Packing(reach=2, tail=5), Padding()
LONG_TAILED = Packing(reach=3, tail=9)
CLOSE = (90, 91, 92, 93, 94)


class Cell:
    """A token as it was evaluated: after which tokens, and whether through every layer."""

    def __init__(self, token, before, deep):
        self.token, self.before, self.deep = token, before, deep

    def path(self):
        cells, cell = [], self
        while cell:
            cells.append(cell)
            cell = cell.before
        return cells[::-1]

    def prompt(self):
        return tuple(cell.token for cell in self.path())


class Simulation:
    def __init__(self, plan, scheduler):
        self.outputs = {}
        self._held, self._cells = {}, plan.cells
        self._reach, self._tail = getattr(scheduler, "reach", 0), getattr(scheduler, "tail", 5)
        for step in plan.steps:
            self._take(step)
        assert not self._held

    def _take(self, step):
        if isinstance(step, Restore):
            cell = None
            for token in step.checkpoint.tokens:
                cell = Cell(token, cell, deep=self._tail > 5)
            self._claim(step.sequence, cell.path())
        elif isinstance(step, Fork):
            self._claim(step.target, list(self._straight(step.source)))
        elif isinstance(step, Rewind):
            cells = self._held[step.sequence]
            state, wanted = cells[-self._reach :], cells[: step.length][-self._reach :]
            assert [cell.prompt() for cell in state] == [cell.prompt() for cell in wanted]
            assert len(self._held) < MAX_SEQUENCES  # it borrows one
            del cells[step.length :]
        elif isinstance(step, Save):
            assert self._straight(step.sequence)[-1].prompt() == step.tokens
        elif isinstance(step, Drop):
            del self._held[step.sequence]
        else:
            self._evaluate(step)

    def _claim(self, sequence, cells):
        assert sequence not in self._held and 0 <= sequence < MAX_SEQUENCES
        self._held[sequence] = cells

    def _straight(self, sequence):
        """Only a sequence that holds one prompt and nothing else may be continued."""
        cells = self._held[sequence]
        assert not cells or cells[-1].path() == cells
        return cells

    def _evaluate(self, step):
        assert 0 < step.size <= MAX_PASS_TOKENS
        assert sum(len(lane.outputs) for lane in step.lanes) <= MAX_OUTPUTS
        assert len({len(lane.tokens) for lane in step.lanes}) == 1
        assert len({lane.sequence for lane in step.lanes}) == len(step.lanes)
        if step.deep is not None:  # it may leave any sequence's upper layers in any state
            for cells in self._held.values():
                cells[-1].deep = False
        rows = iter(range(step.size))
        for lane in step.lanes:
            if lane.start == 0:
                self._claim(lane.sequence, [])
            cells = self._straight(lane.sequence)
            assert len(cells) == lane.start
            parents = lane.parents or range(-1, len(lane.tokens) - 1)
            for token, parent in zip(lane.tokens, parents, strict=True):
                before = cells[lane.start + parent] if lane.start + parent >= 0 else None
                cells.append(Cell(token, before, step.deep is None or next(rows) in step.deep))
            assert list(lane.outputs) == sorted(lane.outputs)
            for index, readers in lane.outputs.items():
                last = cells[lane.start + index]
                assert all(cell.deep for cell in last.path()[-self._tail :])
                assert not self.outputs.keys() & readers
                self.outputs |= dict.fromkeys(readers, last.prompt())
        assert len({id(cell) for cells in self._held.values() for cell in cells}) <= self._cells


def assert_right(requests, scheduler):
    assert Simulation(scheduler.plan(requests), scheduler).outputs == {
        (i, j): request.trunk + branch
        for i, request in enumerate(requests)
        for j, branch in enumerate(request.branches)
    }


def runs(longest):
    pieces = st.tuples(st.integers(0, 2), st.sampled_from([1, 2, 7, 20, longest]))
    return st.lists(pieces, max_size=4).map(lambda ps: tuple(t for t, n in ps for _ in range(n)))


@st.composite
def prompts(draw):
    trunk = (9, *draw(runs(700)))
    branches = draw(st.lists(runs(90).map(lambda run: run + CLOSE), min_size=1, max_size=25))
    points = sorted(draw(st.sets(st.integers(1, len(trunk)), max_size=3)))
    resume = Checkpoint(trunk[: points.pop(0)], None) if points and draw(st.booleans()) else None
    return Prompts(trunk, branches, resume, points)


@settings(max_examples=200)
@given(st.lists(prompts(), min_size=1, max_size=12), st.sampled_from([CPU, LONG_TAILED, GPU]))
def test_every_answer_is_read_from_its_own_whole_prompt(requests, scheduler):
    assert_right(requests, scheduler)


def question(token, length):
    return (token,) * (length - len(CLOSE)) + CLOSE


def shapes(requests, scheduler):
    return [(len(s.lanes), len(s.lanes[0].tokens)) for s in scheduler.plan(requests).passes]


def evaluated(requests, scheduler):
    return sum(step.size for step in scheduler.plan(requests).passes)


def resumed(token, length):
    trunk = (token,) * length
    return Prompts(trunk, [question(1, 20 + token % 3)], Checkpoint(trunk, None))


both = pytest.mark.parametrize("scheduler", [CPU, GPU])


def test_three_short_questions_take_two_passes_on_a_gpu_and_one_on_a_cpu():
    request = Prompts((0,) * 67, [question(1, 20), question(2, 35), question(3, 42)])
    assert shapes([request], GPU) == [(1, 67), (3, 42)]
    assert shapes([request], CPU) == [(1, 67 + 20 + 35 + 42)]


def test_a_checkpoint_costs_a_cpu_two_tokens_and_no_pass():
    request = Prompts((0,) * 67, [question(1, 20), question(2, 35)], marks=[62])
    assert shapes([request], CPU) == [(1, 67 + 20 + 35 + 2)]


@both
def test_identical_prompts_are_evaluated_once(scheduler):
    request = Prompts((0,) * 44, [question(1, 20)] * 3)
    assert evaluated([request] * 5, scheduler) == 64


@both
def test_a_prefix_that_questions_share_is_evaluated_once(scheduler):
    branches = [(7,) * 192 + question(n, 16) for n in (1, 2)] + [question(3, 16)]
    assert evaluated([Prompts((0,) * 64, branches)], scheduler) == 64 + 192 + 3 * 16


def test_a_few_shared_tokens_get_no_pass():
    requests = [Prompts((0, 0, 0, n), [question(n, 20)]) for n in (1, 2)]
    assert shapes(requests, GPU) == [(2, 24)]
    assert shapes(requests, CPU) == [(1, 45)]
    many = Prompts((0,) * 64, [question(n, 30) for n in range(1, 21)], marks=[60])
    assert len(shapes([many], CPU)) == 2


def test_many_requests_share_passes():
    requests = [Prompts((n,) * 64, [question(1, 16), question(2, 16)]) for n in range(8)]
    assert shapes(requests, GPU) == [(8, 64), (16, 16)]
    assert shapes(requests, CPU) == [(1, 5 * 96), (1, 3 * 96)]


@both
def test_requests_that_resume_from_different_checkpoints_share_a_pass(scheduler):
    assert shapes([resumed(n, 200) for n in range(10)], scheduler) == [(10, 22)]


@both
@pytest.mark.parametrize("count", [100, 1000])
def test_many_questions_keep_the_trunk_and_bound_the_context(count, scheduler):
    request = Prompts((0,) * 3200, [question(100 + n, 48) for n in range(count)])
    assert 0 <= evaluated([request], scheduler) - (3200 + 48 * count) <= 2
    assert scheduler.plan([request]).cells < 3200 + 2600


@both
@pytest.mark.parametrize(
    "requests",
    [
        [Prompts((0,) * 20 * n, [question(1, 9)]) for n in range(1, 150)],
        [Prompts((0,) * 20 * n, [question(1, 9)], marks=[20 * n]) for n in range(1, 150)],
        [resumed(n, 3) for n in range(200)],
        [Prompts((0,), [question(100 + n, 6) for n in range(300)])],
    ],
    ids=["growing states", "each saved", "many checkpoints", "tiny questions"],
)
def test_sequences_and_outputs_never_run_out(requests, scheduler):
    assert_right(requests, scheduler)


def test_the_work_that_a_tree_saves():
    assert separate_work(3400, [50] * 3) == Work(10_350, 17_858_925)
    assert tree_work(3400, [50] * 3) == Work(3_550, 6_295_525)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 1500))))
def test_the_cache_makes_room_before_it_allocates(entries):
    cache = Cache(1000, 16)
    for key, size in entries:

        def make(size=size):
            assert cache.used + size <= cache.budget
            return np.zeros(size, np.uint8)

        cache.put(key, size, make)
        assert cache.get(key) is not None or size > 900
        assert sum(a.nbytes for a in cache._entries.values()) <= cache.used <= cache.budget
