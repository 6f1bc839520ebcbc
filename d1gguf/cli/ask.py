import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ..display.blocks import Block, Heading, Table, show
from ..errors import InvalidRequest
from .options import AsJson, ModelOptions, print_json, with_options

if TYPE_CHECKING:
    from ..request.reply import Reply

BAR_WIDTH = 30
OPTIONS_SHOWN = 12
Texts = list[str] | None


@with_options()
def ask(
    options: ModelOptions,
    request: Annotated[
        Path | None, Argument(help="A JSON file of {state, questions, images}, or - for stdin.")
    ] = None,
    state: Annotated[str | None, Option("--state", "-s", help="The state, as text.")] = None,
    state_file: Annotated[
        Path | None, Option(help="The state, from a text or .json file, or - for stdin.")
    ] = None,
    image: Annotated[list[Path] | None, Option(help="A picture. Repeatable.")] = None,
    noul: Annotated[Texts, Option("--noul", "--yes-no", help='"Is it late?" Repeatable.')] = None,
    choice: Annotated[Texts, Option(help='"Which team? | billing | sales = New contracts"')] = None,
    score: Annotated[Texts, Option(help='"How urgent? | low | medium | high"')] = None,
    questions: Annotated[
        Path | None, Option("--questions", "-q", help="Questions from a JSON or YAML file.")
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Show the prompts, option tokens and the work saved.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Answer questions about one state, from a request file or from flags."""
    from ..diagnostics.explain import explain as explained
    from ..files.requests import read_questions, read_request_file, read_state
    from ..request.document import parse_request
    from ..request.pictures import picture_sizes
    from ..request.schema import Choice, Noul, Score
    from ..request.values import unique_keys

    if request and (state is not None or any([state_file, image, noul, choice, score, questions])):
        raise InvalidRequest("give either a request file or flags that describe one, not both")
    if request:
        parsed = read_request_file(request)
    else:
        asked: list[tuple[str, Any]] = [(text, Noul(text)) for text in noul or []]
        for text, *parts in map(_split, choice or []):
            pairs = (part.partition(" = ") for part in parts)
            criteria = unique_keys((a.strip(), b.strip()) for a, _, b in pairs)
            asked.append((text, Choice(text, criteria)))
        asked += [(text, Score(text, levels)) for text, *levels in map(_split, score or [])]
        asked += read_questions(questions).items() if questions else []
        if not asked:
            raise InvalidRequest(
                "give a request file, or a question with --noul, --choice or --score"
            )
        if (state is not None) + bool(state_file) > 1:
            raise InvalidRequest("give either --state or --state-file, not both")
        if state is None and not (state_file or image):
            raise InvalidRequest(
                "give a state: --state TEXT, --state-file FILE (- for stdin) or --image"
            )
        given = read_state(state_file) if state_file else state
        parsed = parse_request(given, unique_keys(asked), image)
    picture_sizes(parsed.images)  # a bad one is reported before any download
    with options.load() as model:
        job = model.prepare(parsed)
        if explain:
            show(explained(job, model.plan(job)), stderr=as_json)
        [reply] = model.evaluate([job])
    if as_json:
        print_json(reply)
    else:
        tokens = reply["usage"]["input_tokens"]
        show([*_bars(reply), f"\n{tokens:,} tokens; {model.files.name} on {model.runtime}"])


def _split(flag: str) -> list[str]:
    parts = [part.strip() for part in flag.split("|")]
    if len(parts) < 3 or not all(parts):
        raise InvalidRequest(f'expected "question | first | second ...", not {flag!r}')
    return parts


def _bars(reply: "Reply") -> list[Block]:
    from ..request.reply import distribution, top_option

    block = "█" if sys.stdout.encoding.lower().startswith("utf") else "#"
    blocks: list[Block] = []
    for name, answer in reply["answers"].items():
        options, legend = distribution(answer), answer.get("legend", {})
        verdict = f"{answer['score']:.2f}" if legend else top_option(answer)[0]
        labels = list(options)
        if len(labels) > OPTIONS_SHOWN:
            labels = sorted(labels, key=options.__getitem__, reverse=True)[:OPTIONS_SHOWN]
        rows = [
            [f"{k} {legend.get(k, '')}", f"{options[k]:.1%}", block * round(options[k] * BAR_WIDTH)]
            for k in labels
        ]
        blocks += [
            Heading(f"{name}  ->  {verdict}" + " (fitted)" * (answer.get("x_fit") == "applied")),
            Table(["", "", ""], rows),
        ]
        if hidden := len(options) - len(labels):
            blocks.append(f" and {hidden} less likely options")
    return blocks
