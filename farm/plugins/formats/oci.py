"""The C archives and the Swift package as OCI artifacts, each under a tag of its own and all under one index."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from farm.plugins.formats.archives import grouped, json_bytes, sha256, summary
from farm.plugins.formats.c_archive import c_archive
from farm.plugins.formats.web import Session, found, require_stored, with_scheme
from farm.plugins.formats.xcframework import PLATFORMS, swift_package
from farm.plugins.packages import PackageError, PackageFile, Release, Standing
from farm.plugins.target_spec import TargetSpec

_ADVICE = "ORAS_USER and ORAS_PASS, or `docker login`"
_MANIFEST, _INDEX = "application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json"
_ARTIFACT, _NO_CONFIG = "application/vnd.farm.library.v1", b"{}"
_ARCHITECTURES = {("x86", 64): "amd64", ("arm", 64): "arm64", ("riscv", 64): "riscv64"}
_SYSTEMS = {"osx": "darwin", "wasmrt": "wasip1"}
_LONGEST_TAG = 128


def _descriptor(media_type: str, contents: bytes) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": f"sha256:{sha256(contents)}", "size": len(contents)}


def _config() -> dict[str, Any]:
    return _descriptor("application/vnd.oci.empty.v1+json", _NO_CONFIG)


def _layer(file: PackageFile) -> dict[str, Any]:
    media_type = "application/zip" if file.name.endswith(".zip") else "application/gzip"
    return _descriptor(media_type, file.contents) | {"annotations": {"org.opencontainers.image.title": file.name}}


def _manifest(file: PackageFile) -> bytes:
    if "target" not in file.facts:
        return file.contents
    head = {"schemaVersion": 2, "mediaType": _MANIFEST, "artifactType": _ARTIFACT}
    return json_bytes(head | {"config": _config(), "layers": [_layer(file)]})


def _tag(text: str) -> str:
    tag = text.replace("+", "_")
    return tag if len(tag) <= _LONGEST_TAG else f"{tag[: _LONGEST_TAG - 9]}-{sha256(tag.encode())[:8]}"


class OciPackager:
    wants = "any target"

    def takes(self, target: TargetSpec) -> bool:
        return True

    def pack(self, release: Release) -> Sequence[PackageFile]:
        if not re.fullmatch(r"[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*", release.name.lower()):
            raise PackageError(f"an OCI repository cannot be named `{release.name}`. Use one `-` or `_` at a time.")
        stem, files, entries = f"{release.name}-{release.version}", [], []

        def add(target: str, suffix: str, contents: bytes, **more: object) -> None:
            facts = {"tag": _tag(f"{release.version}-{target}"), "target": target}
            files.append(file := PackageFile(f"{stem}-{target}{suffix}", contents, facts))
            notes = {"farm.target": target, "org.opencontainers.image.ref.name": facts["tag"]}
            entries.append(
                _descriptor(_MANIFEST, _manifest(file)) | {"artifactType": _ARTIFACT, **more, "annotations": notes}
            )

        for target, libraries in grouped(release.libraries, lambda library: library.target).items():
            spec = libraries[0].spec
            architecture = _ARCHITECTURES.get((spec.arch, spec.bits), spec.arch)
            platform = {"architecture": architecture, "os": _SYSTEMS.get(spec.os, spec.os)}
            add(target, ".tar.gz", c_archive(release, libraries), platform=platform)
        if apples := [library for library in release.libraries if library.spec.os in PLATFORMS]:
            add("xcframework", ".zip", swift_package(release, apples))
        about = {"version": release.version, "description": summary(release), "licenses": release.license}
        notes = {f"org.opencontainers.image.{key}": value for key, value in about.items() if value}
        index = {"schemaVersion": 2, "mediaType": _INDEX, "artifactType": _ARTIFACT, "manifests": entries}
        whole = json_bytes(index | {"annotations": notes})
        return [*files, PackageFile(f"{stem}-index.json", whole, {"tag": _tag(release.version)})]


class OciRepository:
    def __init__(self, url: str, release: Release) -> None:
        from oras.container import Container
        from oras.provider import Registry

        class Client(Registry):  # type: ignore[misc]
            def do_request(self, *arguments: Any, **options: Any) -> Any:
                """Without its two minutes of retries, or a token that was granted for something else."""
                self.auth.token = None
                try:
                    response = Registry.do_request.__wrapped__(self, *arguments, **options)
                except ValueError:
                    raise PackageError(f"the login was refused. Check {_ADVICE}.") from None
                found(response, _ADVICE)
                return response

        parts, name, session = urlsplit(url), release.name.lower(), Session()
        folders = [folder for folder in parts.path.split("/") if folder]
        path = "/".join(folders if folders[-1:] == [name] else [*folders, name])
        self._manifests, self._container = f"{parts.scheme}://{parts.netloc}/v2/{path}/manifests", Container("x")
        self._container.registry, self._container.repository = parts.netloc, path

        greeting = session.get(f"{parts.scheme}://{parts.netloc}/v2/")
        if greeting.status_code not in (200, 401):
            raise PackageError(f"it is not an OCI registry: /v2/ answers {greeting.status_code}. Check the URL.")
        is_basic = greeting.headers.get("WWW-Authenticate", "").lower().startswith("basic")
        self._client = Client(parts.netloc, parts.scheme == "http", auth_backend="basic" if is_basic else "token")
        self._client.session = self._client.auth.session = session
        if all(login := (os.environ.get("ORAS_USER"), os.environ.get("ORAS_PASS"))):
            self._client.auth.set_basic_auth(*login)
        else:
            folder = os.environ.get("DOCKER_CONFIG")
            self._client.auth.load_configs(self._container, [f"{folder}/config.json"] if folder else None)
        if greeting.status_code == 401 and not getattr(self._client.auth, "_basic_auth", None):
            raise PackageError(f"there are no credentials for it. Set {_ADVICE}.")

    def standing(self, file: PackageFile) -> Standing:
        """A registry would let a tag be replaced in silence."""
        others = ("application/vnd.docker.distribution.manifest.v2+json", "*/*")
        accepted = {"Accept": ", ".join((_MANIFEST, _INDEX, *others))}
        response = self._client.do_request(f"{self._manifests}/{file.facts['tag']}", "GET", headers=accepted)
        if response.status_code == 404:
            return Standing.ABSENT
        return Standing.SAME if response.content == _manifest(file) else Standing.DIFFERENT

    def upload(self, file: PackageFile) -> None:
        manifest = _manifest(file)
        for descriptor, contents in ((_config(), _NO_CONFIG), (_layer(file), file.contents)) * ("target" in file.facts):
            with tempfile.NamedTemporaryFile(prefix="farm-") as blob:
                Path(blob.name).write_bytes(contents)
                require_stored(self._client.upload_blob(blob.name, self._container, descriptor), _ADVICE)
        kind = {"Content-Type": json.loads(manifest)["mediaType"]}
        stored = self._client.do_request(f"{self._manifests}/{file.facts['tag']}", "PUT", manifest, kind)
        require_stored(stored, _ADVICE)


class OciPublisher:
    def open(self, url: str, release: Release, project: Path) -> OciRepository:
        return OciRepository(with_scheme(url), release)


packager, publisher = OciPackager(), OciPublisher()
