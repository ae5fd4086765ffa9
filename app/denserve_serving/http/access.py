"""Who may call: holders of a key, if there are keys, and no web page from elsewhere."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from denserve_serving.errors import ForbiddenError, UnauthorizedError, show
from denserve_serving.keys import Keys
from denserve_serving.protocols.replies import RequestHeaders
from denserve_serving.settings import Settings

OUTCOMES_PATH = "/outcomes"


class AccessControl:
    def __init__(self, settings: Settings) -> None:
        self.keys = Keys(settings)
        self.outcome_keys = Keys(settings, "outcome")
        self._allowed = {name.lower().rstrip(".") for name in settings.allowed_hosts}
        self._on_loopback = _is_loopback(settings.host)
        self._is_allowed_host = lru_cache(maxsize=256)(self._check_host_name)

    def check(self, headers: RequestHeaders, local_address: str) -> None:
        """Refuse a foreign page or host name. `local_address` is the one that the connection came in on."""
        host = headers.get(b"host", b"")
        origin = headers.get(b"origin")
        if origin is not None and origin.lower() not in (b"http://" + host.lower(), b"https://" + host.lower()):
            raise ForbiddenError(
                f"pages from {show(origin.decode('latin-1'))} may not call this service", "foreign_origin"
            )
        if not self._is_allowed_host(host, local_address):
            raise ForbiddenError(
                f"the host name {show(host.decode('latin-1'))} is not allowed: add it to --allowed-hosts",
                "foreign_host",
            )

    def has_key(self, headers: RequestHeaders) -> bool:
        return not self.keys.all or _has_one_of(self.keys, headers)

    def check_key(self, headers: RequestHeaders) -> None:
        if not self.has_key(headers):
            raise UnauthorizedError('send a valid API key, as "Authorization: Bearer KEY" or "X-API-Key: KEY"')

    def check_outcome_key(self, headers: RequestHeaders) -> None:
        """Where there are keys of either kind, demand an outcome key. Labels steer what goes live."""
        if not self.keys.all and not self.outcome_keys.all:
            return
        if not _has_one_of(self.outcome_keys, headers) or _has_one_of(self.keys, headers):
            raise UnauthorizedError("outcomes need a key from DENSERVE_OUTCOME_KEYS or its file, and no API key")

    def refresh_keys(self) -> None:
        self.keys.refresh()
        self.outcome_keys.refresh()

    def _check_host_name(self, host: bytes, local_address: str) -> bool:
        """Return whether a Host is allowed. A page can point its own name at 127.0.0.1, and is then the origin."""
        # Under plain uvicorn the settings do not know where it listens, so the connection has a say.
        if "*" in self._allowed or not (self._allowed or (self._on_loopback and _is_loopback(local_address))):
            return True
        try:
            name = urlsplit("//" + host.decode("latin-1")).hostname or ""
        except ValueError:
            return False
        return "." not in name or name.rstrip(".") in self._allowed or _address(name) is not None


def _has_one_of(keys: Keys, headers: RequestHeaders) -> bool:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    bearer = b""
    if scheme.lower() == b"bearer":
        bearer = token.strip()
    return keys.accepts(bearer) | keys.accepts(headers.get(b"x-api-key", b""))


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    if address is None:
        return host == "localhost"
    return address.is_loopback
