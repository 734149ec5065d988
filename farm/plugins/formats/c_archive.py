"""Packs one target's headers and libraries, with files for CMake and pkg-config."""

from __future__ import annotations

import re
from collections.abc import Sequence

from farm.plugins.elf import opens_driver
from farm.plugins.formats.archives import summary, tarred, with_provenance
from farm.plugins.formats.dsp_files import runtime_target, skeletons
from farm.plugins.packages import Built, Release

_SYSTEM_LIBRARIES = {"linux": ("pthread", "m"), "android": ("m",)}


def _static_name(library: Built) -> str:
    suffix = library.artifacts["static"].suffix
    return f"{'lib' * (suffix == '.a')}{library.name}{suffix}"


def c_archive(release: Release, libraries: Sequence[Built]) -> bytes:
    name, members = release.name, skeletons(libraries)
    for library in libraries:
        members[f"include/{library.name}.h"] = library.artifacts["header"].contents
        members[f"lib/{_static_name(library)}"] = library.artifacts["static"].contents
        for kind in ("shared", "import"):
            if artifact := library.artifacts.get(kind):
                members[f"shared/{library.name}{artifact.suffix}"] = artifact.contents
    system = _SYSTEM_LIBRARIES.get(libraries[0].spec.os, ()) + ("dl",) * opens_driver(runtime_target(libraries[0]))
    members[f"lib/cmake/{name}/{name}Config.cmake"] = _cmake_config(name, libraries, system).encode()
    members[f"lib/cmake/{name}/{name}ConfigVersion.cmake"] = _cmake_version(release.version).encode()
    members[f"lib/pkgconfig/{name}.pc"] = _pkg_config(release, libraries, system).encode()
    return tarred(f"{name}-{release.version}", with_provenance(members, release, libraries, f"share/{name}/"))


def _cmake_config(name: str, libraries: Sequence[Built], system: Sequence[str]) -> str:
    lines = [f"if(TARGET {name}::{name})", "  return()", "endif()"]
    lines.append('get_filename_component(_farm_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)')
    for library in libraries:
        lines += [
            f"add_library({name}::{library.name} STATIC IMPORTED)",
            f"set_target_properties({name}::{library.name} PROPERTIES",
            f'  IMPORTED_LOCATION "${{_farm_prefix}}/lib/{_static_name(library)}"',
            '  INTERFACE_INCLUDE_DIRECTORIES "${_farm_prefix}/include"',
            f'  INTERFACE_LINK_LIBRARIES "{";".join(system)}")',
        ]
    others = [f"{name}::{library.name}" for library in libraries if library.name != name]
    if len(others) == len(libraries):
        lines.append(f"add_library({name}::{name} INTERFACE IMPORTED)")
    lines.append(f"set_property(TARGET {name}::{name} APPEND PROPERTY INTERFACE_LINK_LIBRARIES {' '.join(others)})")
    return "\n".join([*lines, "unset(_farm_prefix)", ""])


def _cmake_version(version: str) -> str:
    """A request is met by this version or an earlier one with the same first number."""
    return f"""\
set(PACKAGE_VERSION "{version}")
if(NOT PACKAGE_FIND_VERSION OR (PACKAGE_FIND_VERSION_MAJOR EQUAL {re.split(r"[^0-9]", version)[0]}
                                AND NOT PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION))
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
"""


def _pkg_config(release: Release, libraries: Sequence[Built], system: Sequence[str]) -> str:
    # By path, since `-lNAME` could find a library of the system's.
    linked = [*(f"${{libdir}}/{_static_name(library)}" for library in libraries), *(f"-l{name}" for name in system)]
    description = re.sub(r"[#$\\]", " ", summary(release))
    return f"""\
prefix=${{pcfiledir}}/../..
libdir=${{prefix}}/lib
includedir=${{prefix}}/include

Name: {release.name}
Description: {description}
Version: {release.version}
Cflags: -I${{includedir}}
Libs: {" ".join(linked)}
"""
