"""An npm package of the wasm modules, published by npm itself so that `.npmrc` means what it always does."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from farm.plugins.formats.archives import grouped, json_bytes, summary, tarred, with_papers
from farm.plugins.formats.web import with_scheme
from farm.plugins.packages import PackageError, PackageFile, Release, Standing
from farm.plugins.target_spec import TargetSpec

_ADVICE = "NPM_TOKEN, or the registry's line in .npmrc"
_VERSION = re.compile(r"(\d+(?:\.\d+){0,2})(?:[-._]?([A-Za-z][0-9A-Za-z-]*(?:\.[0-9A-Za-z-]+)*))?")


def npm_name(release: Release) -> str:
    return f"@{release.scope}/{release.name}".lower() if release.scope else release.name.lower()


def npm_version(release: Release) -> str:
    """`1.10` is 1.10.0, and `2.0rc1` is 2.0.0-rc1."""
    parts = _VERSION.fullmatch(release.version)
    if not parts or (parts[2] or "").startswith("post"):
        raise PackageError(f"npm has no version like `{release.version}`. Write one such as 1.2.0 or 2.0.0-rc1.")
    numbers = [*map(int, parts[1].split(".")), 0, 0][:3]
    return ".".join(map(str, numbers)) + (f"-{parts[2]}" if parts[2] else "")


class NpmPackager:
    wants = "a wasm target"

    def takes(self, target: TargetSpec) -> bool:
        return target.arch == "wasm"

    def pack(self, release: Release) -> Sequence[PackageFile]:
        members, index = {}, []
        exports: dict[str, Any] = {".": {"types": "./index.d.mts", "default": "./index.mjs"}}
        for name, builds in grouped(release.libraries, lambda library: library.name).items():
            for library in builds:
                stem = f"{library.target}/{name}"
                for kind in ("wasm", "javascript", "types"):
                    members[stem + library.artifacts[kind].suffix] = library.artifacts[kind].contents
                # The first target is the default.
                for path in (stem, name) if library is builds[0] else (stem,):
                    exports[f"./{path}"] = {"types": f"./{stem}.d.mts", "default": f"./{stem}.mjs"}
                    exports[f"./{path}.wasm"] = f"./{stem}.wasm"
            index.append(f'export {{ load as {name} }} from "./{builds[0].target}/{name}.mjs";\n')
        name, version = npm_name(release), npm_version(release)
        if len(name) > 214:
            raise PackageError("an npm name has at most 214 characters. Shorten `name`.")
        manifest = {"name": name, "version": version, "description": summary(release), "type": "module"}
        manifest |= {"license": release.license} if release.license else {}
        entries = {
            "main": "./index.mjs",
            "types": "./index.d.mts",
            "exports": exports | {"./package.json": "./package.json"},
        }
        members |= dict.fromkeys(("index.mjs", "index.d.mts"), "".join(index).encode())
        members["package.json"] = json_bytes({**manifest, "sideEffects": False, **entries})
        contents = tarred("package", with_papers(members, release, release.libraries))
        return [PackageFile(f"{name.lstrip('@').replace('/', '-')}-{version}.tgz", contents)]


class NpmRegistry:
    def __init__(self, url: str, release: Release, project: Path) -> None:
        if not (program := shutil.which("npm")):
            raise PackageError("npm is not installed: sudo apt-get install npm")
        self._program, self._project = program, project
        self._name, self._version = npm_name(release), npm_version(release)
        self._options = ["--json", "--no-update-notifier", "--logs-max=0", "--fetch-retries=0", f"--registry={url}"]
        self._options += [f"--{self._name.partition('/')[0]}:registry={url}"] if release.scope else []
        self._options += [
            "--fetch-timeout=120000",
            "--no-offline",
            "--prefer-online",
            "--no-dry-run",
            "--no-workspaces",
        ]
        self._token_line = None
        if variable := next(filter(os.environ.get, ("NPM_TOKEN", "NODE_AUTH_TOKEN")), None):
            self._token_line = f"{url.partition(':')[2]}:_authToken=${{{variable}}}\n"
        # It fails first for want of credentials, and then on a refusal. Some registries do not know the question.
        self._run("whoami", tolerated="E404|E405|E400")

    def _run(self, *arguments: str, tolerated: str = "") -> Any:
        with tempfile.TemporaryDirectory(prefix="farm-") as cache:
            command = [self._program, *arguments, *self._options, f"--cache={cache}"]
            if self._token_line:  # npm reads those variables only where a settings file names them
                Path(cache, "npmrc").write_text(self._token_line, encoding="utf-8")
                command.append(f"--globalconfig={cache}/npmrc")
            done = subprocess.run(command, cwd=self._project, stdin=subprocess.DEVNULL, capture_output=True)
        try:
            answer = json.loads(done.stdout or b"null")
        except ValueError:
            answer = None
        if not done.returncode:
            return answer
        error = answer.get("error", {}) if isinstance(answer, dict) else {}
        code = str(error.get("code", f"status {done.returncode}"))
        if re.fullmatch(tolerated, code):
            return None
        if code == "ENEEDAUTH" and not self._token_line:
            raise PackageError(f"there are no credentials for it, or none that it knows. Set {_ADVICE}.")
        if code in ("E401", "E403", "ENEEDAUTH"):
            raise PackageError(f"the login was refused, or may not publish this name ({code}). Check {_ADVICE}.")
        if code in ("ECONNREFUSED", "ECONNRESET", "ENOTFOUND", "ETIMEDOUT", "EAI_AGAIN", "FETCH_ERROR"):
            raise PackageError(f"cannot reach it: {code}. Check the URL and the network.")
        raise PackageError(f"npm {arguments[0]} failed with {code}: {' '.join(error.get('summary', '').split())[:300]}")

    def standing(self, file: PackageFile) -> Standing:
        if not (held := self._run("view", f"{self._name}@{self._version}", "dist", tolerated="E404")):
            return Standing.ABSENT
        integrity = f"sha512-{base64.b64encode(hashlib.sha512(file.contents).digest()).decode()}"
        is_same = held.get("integrity") == integrity or held.get("shasum") == hashlib.sha1(file.contents).hexdigest()
        return Standing.SAME if is_same else Standing.DIFFERENT

    def upload(self, file: PackageFile) -> None:
        with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
            Path(scratch, file.name).write_bytes(file.contents)
            tag = ["--tag=next"] if "-" in self._version else []
            self._run("publish", f"{scratch}/{file.name}", "--ignore-scripts", *tag)


class NpmPublisher:
    def open(self, url: str, release: Release, project: Path) -> NpmRegistry:
        return NpmRegistry(f"{with_scheme(url).rstrip('/')}/", release, project)


packager, publisher = NpmPackager(), NpmPublisher()
