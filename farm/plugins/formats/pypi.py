"""Uploads wheels with twine, after asking the index what it has."""

from __future__ import annotations

import configparser
import os
import re
import subprocess
import sys
import tempfile
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from packaging.utils import canonicalize_name
from requests.utils import get_netrc_auth

from farm.plugins.formats.archives import sha256
from farm.plugins.formats.web import Session, found, with_scheme
from farm.plugins.packages import PackageError, PackageFile, Release, Standing

_ADVICE = "TWINE_USERNAME and TWINE_PASSWORD, ~/.pypirc or ~/.netrc"
_PUBLIC = {"pypi": "https://upload.pypi.org/legacy", "testpypi": "https://test.pypi.org/legacy"}


def _credentials(url: str) -> tuple[str, str]:
    if password := os.environ.get("TWINE_PASSWORD"):
        return os.environ.get("TWINE_USERNAME") or "__token__", password
    settings = configparser.RawConfigParser()
    try:
        settings.read(Path.home() / ".pypirc", encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError):
        raise PackageError("~/.pypirc cannot be read as sections of `key = value` lines.") from None
    for name, section in settings.items():
        if section.get("repository", _PUBLIC.get(name, "")).rstrip("/") == url.rstrip("/") and "password" in section:
            return section.get("username", "__token__"), section["password"]
    if login := get_netrc_auth(url):
        return login
    raise PackageError(f"there are no credentials for it. Set {_ADVICE}.")


class _Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.targets: list[str] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.targets += [value for key, value in attrs if (tag, key) == ("a", "href") and value]


class Index:
    def __init__(self, url: str, release: Release) -> None:
        self._url, self._login, self._session = url, _credentials(url), Session()
        root = url.rstrip("/").removesuffix("/legacy").replace("://upload.pypi.org", "://pypi.org")
        self._page = f"{root}/simple/{canonicalize_name(release.name)}/"

    def _get(self, url: str, follow: bool) -> bytes | None:
        is_ours = urlsplit(url).netloc == urlsplit(self._url).netloc
        login = (self._login[0].encode(), self._login[1].encode()) if is_ours else None
        response = self._session.get(url, auth=login, headers={"Accept": "text/html"}, allow_redirects=follow)  # type: ignore[arg-type]
        return response.content if found(response, _ADVICE) and response.status_code == 200 else None

    def standing(self, file: PackageFile) -> Standing:
        # A private index redirects to the public one for a name that it lacks.
        page = self._get(self._page, follow=False) or b""
        for link in _Links(page.decode(errors="replace")).targets:
            parts = urlsplit(link)
            if unquote(parts.path).rpartition("/")[2] == file.name:
                algorithm, _, digest = parts.fragment.partition("=")
                if algorithm != "sha256":
                    digest = sha256(self._get(urljoin(self._page, link), follow=True) or b"")
                return Standing.SAME if digest == sha256(file.contents) else Standing.DIFFERENT
        return Standing.ABSENT

    def upload(self, file: PackageFile) -> None:
        settings = {"TWINE_USERNAME": self._login[0], "TWINE_PASSWORD": self._login[1], "COLUMNS": "500"}
        with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
            Path(scratch, file.name).write_bytes(file.contents)
            options = ["--non-interactive", "--disable-progress-bar", "--repository-url", self._url]
            command = [sys.executable, "-P", "-m", "twine", "--no-color", "upload", *options, f"{scratch}/{file.name}"]
            try:
                done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=900)
            except subprocess.TimeoutExpired:
                raise PackageError("the upload did not finish in 15 minutes.") from None
        said = " ".join((done.stdout + done.stderr).replace(self._login[1], "***").split())
        if done.returncode and re.search(r"HTTPError: 40[13]", said):
            raise PackageError(f"the login was refused, or may not upload this name. Check {_ADVICE}.")
        if done.returncode:
            raise PackageError(f"twine failed: {said.rpartition('ERROR ')[2][-300:]}")


class PypiPublisher:
    def open(self, url: str, release: Release, project: Path) -> Index:
        return Index(with_scheme(url), release)


publisher = PypiPublisher()
