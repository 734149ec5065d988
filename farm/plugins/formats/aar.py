"""An Android archive with a Prefab module for each pipeline, and its POM."""

from __future__ import annotations

import re
from collections.abc import Sequence
from xml.sax.saxutils import escape

from farm.plugins.formats.archives import (
    grouped,
    json_bytes,
    require_one_each,
    shared_library,
    summary,
    with_papers,
    zipped,
)
from farm.plugins.packages import PackageError, PackageFile, Release
from farm.plugins.target_spec import TargetSpec

_ABIS = {("arm", 64): "arm64-v8a", ("arm", 32): "armeabi-v7a", ("x86", 64): "x86_64"}
_OLDEST_API = 21
_NDK = 21  # Prefab asks for one. The libraries use no NDK, and no C++ library


def group_of(release: Release) -> str:
    return release.group or re.sub(r"[-_.]+", "_", release.name).lower()


def _api(target: TargetSpec) -> int:
    named = re.search(r"android(?:eabi)?(\d+)", target.triple)
    return max(int(named[1]) if named else 0, _OLDEST_API)


class AarPackager:
    wants = "an Android target"

    def takes(self, target: TargetSpec) -> bool:
        return target.os == "android" and (target.arch, target.bits) in _ABIS

    def pack(self, release: Release) -> Sequence[PackageFile]:
        if release.version.endswith("-SNAPSHOT"):
            raise PackageError("a Maven snapshot may change, and a published version must not. Drop `-SNAPSHOT`.")
        java_package = ".".join(re.sub(r"\W", "_", word) for word in (*group_of(release).split("."), release.name))
        oldest = max(_api(library.spec) for library in release.libraries)
        # Prefab's version is CMake's: up to four numbers.
        numbers = ".".join(re.findall(r"\d+", re.split(r"[^\d.]", release.version)[0])[:4])
        members = {
            "AndroidManifest.xml": (
                '<?xml version="1.0" encoding="utf-8"?>\n'
                f'<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="{java_package}">\n'
                f'  <uses-sdk android:minSdkVersion="{oldest}" />\n</manifest>\n'
            ).encode(),
            "classes.jar": zipped({"META-INF/MANIFEST.MF": b"Manifest-Version: 1.0\n"}),
            "R.txt": b"",
            "prefab/prefab.json": json_bytes(
                {"schema_version": 2, "name": release.name, "version": numbers, "dependencies": []}
            ),
        }
        for abi, libraries in grouped(release.libraries, lambda each: _ABIS[each.spec.arch, each.spec.bits]).items():
            require_one_each(libraries, f"an AAR's {abi}")
            for library in libraries:
                module, file = f"prefab/modules/{library.name}", f"lib{library.name}.so"
                facts = {"abi": abi, "api": _api(library.spec), "ndk": _NDK, "stl": "none", "static": False}
                members[f"{module}/module.json"] = json_bytes({"export_libraries": [], "android": {}})
                members.setdefault(f"{module}/include/{library.name}.h", library.artifacts["header"].contents)
                members[f"{module}/libs/android.{abi}/abi.json"] = json_bytes(facts)
                members[f"{module}/libs/android.{abi}/{file}"] = members[f"jni/{abi}/{file}"] = shared_library(library)
        stem = f"{release.name}-{release.version}"
        archive = zipped(with_papers(members, release, release.libraries, "META-INF/"))
        return [PackageFile(f"{stem}.aar", archive), PackageFile(f"{stem}.pom", _pom(release).encode())]


def _pom(release: Release) -> str:
    fields = {"modelVersion": "4.0.0", "groupId": group_of(release), "artifactId": release.name}
    fields |= {"version": release.version, "packaging": "aar", "name": release.name, "description": summary(release)}
    lines = [f"  <{key}>{escape(value)}</{key}>" for key, value in fields.items()]
    if release.license:
        lines.append(f"  <licenses><license><name>{escape(release.license)}</name></license></licenses>")
    head = '<?xml version="1.0" encoding="UTF-8"?>\n<project xmlns="http://maven.apache.org/POM/4.0.0">'
    return "\n".join([head, *lines, "</project>\n"])


packager = AarPackager()
