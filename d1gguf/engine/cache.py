"""What is kept between requests: trunk checkpoints and picture embeddings, within a byte budget.

Entries live outside llama.cpp's context, so an idle cache costs other requests nothing.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

from ..plan.steps import Checkpoint
from ..plan.tree import Prompts
from ..request.tokenizing import Job
from ..request.tokens import Tokens, shared_length
from .disk import DiskCache

MAX_ENTRIES = 512  # bounds the search where entries are tiny
_TOKEN_BYTES = 40  # a token id in a key
_LONG_STATE_PASSES = 6  # above this many passes' worth of tokens, one more pass is a small price


class Cache:
    def __init__(self, budget: int, pass_cost: int, disk: DiskCache | None = None) -> None:
        self._disk = disk
        self.budget = budget
        self.used = 0
        self._pass_cost = pass_cost
        self._entries: OrderedDict[Tokens | int, Any] = OrderedDict()
        self._recent: deque[Tokens] = deque(maxlen=4)

    def get(self, key: Tokens | int) -> Any:
        """The array stored for a trunk's tokens or a picture's key, or None."""
        if key in self._entries:
            self._entries.move_to_end(key)
        return self._entries.get(key)

    def put(self, key: Tokens | int, size: int, make: Callable[[], Any]) -> None:
        """Evict the least recently used until `size` bytes fit, and only then call `make`."""
        size += _key_bytes(key)
        if size > self.budget or self.get(key) is not None:
            return
        while self.used + size > self.budget or len(self._entries) >= MAX_ENTRIES:
            old_key, old = self._entries.popitem(last=False)
            self.used -= old.nbytes + _key_bytes(old_key)
        self._entries[key] = make()
        self.used += size

    def save_trunk(self, tokens: Tokens, size: int, make: Callable[[], Any]) -> bool:
        """Returns whether it is kept."""
        self.put(tokens, size, make)
        if self._disk and self._disk.wants(tokens, size):
            state = self.get(tokens)
            self._disk.put(tokens, make() if state is None else state)
            return True
        return tokens in self._entries

    def clear(self) -> None:
        self._entries.clear()
        self._recent.clear()
        self.used = 0

    def prompts(self, job: Job, alone: bool) -> Prompts:
        """The job's prompts, with where to resume them and where to save them for later."""
        trunk = job.trunk
        prefix: Tokens = ()
        for key in self._entries:
            if isinstance(key, tuple) and len(prefix) < len(key) <= len(trunk):
                last = len(key) - 1
                if key[last] == trunk[last] and key == trunk[: last + 1]:
                    prefix = key
        resume = Checkpoint(prefix, self.get(prefix)) if prefix else None
        if self._disk and (stored := self._disk.longest_prefix(trunk, len(prefix))):
            resume, prefix = stored, stored.tokens
            self.put(prefix, stored.state.nbytes, lambda: stored.state)
        return Prompts(
            trunk, job.branches, resume, self._checkpoint_positions(job, len(prefix), alone)
        )

    def _checkpoint_positions(self, job: Job, resumed: int, alone: bool) -> list[int]:
        """A checkpoint cannot be rewound, so guess where later requests will part from this one."""
        if not (self.budget or self._disk):
            return []
        cost = self._pass_cost
        seen = max((shared_length(job.trunk, other) for other in self._recent), default=0)
        self._recent.append(job.trunk)
        wanted = {job.pictures_end, seen}
        if job.stable_end - job.pictures_end >= _LONG_STATE_PASSES * cost:
            wanted.add(job.stable_end)
        elif alone and len(job.branches) > 1 and len(job.trunk) >= 2 * cost:
            wanted.add(len(job.trunk))  # nearly free, as it forks there and shares no pass
        positions = [resumed]
        # Even the few tokens that open every prompt are worth saving, since all requests gain.
        # In a batch they are shared anyway, and chance prefixes would split its passes.
        least_gain = cost // 4 if alone and not resumed else cost
        for position in sorted(wanted):
            if position - positions[-1] >= least_gain:
                positions.append(position)
                least_gain = cost
        return positions[1:]


def _key_bytes(key: Tokens | int) -> int:
    return _TOKEN_BYTES * (len(key) if isinstance(key, tuple) else 1)
