"""A reply in a shell: as bars for people, and as an exit code for scripts."""

import sys
from collections.abc import Iterator, Mapping, Sequence

from ..display.blocks import Block, Heading, Table
from ..errors import InvalidRequest
from ..request.labels import option_index
from ..request.reply import Reply, distribution
from ..request.schema import OptionNoul, Question, option_groups, option_names

BAR_WIDTH = 30
OPTIONS_SHOWN = 12

_Shares = list[tuple[str, float]]


def bars(questions: Mapping[str, Question], reply: Reply) -> Iterator[Block]:
    answers, groups = reply["answers"], option_groups(questions)
    for name, question in questions.items():
        fitted = " (fitted)" * (answers[name].get("x_fit") == "applied")
        if not isinstance(question, OptionNoul):
            shares = list(
                zip(option_names(question), distribution(answers[name]).values(), strict=True)
            )
            verdict, _ = max(shares, key=lambda option: option[1])
            yield from _chart(f"{name}  ->  {verdict}{fitted}", shares)
        elif options := groups.pop(question.group, None):
            shares = [(label, answers[own]["noul"]) for label, own in options.items()]
            verdict = ", ".join(label for label, share in shares if share >= 0.5) or "none"
            yield from _chart(f"{question.group}  ->  {verdict}{fitted}", shares)


def _chart(heading: str, shares: _Shares) -> Iterator[Block]:
    block = "█" if sys.stdout.encoding.lower().startswith("utf") else "#"
    hidden = max(0, len(shares) - OPTIONS_SHOWN)
    if hidden:
        shares = sorted(shares, key=lambda option: -option[1])[:OPTIONS_SHOWN]
    yield Heading(heading)
    yield Table([""] * 3, [[k, f"{p:.1%}", block * round(p * BAR_WIDTH)] for k, p in shares])
    if hidden:
        yield f" and {hidden} less likely options"


class Expectation:
    """Every question that is named must get one of the answers that are named for it."""

    def __init__(
        self, given: Sequence[str], questions: Mapping[str, Question], least: float | None
    ) -> None:
        if least is not None and not given:
            raise InvalidRequest("--min-probability needs --expect")
        self._least = least
        self._wanted: dict[str, set[int]] = {}
        for text in given:
            for name, index in _expected(text, questions).items():
                self._wanted.setdefault(name, set()).add(index)

    def is_met(self, reply: Reply) -> bool:
        return all(self._holds(reply, name, indices) for name, indices in self._wanted.items())

    def _holds(self, reply: Reply, name: str, indices: set[int]) -> bool:
        shares = list(distribution(reply["answers"][name]).values())
        if self._least is None:
            return shares.index(max(shares)) in indices
        return sum(shares[index] for index in indices) >= self._least


def _expected(text: str, questions: Mapping[str, Question]) -> dict[str, int]:
    """The index of the expected option, by question."""
    groups = option_groups(questions)
    ids = [*groups, *(name for name, q in questions.items() if not isinstance(q, OptionNoul))]
    # Both an id and a label may hold "=".
    named = [name for name in (*groups, *questions) if text.startswith(name + "=")]
    if not named and len(ids) > 1:
        raise InvalidRequest(f"--expect takes QUESTION=ANSWER, for one of: {', '.join(ids)}")
    name = max(named or ids, key=len)
    answer = text.removeprefix(name + "=").strip()
    if answer in groups.get(name, ()):
        return {groups[name][answer]: 0}
    if name in groups and answer == "none":
        return dict.fromkeys(groups[name].values(), 1)
    if name in questions and (index := option_index(questions[name], answer)) is not None:
        return {name: index}
    known = groups.get(name) or option_names(questions[name])
    raise InvalidRequest(f"--expect: {answer!r} is not one of {', '.join(known)[:500]}")
