"""Packs a Python wheel for each platform. Its tag is `py3-none`, since the extension module in it is optional."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Sequence

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from packaging.version import InvalidVersion, Version

from farm import __version__
from farm.plugins.elf import c_library
from farm.plugins.formats.archives import grouped, rename_note, summary, zipped
from farm.plugins.formats.python_module import PythonModule, can_be_imported
from farm.plugins.link.apple import oldest_release
from farm.plugins.packages import Built, PackageError, PackageFile, Release
from farm.plugins.target_spec import TargetSpec

_MACHINES = {("x86", 64): "x86_64", ("arm", 64): "aarch64", ("arm", 32): "armv7l"}


def platform_tag(target: TargetSpec) -> str | None:
    """The libraries use nothing that glibc 2.17 or musl 1.2 lacks."""
    machine = _MACHINES.get((target.arch, target.bits))
    if machine is None or "soft_float_abi" in target.features:
        return None
    if target.os == "osx":
        major, minor, *_ = oldest_release(target).split(".")
        return f"macosx_{major}_{minor if major == '10' else 0}_{'arm64' if target.arch == 'arm' else machine}"
    linux = "musllinux_1_2" if c_library(target) == "musl" else "manylinux_2_17"
    return {"linux": f"{linux}_{machine}", "windows": "win_amd64"}.get(target.os)


def import_name(release: Release) -> str:
    """A dotted name is a package within a namespace. A `-` becomes `_`, as it does throughout Python."""
    return release.name.replace("-", "_")


def python_version(release: Release) -> str:
    try:
        return str(Version(release.version))
    except InvalidVersion:
        raise PackageError(f"`{release.version}` is not a Python version. Write one such as 1.2.0 or 2.0rc1.") from None


class WheelPackager:
    wants = "a Linux, macOS or Windows target"

    def takes(self, target: TargetSpec) -> bool:
        return platform_tag(target) is not None

    def platform(self, target: TargetSpec) -> str:
        return str(platform_tag(target))

    def pack(self, release: Release) -> Sequence[PackageFile]:
        if not can_be_imported(import_name(release)):
            raise PackageError(
                f"Python could not import a package named `{import_name(release)}`. Choose another `name`."
            )
        platforms = grouped(release.libraries, lambda library: platform_tag(library.spec))
        return [_wheel(release, f"py3-none-{platform}", libraries) for platform, libraries in platforms.items()]


def _wheel(release: Release, tag: str, libraries: Sequence[Built]) -> PackageFile:
    module = PythonModule(import_name(release), python_version(release), release, libraries)
    members = module.files()
    stem = f"{re.sub(r'[-_.]+', '_', release.name).lower()}-{python_version(release)}"
    info = f"{stem}.dist-info"
    if release.license_text is not None:
        members[f"{info}/licenses/LICENSE"] = release.license_text
    members[f"{info}/METADATA"] = _metadata(release, module).encode()
    wheel = f"Wheel-Version: 1.0\nGenerator: farm {__version__}\nRoot-Is-Purelib: false\nTag: {tag}\n"
    members[f"{info}/WHEEL"] = wheel.encode()
    record = "".join(f"{name},sha256={_hash(contents)},{len(contents)}\n" for name, contents in members.items())
    members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    notes = rename_note("Python imports the package", release.name, import_name(release)) + module.notes()
    return PackageFile(f"{stem}-{tag}.whl", zipped(members), notes=notes)


def _hash(contents: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=").decode()


def _metadata(release: Release, module: PythonModule) -> str:
    lines = ["Metadata-Version: 2.4", f"Name: {release.name}", f"Version: {python_version(release)}"]
    lines.append(f"Summary: {summary(release)[:512]}")
    if release.license:
        try:
            lines.append(f"License-Expression: {canonicalize_license_expression(release.license)}")
        except InvalidLicenseExpression:
            lines.append(f"License: {' '.join(release.license.split())}")
    links = {"Homepage": release.url, "Source": release.scm}
    lines += [f"Project-URL: {label}, {link}" for label, link in links.items() if link]
    lines += [f"Author: {', '.join(release.developers)}"] * bool(release.developers)
    lines += ["License-File: LICENSE"] * (release.license_text is not None)
    lines += ["Requires-Python: >=3.10", "Requires-Dist: numpy", "Description-Content-Type: text/plain", ""]
    calls = [f"{module.name}.{function.name}({', '.join(function.parameters)})" for function in module.functions]
    return "\n".join([*lines, summary(release), "", *calls, ""])


packager = WheelPackager()
