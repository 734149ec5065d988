"""Packing code for Linux and Android, which is the same for every processor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from farm.plugins import routines, toolchain
from farm.plugins.contracts import Artifact
from farm.plugins.target_spec import TargetSpec

# Pages of 64 KB suit every kernel. The pool's threads outlive a call, so the library must never be unloaded.
_SHARED_FLAGS = (
    *("-shared", "--gc-sections", "--hash-style=both", "--eh-frame-hdr", "--build-id=sha1", "-Bsymbolic-non-weak"),
    *("-z", "relro", "-z", "now", "-z", "noexecstack", "-z", "nodelete", "-z", "max-page-size=65536"),
)


def c_library(target: TargetSpec) -> str:
    """The last word of the triple: `gnu`, `musl` or `android`."""
    if target.os == "android":
        return "android"
    return "musl" if "musl" in target.triple else "gnu"


def system_libraries(target: TargetSpec) -> tuple[str, ...]:
    return {
        "android": ("libm.so", "libc.so"),
        "musl": ("libc.so",),
        "gnu": ("libm.so.6", "libpthread.so.0", "libc.so.6"),
    }[c_library(target)]


def objects_of(target: TargetSpec, name: str, code: bytes, runtime: bytes) -> dict[str, bytes]:
    """The members of a static library. The runtime is apart, so that a program takes only one copy of it."""
    members = {f"{name[:100]}.o": code}
    return members if "no_runtime" in target.features else members | {"farm-runtime.o": runtime}


class ElfBackend(ABC):
    """The runtime and linking halves of a Backend, given the C compiler's flags."""

    @abstractmethod
    def c_flags(self, target: TargetSpec) -> tuple[str, ...]:
        """Flags for the oldest processor of the family, since one copy of the runtime serves a whole program."""

    @abstractmethod
    def platform(self, target: TargetSpec) -> routines.Platform:
        """What helper routines and libm are built for."""

    def runtime(self, target: TargetSpec) -> bytes:
        return toolchain.compile_source(toolchain.RUNTIME_SOURCES / "runtime.c", self.c_flags(target))

    def link(self, target: TargetSpec, name: str, code: bytes) -> Sequence[Artifact]:
        objects = objects_of(target, name, code, self.runtime(target))
        artifacts = [
            Artifact("object", ".o", toolchain.link_elf(objects, ("-r",))),
            Artifact("static", ".a", toolchain.archive(objects)),
        ]
        if (shared := self.shared(target, objects)) is not None:
            artifacts.append(Artifact("shared", ".so", shared))
        return artifacts

    def shared(self, target: TargetSpec, objects: dict[str, bytes]) -> bytes | None:
        flags = self.c_flags(target)
        needed = {name: toolchain.stand_in(name, flags) for name in system_libraries(target)}
        return toolchain.link_elf(objects | routines.helpers(self.platform(target)) | needed, _SHARED_FLAGS)
