from typer import Exit

from ..display.blocks import show
from .options import ANSWER_OPTIONS, CACHE_OPTIONS, AsJson, ModelOptions, print_json, with_options


@with_options(*CACHE_OPTIONS, *ANSWER_OPTIONS)
def doctor(options: ModelOptions, as_json: AsJson = False) -> None:
    """Check the build, the memory, the files and the answers. Exits with 1 if a check fails."""
    from ..diagnostics.doctor import Finding, examine

    report = examine(
        options.model, options.mmproj, options.device.value, options.threads, options.kernel
    )
    if as_json:
        print_json(report)
    else:
        versions = (
            "d1gguf {d1gguf}, llama-cpp-python {llama_cpp_python}, Python {python}, {machine}"
        )
        lines = [str(Finding(**finding)) for finding in report["findings"]]
        show([versions.format_map(report), *lines])
    raise Exit(0 if report["ok"] else 1)
