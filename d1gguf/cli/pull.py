from .. import models
from ..display.notices import say_once
from .options import ANSWER_OPTIONS, CACHE_OPTIONS, ModelOptions, with_options


@with_options("kernel", "threads", *CACHE_OPTIONS, *ANSWER_OPTIONS)
def pull(options: ModelOptions) -> None:
    """Download and verify a model and its projector, and print where they are."""
    from ..api import find_files

    files = find_files(options.model, options.mmproj, options.device.value)
    if models.official(options.model):
        say_once(models.LICENCE_NOTICE)
    print(*filter(None, [files.model, files.projector()]), sep="\n")
