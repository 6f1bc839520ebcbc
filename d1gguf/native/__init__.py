"""The only importer of llama_cpp and ctypes. Every call that could abort is guarded here."""

from ..errors import ModelError
from ..machine import platforms

try:
    import llama_cpp.mtmd_cpp  # noqa: F401
except (OSError, RuntimeError, AttributeError) as error:  # a missing file, driver or function
    raise ModelError(
        f"llama.cpp does not load: {error}\nUnset LLAMA_CPP_LIB_PATH and MTMD_CPP_LIB if they are "
        f"set, or rebuild it with:\n  {platforms.detect().rebuild_command()}"
    ) from None
