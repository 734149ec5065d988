"""Uploads to Maven Central, whose Portal takes a release as one signed bundle and then validates it."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from farm.plugins.formats.aar import AarPackager, group_of
from farm.plugins.formats.archives import zipped
from farm.plugins.formats.http import HttpSession, exists, require_stored
from farm.plugins.packages import PackageError, PackageFile, Release, Standing

_ADVICE = "MAVEN_USERNAME and MAVEN_PASSWORD, which must be a user token from the Portal"
_HOST, _API, _REPOSITORY = "central.sonatype.com", "/api/v1/publisher", "https://repo1.maven.org/maven2"
_POLL_S, _LONGEST_VALIDATION_S = 2, 1800


def is_portal(url: str) -> bool:
    return url.endswith(_API) or urlsplit(url).hostname == _HOST


def _gpg(*arguments: str, passphrase: str = "") -> subprocess.CompletedProcess[bytes]:
    if not (program := shutil.which("gpg")):
        raise PackageError("Maven Central takes only signed files, and gpg is not installed: sudo apt-get install gpg")
    given = ["--pinentry-mode", "loopback", "--passphrase-fd", "0"] if passphrase else []
    return subprocess.run([program, "--batch", *given, *arguments], input=passphrase.encode(), capture_output=True)


def _signature(contents: bytes) -> bytes:
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        (path := Path(scratch, "file")).write_bytes(contents)
        passphrase = os.environ.get("MAVEN_GPG_PASSPHRASE", "")
        done = _gpg("--armor", "--output", "-", "--detach-sign", str(path), passphrase=passphrase)
    if done.returncode:
        raise PackageError("gpg could not sign. Check MAVEN_GPG_PASSPHRASE.", done.stderr.decode(errors="replace"))
    return done.stdout


class Portal:
    def __init__(self, url: str, release: Release, login: tuple[str, str], index: str | None) -> None:
        keys = ("license", "group", "url", "scm", "developers")
        if absent := [f"`{key}`" for key in keys if not getattr(release, key)]:
            raise PackageError(f"Maven Central wants to know more. Add {', '.join(absent)} to `package`.")
        if not _gpg("--list-secret-keys", "--with-colons").stdout:
            raise PackageError("Maven Central takes only signed files, and gpg has no key. Run `gpg --gen-key`.")
        parts, token = urlsplit(url), base64.b64encode(":".join(login).encode()).decode()
        self._api = url if url.endswith(_API) else f"{parts.scheme}://{parts.netloc}{_API}"
        self._index = index or (_REPOSITORY if parts.hostname == _HOST else None)
        self._folder = f"{group_of(release).replace('.', '/')}/{release.name}/{release.version}"
        self._release, self._session, self._is_sent = release, HttpSession(), False

        def authorise(request: Any) -> Any:
            request.headers["Authorization"] = f"Bearer {token}"
            return request

        self._session.auth = authorise

    def _ask(self, method: str, path: str, **parameters: str) -> Any:
        response = self._session.request(method, f"{self._api}/{path}", params=parameters)
        if not exists(response, _ADVICE):
            raise PackageError(f"it is not Maven Central's Portal. Write the URL as https://{_HOST}.")
        return response.json()

    def standing(self, file: PackageFile) -> Standing:
        release = self._release
        answer = self._ask("GET", "published", namespace=group_of(release), name=release.name, version=release.version)
        if not answer["published"]:
            return Standing.ABSENT
        if not self._index:
            raise PackageError(
                "this version is published. To compare it, set `index` to the repository that serves it."
            )
        if not exists(held := HttpSession().get(f"{self._index}/{self._folder}/{file.name}"), "`index`"):
            raise PackageError("this version is published, and cannot be downloaded yet to compare. Try again later.")
        return Standing.SAME if held.content == file.contents else Standing.DIFFERENT

    def _bundle(self) -> bytes:
        release, members = self._release, dict[str, bytes]()
        files = {file.name: file.contents for file in AarPackager().pack(release)}
        # Central asks for this jar, and accepts one that says where to look.
        pointer = f"The Javadoc is in the sources jar. The pipelines' source is at {release.scm}\n"
        files[f"{release.name}-{release.version}-javadoc.jar"] = zipped({"README.md": pointer.encode()})
        for name, contents in files.items():
            members |= {name: contents, f"{name}.asc": _signature(contents)}
            members |= {f"{name}.{kind}": hashlib.new(kind, contents).hexdigest().encode() for kind in ("md5", "sha1")}
        return zipped({f"{self._folder}/{name}": contents for name, contents in members.items()})

    def upload(self, file: PackageFile) -> None:
        """All of the release's files go with the first."""
        if self._is_sent:
            return
        name = f"{self._release.name}-{self._release.version}"
        bundle = {"bundle": (f"{name}.zip", self._bundle(), "application/octet-stream")}
        parameters = {"name": name, "publishingType": "AUTOMATIC"}
        response = self._session.post(f"{self._api}/upload", params=parameters, files=bundle, allow_redirects=False)
        require_stored(response, _ADVICE)
        deadline = time.monotonic() + _LONGEST_VALIDATION_S
        while (status := self._ask("POST", "status", id=response.text.strip()))["deploymentState"] != "FAILED":
            if status["deploymentState"] in ("PUBLISHING", "PUBLISHED"):
                self._is_sent = True
                return
            if time.monotonic() > deadline:
                raise PackageError("it has not finished validating the upload. See the deployment on the Portal.")
            time.sleep(_POLL_S)
        raise PackageError("the upload failed its validation.", json.dumps(status.get("errors")))
