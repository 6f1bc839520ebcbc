from typing import Annotated

from typer import Option

from ..errors import require_extra
from .options import ModelOptions, with_options


@with_options()
def serve(
    options: ModelOptions,
    host: Annotated[str, Option(help="Any but loopback needs a key, or --no-auth.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    api_key: Annotated[
        str | None, Option(envvar="D1GGUF_API_KEY", help="Require this bearer key.")
    ] = None,
    no_auth: Annotated[
        bool, Option("--no-auth", help="Serve a network address without a key.")
    ] = False,
    allow_host: Annotated[
        list[str] | None, Option(help="A further name that a keyless server answers to.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(help="Let pages of this origin call it: http://localhost:5173")
    ] = None,
    max_queue: Annotated[int, Option(min=1, help="Requests held before answering 429.")] = 64,
    grace_seconds: Annotated[
        int, Option(min=1, help="How long requests may go on after SIGTERM.")
    ] = 30,
) -> None:
    """Serve /v1/systemone and OpenAI's /v1/decisions, with a playground at /."""
    require_extra("server", "fastapi", "uvicorn", "prometheus_client", "python_multipart")
    from ..server.access import Access
    from ..server.run import listen, run

    access = Access.for_address(host, api_key, no_auth, allow_host or [], allow_origin or [])
    with listen(host, port) as listener, options.load() as model:
        run(model, listener, access, max_queue, grace_seconds)
