"""Makes libraries for macOS, iOS and its simulator."""

from __future__ import annotations

import re

from farm.compiler.machine import Machine
from farm.plugins.contracts import Code
from farm.plugins.link import toolchain
from farm.plugins.link.packing import Makers, objects_of
from farm.plugins.target_spec import TargetSpec


def oldest_release(target: TargetSpec) -> str:
    """Gives the release of the system that the triple names, or else an old one that has this processor."""
    if named := re.search(r"-(?:macosx?|ios)(\d+(?:\.\d+)*)", target.triple):
        return named[1] if "." in named[1] else f"{named[1]}.0"
    if target.os == "osx":
        return "11.0" if target.arch == "arm" else "10.15"
    return "10.0" if target.bits == 32 else "14.0" if is_simulator(target) else "13.0"


def is_simulator(target: TargetSpec) -> bool:
    return target.os == "ios" and (target.arch == "x86" or "simulator" in target.features)


def triple(processor: str, target: TargetSpec) -> str:
    system = "macosx" if target.os == "osx" else "ios"
    return f"{processor}-apple-{system}{oldest_release(target)}{'-simulator' if is_simulator(target) else ''}"


def zig_system(target: TargetSpec) -> str:
    return f"{'aarch64' if target.arch == 'arm' else 'x86_64'}-macos.{oldest_release(target)}"


def runtime_module(target: TargetSpec, machine: Machine) -> str:
    return toolchain.compile_runtime_to_llvm((f"--target={machine.triple}", "-fPIC"))


def makers(target: TargetSpec, machine: Machine, name: str, code: Code) -> Makers:
    runtime = runtime_module(target, machine)
    objects = objects_of(target, name, code.object, toolchain.compile_llvm(runtime, machine.triple))

    def whole_object() -> bytes:
        return code.object if len(objects) == 1 else toolchain.compile_together(code.bitcode, runtime, machine)

    def dylib() -> bytes:
        return toolchain.link_dylib(objects, zig_system(target), f"{name}.dylib")

    common = {"object": (".o", whole_object), "static": (".a", lambda: toolchain.archive(objects))}
    # An iOS app takes shared code only as a signed framework.
    return common if target.os == "ios" else {**common, "shared": (".dylib", dylib)}
