"""Prompts as a prefix tree, keeping only the forks that are worth a pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..request.tokens import Tokens, shared_length
from .steps import Checkpoint, Reader


@dataclass(frozen=True)
class Prompts:
    """One request's prompts: each is the trunk plus a branch."""

    trunk: Tokens
    branches: Sequence[Tokens]
    resume: Checkpoint | None = None
    """A saved prefix of the trunk to start from."""
    checkpoint_positions: Sequence[int] = ()
    """Positions in the trunk, after `resume`, at which to save checkpoints."""


@dataclass(eq=False)
class Node:
    """The tokens from its parent's end to `end`, read from a prompt that runs through it."""

    end: int
    trunk: Tokens
    branch: Tokens = ()
    readers: tuple[Reader, ...] = ()
    """Set on leaves only."""
    saved: bool = False
    """Whether a checkpoint is wanted at its end."""
    resume: Checkpoint | None = None
    """Set on roots only."""
    parent: "Node | None" = None
    children: "list[Node]" = field(default_factory=list)
    leaves: int = 0

    @property
    def start(self) -> int:
        return self.parent.end if self.parent else 0

    def tokens(self, start: int, stop: int) -> Tokens:
        split = len(self.trunk)
        return self.trunk[start:stop] + self.branch[max(start - split, 0) : max(stop - split, 0)]


def build_forest(requests: Sequence[Prompts], pass_cost: int) -> list[Node]:
    """One tree for each checkpoint that requests resume from, and one for the rest."""
    roots: dict[Tokens, Node] = {}
    members: dict[Tokens, dict[Tokens, dict[Tokens, list[Reader]]]] = {}
    for index, request in enumerate(requests):
        prefix = request.resume.tokens if request.resume else ()
        roots.setdefault(prefix, Node(len(prefix), prefix, resume=request.resume))
        trunks = members.setdefault(prefix, {})
        for position in request.checkpoint_positions:  # as a prompt that nobody reads
            trunks.setdefault(request.trunk[:position], {}).setdefault((), [])
        branches = trunks.setdefault(request.trunk, {})
        for number, branch in enumerate(request.branches):
            branches.setdefault(branch, []).append((index, number))
    for prefix, root in roots.items():
        ends = [
            Node(len(trunk) + len(branch), trunk, branch, tuple(readers), saved=not readers)
            for trunk, branches in sorted(members[prefix].items())
            for branch, readers in sorted(branches.items())
        ]
        _grow(root, ends, pass_cost)
    return list(roots.values())


def _grow(root: Node, ends: list[Node], pass_cost: int) -> None:
    """Join sorted prompts under `root`. `path` holds the nodes that may still gain children."""
    path = [root]
    for node, following in zip(ends, [*ends[1:], root], strict=True):
        path.append(node)
        if following is root:
            shared = root.end
        elif following.trunk is node.trunk:
            shared = len(node.trunk) + shared_length(node.branch, following.branch)
        else:
            shared = shared_length(node.trunk, following.trunk)
        while path[-1].end > shared:
            done = path.pop()
            if path[-1].end < shared:
                path.append(Node(shared, done.trunk, done.branch))
            _adopt(path[-1], done, pass_cost)


def _adopt(parent: Node, node: Node, pass_cost: int) -> None:
    node.leaves += bool(node.readers)
    parent.leaves += node.leaves
    spared = (len(node.children) - 1) * (node.end - parent.end)
    worth_a_pass = node.readers or node.saved or spared >= pass_cost
    for child in [node] if worth_a_pass else node.children:
        child.parent = parent
        parent.children.append(child)
