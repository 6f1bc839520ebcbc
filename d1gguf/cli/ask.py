from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from ..display.blocks import show
from ..errors import InvalidRequest
from .options import AsJson, ModelOptions, print_json, with_options

if TYPE_CHECKING:
    from ..request.schema import Request

Texts = list[str] | None


@dataclass(frozen=True)
class RequestFlags:
    state: Annotated[str | None, Option("--state", "-s", help="The state, as text.")] = None
    state_file: Annotated[
        Path | None, Option(help="The state, from a text or .json file, or - for stdin.")
    ] = None
    image: Annotated[list[Path] | None, Option(help="A picture, or - for stdin. Repeatable.")] = (
        None
    )
    noul: Annotated[Texts, Option("--noul", "--yes-no", help='"Is it late?" Repeatable.')] = None
    choice: Annotated[Texts, Option(help='"Which team? | billing | sales = New contracts"')] = None
    multi: Annotated[Texts, Option(help='Any that apply: "Which topics? | price | delay"')] = None
    score: Annotated[Texts, Option(help='"How urgent? | low | medium | high"')] = None
    questions: Annotated[
        Path | None, Option("--questions", "-q", help="Questions from a JSON or YAML file.")
    ] = None

    def request(self) -> "Request":
        from ..files.requests import read_picture, read_state
        from ..files.text import STDIN
        from ..request.document import parse_request

        if [self.state_file, self.questions, *(self.image or ())].count(STDIN) > 1:
            raise InvalidRequest("only one flag can read standard input")
        if self.state == "-":
            raise InvalidRequest("to read the state from standard input, pass --state-file -")
        asked = self._asked()
        if self.state is not None and self.state_file:
            raise InvalidRequest("give either --state or --state-file, not both")
        if self.state is None and not (self.state_file or self.image):
            raise InvalidRequest(
                "give a state: --state TEXT, --state-file FILE (- for stdin) or --image"
            )
        state = read_state(self.state_file) if self.state_file else self.state
        return parse_request(state, asked, list(map(read_picture, self.image or ())))

    def _asked(self) -> dict[str, Any]:
        from ..files.requests import read_questions
        from ..request.schema import Choice, Multi, Noul, Score
        from ..request.values import unique_keys

        asked: list[tuple[str, Any]] = [(text, Noul(text)) for text in self.noul or ()]
        for kind, flags in ((Choice, self.choice), (Multi, self.multi)):
            for text, *parts in map(_split, flags or ()):
                pairs = (part.partition(" = ") for part in parts)
                criteria = unique_keys((a.strip(), b.strip()) for a, _, b in pairs)
                asked.append((text, kind(text, criteria)))
        asked += [(text, Score(text, levels)) for text, *levels in map(_split, self.score or ())]
        asked += read_questions(self.questions).items() if self.questions else []
        if not asked:
            raise InvalidRequest(
                "give a request file, or a question with --noul, --choice, --multi or --score"
            )
        return unique_keys(asked)


@with_options()
def ask(
    flags: RequestFlags,
    options: ModelOptions,
    request: Annotated[
        Path | None, Argument(help="A JSON file of {state, questions, images}, or - for stdin.")
    ] = None,
    expect: Annotated[
        Texts,
        Option(metavar="[QUESTION=]ANSWER", help="Exit with 1 on any other answer. Repeatable."),
    ] = None,
    min_probability: Annotated[
        float | None, Option(min=0, max=1, help="How likely an expected answer must be.")
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Show the prompts, option tokens and the work saved.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Answer questions about one state, from a request file or from flags."""
    from ..diagnostics.explain import explain as explained
    from ..files.requests import read_request_file
    from ..request.pictures import picture_sizes
    from .answers import Expectation, bars

    if request and any(value not in (None, []) for value in vars(flags).values()):
        raise InvalidRequest("give either a request file or flags that describe one, not both")
    parsed = read_request_file(request) if request else flags.request()
    expectation = Expectation(expect or [], parsed.questions, min_probability)
    if expect and flags.state == "" and not flags.image:  # as from an unset variable
        raise InvalidRequest("--state is empty, so there is nothing to expect an answer about")
    picture_sizes(parsed.images)  # a bad one is reported before any download
    with options.load() as model:
        job = model.prepare(parsed)
        if explain:
            show(explained(job, model.plan(job)), stderr=as_json)
        [reply] = model.evaluate([job])
    if as_json:
        print_json(reply)
    else:
        footer = f"\n{job.size:,} tokens; {model.files.name} on {model.runtime}"
        show([*bars(parsed.questions, reply), footer])
    raise Exit(0 if expectation.is_met(reply) else 1)


def _split(flag: str) -> list[str]:
    parts = [part.strip() for part in flag.split("|")]
    if len(parts) < 3 or not all(parts):
        raise InvalidRequest(f'expected "question | first | second ...", not {flag!r}')
    return parts
