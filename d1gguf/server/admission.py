"""How much the server holds at once: requests in its queue, and bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .refusal import Refusal

MAX_HELD_BYTES = 256 << 20
SMALL_BYTES = 64 << 10  # always let in, so that large uploads cannot shut everyone out


@dataclass(eq=False)
class Ticket:
    size: int = 0
    queued: bool = False
    """False while its body is still arriving, which may take long and costs no work."""


class Admission:
    def __init__(self, max_queue: int) -> None:
        self._max_queue = max_queue
        self._tickets: set[Ticket] = set()

    def queued(self) -> int:
        return sum(ticket.queued for ticket in self._tickets)

    @contextmanager
    def ticket(self) -> Iterator[Ticket]:
        self._tickets.add(ticket := Ticket())
        try:
            yield ticket
        finally:
            self._tickets.remove(ticket)

    def hold(self, ticket: Ticket, size: int) -> None:
        """Note the bytes that a request keeps alive. One that is alone is never refused."""
        ticket.size = size
        held = sum(other.size for other in self._tickets)
        if SMALL_BYTES < size < held and held > MAX_HELD_BYTES:
            raise Refusal(
                429, "rate_limit_error", "too many large requests are held; retry shortly"
            )

    def enqueue(self, ticket: Ticket) -> None:
        if self.queued() >= self._max_queue:
            raise Refusal(429, "rate_limit_error", "the queue is full; retry shortly")
        ticket.queued = True
