"""Packs an Android archive with a Java method and a Prefab module for each pipeline, its sources and its POM."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from xml.sax.saxutils import escape

from farm.plugins.formats import x86_stub
from farm.plugins.formats.archives import (
    grouped,
    json_bytes,
    rename_note,
    require_one_each,
    shared_library,
    summary,
    with_provenance,
    zipped,
)
from farm.plugins.formats.dsp_files import runtime_target, skeletons
from farm.plugins.formats.java.api import Api, api_of
from farm.plugins.formats.java.class_file import JavaClass, class_file, internal_name, source_file
from farm.plugins.formats.java.library import jni_library
from farm.plugins.formats.java.names import package_name
from farm.plugins.packages import Built, PackageError, PackageFile, Release
from farm.plugins.target_spec import TargetSpec

_ABIS = {("arm", 64): "arm64-v8a", ("arm", 32): "armeabi-v7a", ("x86", 64): "x86_64"}
_DRIVERS = {"opencl": "libOpenCL.so", "hvx": "libcdsprpc.so"}
_OLDEST_API = 21
_NDK = 21  # Prefab asks for one. The libraries use no NDK, and no C++ library


def group_of(release: Release) -> str:
    return release.group or release.name


def _jar(api: Api, suffix: str, write: Callable[[JavaClass], bytes]) -> bytes:
    classes = {internal_name(each.name) + suffix: write(each) for each in api.classes}
    return zipped({"META-INF/MANIFEST.MF": b"Manifest-Version: 1.0\n", **classes})


def _android_manifest(release: Release, java_package: str) -> str:
    lines = [f'<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="{java_package}">']
    lines.append(f'  <uses-sdk android:minSdkVersion="{max(_api(library.spec) for library in release.libraries)}" />')
    # From API 31 an app can open a vendor's library only if it names it. A phone without one must still install it.
    features = {name for library in release.libraries for name in runtime_target(library).features}
    if drivers := [file for feature, file in _DRIVERS.items() if feature in features]:
        uses = "".join(f'<uses-native-library android:name="{file}" android:required="false" />' for file in drivers)
        lines.append(f"  <application>{uses}</application>")
    return "\n".join(['<?xml version="1.0" encoding="utf-8"?>', *lines, "</manifest>\n"])


def _abi(library: Built) -> str:
    return _ABIS[library.spec.arch, library.spec.bits]


def _abi_notes(release: Release) -> tuple[str, ...]:
    """Code for an ABI that real phones use is never replaced by an error, so Gradle must be told to leave it out."""
    builds = grouped(release.libraries, lambda library: library.name).values()
    common = [abi for abi in _ABIS.values() if all(abi in map(_abi, each) for each in builds)]
    if len(common) == len(_ABIS):
        return ()
    absent = " or ".join(abi for abi in _ABIS.values() if abi not in common)
    return (f"The AAR is not complete for {absent}. Add Android targets, or set Gradle's abiFilters to {common}.",)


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
        if not all(word[:1].isalpha() for word in group_of(release).split(".")):
            raise PackageError(f"`{group_of(release)}` cannot be a Maven group. Set `group`, such as com.example.")
        # Prefab's version is CMake's: up to four numbers.
        numbers = ".".join(re.findall(r"\d+", re.split(r"[^\d.]", release.version)[0])[:4])
        api = api_of(release, package_name(group_of(release), release.name))
        members = {
            "AndroidManifest.xml": _android_manifest(release, api.package).encode(),
            "classes.jar": _jar(api, ".class", class_file),
            # The library finds classes, fields and constructors by name, where R8 cannot see it.
            "proguard.txt": "".join(f"-keep class {each.name} {{ *; }}\n" for each in api.classes).encode(),
            "R.txt": b"",
            **skeletons(release.libraries),
            "prefab/prefab.json": json_bytes(
                {"schema_version": 2, "name": release.name, "version": numbers, "dependencies": []}
            ),
        }
        for abi, libraries in grouped(release.libraries, _abi).items():
            require_one_each(libraries, f"an AAR's {abi}")
            for library in libraries:
                module, file = f"prefab/modules/{library.name}", f"lib{library.name}.so"
                facts = {"abi": abi, "api": _api(library.spec), "ndk": _NDK, "stl": "none", "static": False}
                members[f"{module}/module.json"] = json_bytes({"export_libraries": [], "android": {}})
                members.setdefault(f"{module}/include/{library.name}.h", library.artifacts["header"].contents)
                members[f"{module}/libs/android.{abi}/abi.json"] = json_bytes(facts)
                members[f"{module}/libs/android.{abi}/{file}"] = shared_library(library)
            # Gradle packs the Prefab libraries that an app links. In jni/ too, they could clash with another AAR's.
            if api.methods:
                members[f"jni/{abi}/lib{api.package}.so"] = jni_library(api, libraries)
        for name, builds in grouped(release.libraries, lambda library: library.name).items():
            nearest = min(builds, key=lambda library: library.spec.bits)  # C++ symbols depend on the width
            folder = f"prefab/modules/{name}/libs/android.{x86_stub.ABI}"
            facts = {"abi": x86_stub.ABI, "api": _OLDEST_API, "ndk": _NDK, "stl": "none", "static": True}
            members |= {
                f"{folder}/abi.json": json_bytes(facts),
                f"{folder}/lib{name}.a": x86_stub.static_library(name, nearest.symbols),
            }
        stem = f"{release.name}-{release.version}"
        archive = zipped(with_provenance(members, release, release.libraries, "META-INF/"))
        renamed = rename_note("Java spells", f"{group_of(release)}.{release.name}", api.package)
        return [
            PackageFile(f"{stem}.aar", archive, notes=_abi_notes(release) + renamed + api.notes),
            PackageFile(f"{stem}-sources.jar", _jar(api, ".java", source_file)),
            PackageFile(f"{stem}.pom", _pom(release).encode()),
        ]


def _pom(release: Release) -> str:
    fields = {"modelVersion": "4.0.0", "groupId": group_of(release), "artifactId": release.name}
    fields |= {"version": release.version, "packaging": "aar", "name": release.name, "description": summary(release)}
    fields |= {"url": release.url} if release.url else {}
    lines = [f"  <{key}>{escape(value)}</{key}>" for key, value in fields.items()]
    if release.license:
        lines.append(f"  <licenses><license><name>{escape(release.license)}</name></license></licenses>")
    if release.developers:
        listed = "".join(f"<developer><name>{escape(name)}</name></developer>" for name in release.developers)
        lines.append(f"  <developers>{listed}</developers>")
    if scm := escape(release.scm or ""):
        connections = "".join(f"<{key}>scm:git:{scm}</{key}>" for key in ("connection", "developerConnection"))
        lines.append(f"  <scm><url>{scm}</url>{connections}</scm>")
    head = '<?xml version="1.0" encoding="UTF-8"?>\n<project xmlns="http://maven.apache.org/POM/4.0.0">'
    return "\n".join([head, *lines, "</project>\n"])


packager = AarPackager()
