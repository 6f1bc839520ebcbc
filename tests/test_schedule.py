"""Plans are run on a model of llama.cpp's rules, which tracks each sequence's tokens."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from d1gguf.cache import Cache
from d1gguf.costs import CPU, GPU
from d1gguf.explain import Work, separate_work, tree_work
from d1gguf.schedule import schedule
from d1gguf.steps import MAX_PASS_TOKENS, MAX_SEQUENCES, Checkpoint, Drop, Fork, Restore, Save
from d1gguf.tree import Prompts

SHALLOW = replace(CPU, shallow_saving=0.07, tail=5)
CLOSE = (90, 91, 92, 93, 94)


def simulate(plan, costs):
    """The prompt behind each output. A cell is [token, had every layer], shared by forks."""
    held, outputs = {}, {}

    def claim(sequence, cells):
        assert sequence not in held and 0 <= sequence < MAX_SEQUENCES
        held[sequence] = cells

    for step in plan.steps:
        if isinstance(step, Restore):
            claim(step.sequence, [[token, False] for token in step.checkpoint.tokens])
        elif isinstance(step, Fork):
            claim(step.target, list(held[step.source]))
        elif isinstance(step, Save):
            assert tuple(token for token, _ in held[step.sequence]) == step.tokens
        elif isinstance(step, Drop):
            del held[step.sequence]
        else:
            assert 0 < step.size <= MAX_PASS_TOKENS
            assert len({len(lane.tokens) for lane in step.lanes}) == 1
            assert len({lane.sequence for lane in step.lanes}) == len(step.lanes)
            if step.shallow:  # it may leave any sequence's upper layers in any state
                for cells in held.values():
                    cells[-1][1] = False
            for lane in step.lanes:
                if lane.start == 0:
                    claim(lane.sequence, [])
                cells = held[lane.sequence]
                assert len(cells) == lane.start
                cells += [[token, not step.shallow] for token in lane.tokens]
                if lane.output is not None:
                    read = cells[: lane.start + lane.output + 1]
                    assert all(deep for _, deep in read[-costs.tail :])
                    assert not outputs.keys() & lane.readers
                    outputs |= dict.fromkeys(lane.readers, tuple(token for token, _ in read))
            assert len({id(cell) for cells in held.values() for cell in cells}) <= plan.cells
    assert not held
    return outputs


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


@settings(max_examples=150)
@given(st.lists(prompts(), min_size=1, max_size=12), st.sampled_from([SHALLOW, CPU, GPU]))
def test_every_answer_is_read_from_its_own_whole_prompt(requests, costs):
    assert simulate(schedule(requests, costs), costs) == {
        (i, j): request.trunk + branch
        for i, request in enumerate(requests)
        for j, branch in enumerate(request.branches)
    }


def question(token, length):
    return (token,) * (length - len(CLOSE)) + CLOSE


def shapes(plan):
    return [(len(step.lanes), len(step.lanes[0].tokens)) for step in plan.passes]


def evaluated(requests):
    return sum(step.size for step in schedule(requests, SHALLOW).passes)


def test_three_short_questions_take_two_passes_on_a_gpu():
    request = Prompts((0,) * 67, [question(1, 20), question(2, 35), question(3, 42)])
    assert shapes(schedule([request], GPU)) == [(1, 67), (3, 42)]


def test_identical_prompts_are_evaluated_once():
    request = Prompts((0,) * 44, [question(1, 20)] * 3)
    assert evaluated([request] * 5) == 64


def test_a_prefix_that_questions_share_is_evaluated_once():
    branches = [(7,) * 192 + question(n, 16) for n in (1, 2)] + [question(3, 16)]
    assert evaluated([Prompts((0,) * 64, branches)]) == 64 + 192 + 3 * 16


def test_a_few_shared_tokens_get_no_pass():
    requests = [Prompts((0, 0, 0, n), [question(n, 20)]) for n in (1, 2)]
    assert shapes(schedule(requests, CPU)) == [(2, 24)]


def test_many_requests_share_passes():
    requests = [Prompts((n,) * 32, [question(1, 16), question(2, 16)]) for n in range(8)]
    assert shapes(schedule(requests, CPU)) == [(8, 32), (16, 16)]


@pytest.mark.parametrize("count", [100, 1000])
def test_waves_keep_the_trunk_and_bound_the_context(count):
    request = Prompts((0,) * 3200, [question(100 + n, 48) for n in range(count)])
    plan = schedule([request], SHALLOW)
    assert sum(step.size for step in plan.passes) == 3200 + 48 * count
    assert plan.cells < 3200 + 2600


def test_a_chain_of_growing_states_needs_few_sequences():
    requests = [Prompts((0,) * 20 * n, [question(1, 9)]) for n in range(1, 150)]
    assert len(simulate(schedule(requests, SHALLOW), SHALLOW)) == 149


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
