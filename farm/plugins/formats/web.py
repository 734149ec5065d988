"""HTTP for publishers: every request has a time limit, and every failure is one line."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

import requests

from farm.plugins.packages import PackageError

_TIMEOUT_S = (10, 120)  # to connect, and between bytes


def with_scheme(url: str) -> str:
    """HTTPS where none is given, except on this machine."""
    scheme, _, rest = url.rpartition("://")
    if scheme in ("http", "https"):
        return url
    return f"{'http' if urlsplit(f'//{rest}').hostname in ('localhost', '127.0.0.1', '::1') else 'https'}://{rest}"


class Session(requests.Session):
    def request(self, method: Any, url: Any, *args: Any, **options: Any) -> requests.Response:
        try:
            return super().request(method, url, *args, **{**options, "timeout": _TIMEOUT_S})
        except requests.RequestException as error:
            cause: BaseException = error
            while cause.__context__:
                cause = cause.__context__
            words = getattr(cause, "strerror", None) or type(error).__name__
            raise PackageError(
                f"cannot reach {urlsplit(url).netloc}: {words}. Check the URL and the network."
            ) from None


def found(response: requests.Response, advice: str) -> bool:
    """False for 404, and raises for any other failure. `advice` says where the credentials come from."""
    if response.status_code in (401, 403):
        raise PackageError(f"the login was refused ({response.status_code}). Check {advice}.")
    if response.status_code >= 400 and response.status_code != 404:
        raise PackageError(f"it answered {response.status_code} {response.reason} to {response.request.method}.")
    return response.status_code != 404


def require_stored(response: requests.Response, advice: str) -> None:
    if not found(response, advice) or response.status_code >= 300 or response.history:
        raise PackageError(f"it took no upload there ({response.status_code} {response.reason}). Check the URL.")
