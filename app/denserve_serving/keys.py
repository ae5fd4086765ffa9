"""API keys, from a variable and from a file that may change."""

import hmac
import logging
import os
from pathlib import Path
from typing import Literal

from denserve_serving.errors import InputError
from denserve_serving.settings import PREFIX, Settings

logger = logging.getLogger("denserve")


class Keys:
    def __init__(self, settings: Settings, kind: Literal["api", "outcome"] = "api") -> None:
        """Read the keys. A source that is named but gives none is an error, since the service would then be open."""
        self._given = [key.get_secret_value().encode() for key in getattr(settings, f"{kind}_keys")]
        self._file: Path | None = getattr(settings, f"{kind}_keys_file")
        self._failing = False
        for variable in (f"{PREFIX}{kind.upper()}_KEYS", f"{PREFIX}{kind.upper()}_KEYS_FILE"):
            if variable in os.environ and not (self._given or self._file):
                raise InputError(f"{variable} is set but empty: give it a value, or unset it to serve without keys")
        self.all = self._read_all()

    def refresh(self) -> None:
        """Read the file again. One that has become unreadable or empty leaves the keys as they were."""
        try:
            self.all = self._read_all()
            self._failing = False
        except InputError as error:
            if not self._failing:
                logger.error("%s; the keys stay as they were", error)
            self._failing = True

    def accepts(self, offered: bytes) -> bool:
        """Return whether `offered` is a key, in a time that does not show which one, or how nearly."""
        found = False
        for key in self.all:
            found |= hmac.compare_digest(offered, key)
        return found

    def _read_all(self) -> list[bytes]:
        if self._file is None:
            return self._given
        return self._given + _read(self._file)


def _read(path: Path) -> list[bytes]:
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except OSError as error:
        raise InputError(f"the key file {path} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"the key file {path} cannot be read: it is not UTF-8") from None
    keys = [line.encode() for line in lines if line and not line.startswith("#")]
    if not keys:
        raise InputError(f"the key file {path} holds no key")
    return keys
