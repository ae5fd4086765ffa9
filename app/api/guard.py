"""Keeps web pages from elsewhere away from a service on someone's own machine."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from app.errors import ForbiddenError, show
from app.settings import Settings

RequestHeaders = dict[bytes, bytes]


class Guard:
    def __init__(self, settings: Settings) -> None:
        self._allowed = {name.lower().rstrip(".") for name in settings.allowed_hosts}
        self._on_loopback = _is_loopback(settings.host)
        self._host_is_safe = lru_cache(maxsize=256)(self._judge_host)

    def check(self, headers: RequestHeaders, local_address: str) -> None:
        """`local_address` is the one that the connection came in on."""
        host = headers.get(b"host", b"")
        origin = headers.get(b"origin")
        if origin is not None and origin.lower() not in (b"http://" + host.lower(), b"https://" + host.lower()):
            raise ForbiddenError(
                f"pages from {show(origin.decode('latin-1'))} may not call this service", "foreign_origin"
            )
        if not self._host_is_safe(host, local_address):
            raise ForbiddenError(
                f"the host name {show(host.decode('latin-1'))} is not allowed: add it to --allowed-hosts",
                "foreign_host",
            )

    def _judge_host(self, host: bytes, local_address: str) -> bool:
        """A page can point a public name of its own at 127.0.0.1, and is then its own origin."""
        # Under plain uvicorn the settings do not know where it listens, so the connection has a say.
        if "*" in self._allowed or not (self._allowed or (self._on_loopback and _is_loopback(local_address))):
            return True
        try:
            name = urlsplit("//" + host.decode("latin-1")).hostname or ""
        except ValueError:
            return False
        return "." not in name or name.rstrip(".") in self._allowed or _address(name) is not None


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" if address is None else address.is_loopback
