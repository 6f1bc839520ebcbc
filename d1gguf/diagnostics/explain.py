"""What a request looks like to the model, and what evaluating it as a tree saves."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..display.blocks import Block, Heading, Table, Verbatim
from ..plan.steps import Plan
from ..request.prompt import whole_prompt
from ..request.schema import option_labels
from ..request.tokenizing import Job


@dataclass(frozen=True)
class Work:
    positions: int
    attention_pairs: int


def separate_work(trunk: int, branches: Sequence[int]) -> Work:
    lengths = [trunk + branch for branch in branches]
    return Work(sum(lengths), sum(map(_pairs, lengths)))


def tree_work(trunk: int, branches: Sequence[int]) -> Work:
    own_pairs = sum(_pairs(trunk + branch) - _pairs(trunk) for branch in branches)
    return Work(trunk + sum(branches), _pairs(trunk) + own_pairs)


def _pairs(length: int) -> int:
    return length * (length + 1) // 2


def explain(job: Job, plan: Plan) -> list[Block]:
    blocks: list[Block] = []
    trunk, branches = len(job.trunk), [len(branch) for branch in job.branches]
    for asked, length in zip(job.asked, branches, strict=True):
        labels = option_labels(job.request.questions[asked.name])
        labels = labels[asked.shift :] + labels[: asked.shift]
        tokens = (", ".join(f"{s!r} = {i}" for s, i in f.items()) for f in asked.body.forms)
        blocks += [
            Heading(f"Prompt for {asked.name}: {trunk:,} trunk + {length:,} branch tokens"),
            Verbatim(whole_prompt(job.request.state, asked.body, len(job.pictures))),
            Table(["option", "tokens read"], list(zip(labels, tokens, strict=True))),
        ]
    works = {"one prompt each": separate_work, "as a tree": tree_work}
    counts = {name: count(trunk, branches) for name, count in works.items()}
    rows = [[name, f"{w.positions:,}", f"{w.attention_pairs:,}"] for name, w in counts.items()]
    shapes = ", ".join(f"{len(step.slices)}x{len(step.slices[0].tokens)}" for step in plan.passes)
    return [
        *blocks,
        Heading("Work"),
        Table(["", "token positions", "attention pairs"], rows),
        f"Passes without the cache (sequences x tokens): {shapes}",
    ]
