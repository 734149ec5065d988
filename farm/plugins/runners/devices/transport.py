"""How a shell on a device is reached. A plugin for another scheme of URL supplies this much."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Protocol

from farm.plugins.remote import DeviceError


class Transport(Protocol):
    """An address is what follows `SCHEME://`, without any `?cores=`."""

    def addresses(self, address: str) -> Sequence[str]:
        """Those of the devices that it stands for. Raises DeviceError if it is malformed or names none."""

    def shell(self, address: str) -> Sequence[str]:
        """A command that runs `sh` there, with no terminal, and passes its stdin and stdout on unchanged."""

    def fix(self, address: str, said: str) -> str:
        """Says what to do, given what that command said as it failed."""


def split_url(url: str) -> tuple[str, str]:
    """Gives the address, and the choice of cores."""
    address, _, query = url.partition("://")[2].partition("?")
    if query and not re.fullmatch(r"cores=(big|little|all|\d{1,4}(-\d{1,4})?(,\d{1,4}(-\d{1,4})?)*)", query):
        raise DeviceError(f"`?{query}` is no choice of a device's cores. Write ?cores=big, little, all or 4-7.")
    return address.removesuffix("/"), query.removeprefix("cores=") or "big"
