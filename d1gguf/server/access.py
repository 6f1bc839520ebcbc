"""Who may use the server: the holder of its key or, with no key, no unnamed web page."""

import hashlib
import hmac
import ipaddress
import re
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..errors import InvalidRequest
from . import pages
from .refusal import Refusal

PUBLIC_PATHS = ("/health", "/docs", "/openapi.json", *pages.FILES)


@dataclass(frozen=True)
class Access:
    key: str | None = None
    names: frozenset[str] = frozenset(["localhost"])
    origins: frozenset[str] = frozenset()

    @classmethod
    def for_address(
        cls, host: str, key: str | None, no_auth: bool, names: Sequence[str], origins: Sequence[str]
    ) -> "Access":
        if key is not None and not re.fullmatch(r"[!-~]+", key):
            raise InvalidRequest("the API key must be printable ASCII, not empty, with no spaces")
        address = _as_address(host)
        if key is None and not (address.is_loopback if address else host == "localhost"):
            if not no_auth:
                raise InvalidRequest(
                    f"{host!r} is reachable from other machines: set D1GGUF_API_KEY or --api-key, "
                    "or pass --no-auth to let anyone there use the model"
                )
            names = [*names, host, socket.gethostname(), f"{socket.gethostname()}.local"]
        if "*" in origins and key is None and not no_auth:
            raise InvalidRequest(
                "with --allow-origin '*', any site that you visit could use the model: "
                "set D1GGUF_API_KEY or --api-key, or pass --no-auth"
            )
        known = frozenset(name.lower() for name in ["localhost", *names])
        return cls(key, known, frozenset(map(_as_origin, origins)))

    def check(self, path: str, headers: Mapping[str, str]) -> None:
        if self.key is None:
            self._check_origin(headers)
        elif path not in PUBLIC_PATHS:
            scheme, _, offered = headers.get("authorization", "").partition(" ")
            # Hashed first, so that the comparison's time does not tell the key's length.
            digests = (hashlib.sha256(k.encode()).digest() for k in (offered.strip(), self.key))
            if not hmac.compare_digest(*digests) or scheme.lower() != "bearer":
                message = "send the API key as `Authorization: Bearer KEY`"
                if offered.strip() and scheme.lower() == "bearer":
                    message = "the API key is wrong"
                raise Refusal(401, "authentication_error", message)

    def _check_origin(self, headers: Mapping[str, str]) -> None:
        host = headers.get("host", "").lower()
        name = re.sub(r":\d+$", "", host).strip("[]")
        # A page can point its own name at us, but it cannot own a bare address.
        if name not in self.names and not _as_address(name):
            raise Refusal(403, "permission_error", "unknown Host; allow it with --allow-host")
        origin = headers.get("origin", f"http://{host}").lower()
        if origin.partition("://")[2] != host and self.origins.isdisjoint([origin, "*"]):
            message = "a web page of another origin needs --allow-origin"
            raise Refusal(403, "permission_error", message)


def _as_origin(given: str) -> str:
    """As a browser writes it: in lower case, with no path and no default port."""
    origin = given.lower().removesuffix("/")
    if given != "*" and not re.fullmatch(r"[a-z][a-z\d+.-]*://[a-z\d._:\[\]-]+", origin):
        example = "such as http://localhost:5173"
        raise InvalidRequest(
            f"--allow-origin takes a scheme, host and port, {example}, not {given!r}"
        )
    return re.sub(r"^(http://.+):80$|^(https://.+):443$", r"\1\2", origin)


def _as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
