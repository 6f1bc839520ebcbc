"""Plans are run on a model of llama.cpp's rules, which tracks each sequence's tokens."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from d1gguf.diagnostics.explain import Work, separate_work, tree_work
from d1gguf.engine.cache import Cache
from d1gguf.plan import CpuPlanner, GpuPlanner
from d1gguf.plan.steps import (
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
from d1gguf.plan.tree import Prompts

CPU, GPU = CpuPlanner(conv_lookback=2, tail=5), GpuPlanner()
LONG_TAILED = CpuPlanner(conv_lookback=3, tail=9)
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
    def __init__(self, plan, planner):
        self.outputs = {}
        self._held, self._cells = {}, plan.cells
        self._conv_lookback, self._tail = (
            getattr(planner, "conv_lookback", 0),
            getattr(planner, "tail", 5),
        )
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
            state, wanted = (
                cells[-self._conv_lookback :],
                cells[: step.length][-self._conv_lookback :],
            )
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
        assert sum(len(piece.outputs) for piece in step.slices) <= MAX_OUTPUTS
        assert len({len(piece.tokens) for piece in step.slices}) == 1
        assert len({piece.sequence for piece in step.slices}) == len(step.slices)
        if step.top_layer_rows is not None:  # it may leave any sequence's upper layers in any state
            for cells in self._held.values():
                cells[-1].deep = False
        rows = iter(range(step.size))
        for piece in step.slices:
            if piece.start == 0:
                self._claim(piece.sequence, [])
            cells = self._straight(piece.sequence)
            assert len(cells) == piece.start
            parents = piece.parents or range(-1, len(piece.tokens) - 1)
            for token, parent in zip(piece.tokens, parents, strict=True):
                before = cells[piece.start + parent] if piece.start + parent >= 0 else None
                cells.append(
                    Cell(
                        token,
                        before,
                        step.top_layer_rows is None or next(rows) in step.top_layer_rows,
                    )
                )
            assert list(piece.outputs) == sorted(piece.outputs)
            for index, readers in piece.outputs.items():
                last = cells[piece.start + index]
                assert all(cell.deep for cell in last.path()[-self._tail :])
                assert not self.outputs.keys() & readers
                self.outputs |= dict.fromkeys(readers, last.prompt())
        assert len({id(cell) for cells in self._held.values() for cell in cells}) <= self._cells


def assert_right(requests, planner):
    assert Simulation(planner.plan(requests), planner).outputs == {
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
def test_every_answer_is_read_from_its_own_whole_prompt(requests, planner):
    assert_right(requests, planner)


def question(token, length):
    return (token,) * (length - len(CLOSE)) + CLOSE


def shapes(requests, planner):
    return [(len(s.slices), len(s.slices[0].tokens)) for s in planner.plan(requests).passes]


def evaluated(requests, planner):
    return sum(step.size for step in planner.plan(requests).passes)


def resumed(token, length):
    trunk = (token,) * length
    return Prompts(trunk, [question(1, 20 + token % 3)], Checkpoint(trunk, None))


both = pytest.mark.parametrize("planner", [CPU, GPU])


def test_three_short_questions_take_two_passes_on_a_gpu_and_one_on_a_cpu():
    request = Prompts((0,) * 67, [question(1, 20), question(2, 35), question(3, 42)])
    assert shapes([request], GPU) == [(1, 67), (3, 42)]
    assert shapes([request], CPU) == [(1, 67 + 20 + 35 + 42)]


def test_a_checkpoint_costs_a_cpu_two_tokens_and_no_pass():
    request = Prompts((0,) * 67, [question(1, 20), question(2, 35)], checkpoint_positions=[62])
    assert shapes([request], CPU) == [(1, 67 + 20 + 35 + 2)]


@both
def test_identical_prompts_are_evaluated_once(planner):
    request = Prompts((0,) * 44, [question(1, 20)] * 3)
    assert evaluated([request] * 5, planner) == 64


@both
def test_a_prefix_that_questions_share_is_evaluated_once(planner):
    branches = [(7,) * 192 + question(n, 16) for n in (1, 2)] + [question(3, 16)]
    assert evaluated([Prompts((0,) * 64, branches)], planner) == 64 + 192 + 3 * 16


def test_a_few_shared_tokens_get_no_pass():
    requests = [Prompts((0, 0, 0, n), [question(n, 20)]) for n in (1, 2)]
    assert shapes(requests, GPU) == [(2, 24)]
    assert shapes(requests, CPU) == [(1, 45)]
    many = Prompts((0,) * 64, [question(n, 30) for n in range(1, 21)], checkpoint_positions=[60])
    assert len(shapes([many], CPU)) == 2


def test_many_requests_share_passes():
    requests = [Prompts((n,) * 64, [question(1, 16), question(2, 16)]) for n in range(8)]
    assert shapes(requests, GPU) == [(8, 64), (16, 16)]
    assert shapes(requests, CPU) == [(1, 5 * 96), (1, 3 * 96)]


@both
def test_requests_that_resume_from_different_checkpoints_share_a_pass(planner):
    assert shapes([resumed(n, 200) for n in range(10)], planner) == [(10, 22)]


@both
@pytest.mark.parametrize("count", [100, 1000])
def test_many_questions_keep_the_trunk_and_bound_the_context(count, planner):
    request = Prompts((0,) * 3200, [question(100 + n, 48) for n in range(count)])
    assert 0 <= evaluated([request], planner) - (3200 + 48 * count) <= 2
    assert planner.plan([request]).cells < 3200 + 2600


@both
@pytest.mark.parametrize(
    "requests",
    [
        [Prompts((0,) * 20 * n, [question(1, 9)]) for n in range(1, 150)],
        [
            Prompts((0,) * 20 * n, [question(1, 9)], checkpoint_positions=[20 * n])
            for n in range(1, 150)
        ],
        [resumed(n, 3) for n in range(200)],
        [Prompts((0,), [question(100 + n, 6) for n in range(300)])],
    ],
    ids=["growing states", "each saved", "many checkpoints", "tiny questions"],
)
def test_sequences_and_outputs_never_run_out(requests, planner):
    assert_right(requests, planner)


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
