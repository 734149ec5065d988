"""Packing code for Linux and Android, which is the same for every processor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from farm.compiler.machine import Machine
from farm.plugins import routines
from farm.plugins.contracts import Artifact, Code
from farm.plugins.discovery import device_for, gpu_features
from farm.plugins.dsps import dsp_backend
from farm.plugins.feature_table import dsp_features
from farm.plugins.features import PROFILER_FEATURES
from farm.plugins.link import toolchain
from farm.plugins.link.packing import Makers, make_artifacts, objects_of
from farm.plugins.target_spec import TargetSpec

# Pages of 64 KB suit every kernel. The pool's threads outlive a call, so the library must never be unloaded.
_SHARED_FLAGS = (
    *("-shared", "--gc-sections", "--hash-style=both", "--eh-frame-hdr", "--build-id=sha1", "-Bsymbolic-non-weak"),
    *("-z", "relro", "-z", "now", "-z", "noexecstack", "-z", "nodelete", "-z", "max-page-size=65536"),
)
_MUSL_NAMES = {("x86", 64): "x86_64", ("arm", 64): "aarch64", ("arm", 32): "armv7"}


def c_library(target: TargetSpec) -> str:
    """The last word of the triple: `gnu`, `musl` or `android`."""
    if target.os == "android":
        return "android"
    return "musl" if "musl" in target.triple else "gnu"


def opens_driver(target: TargetSpec) -> bool:
    """Tells whether its runtime loads the library of a GPU or a DSP."""
    return bool(gpu_features(target) or dsp_features(target))


def system_libraries(target: TargetSpec) -> tuple[str, ...]:
    loaders = {"android": ("libdl.so",), "gnu": ("libdl.so.2",)} if opens_driver(target) else {}
    return (
        loaders.get(c_library(target), ())
        + {
            "android": ("libm.so", "libc.so"),
            # Its loader takes any `libc.*` for itself. This is Alpine's name, which wheels must use.
            "musl": (f"libc.musl-{_MUSL_NAMES.get((target.arch, target.bits), f'{target.arch}{target.bits}')}.so.1",),
            "gnu": ("libm.so.6", "libpthread.so.0", "libc.so.6"),
        }[c_library(target)]
    )


class ElfBackend(ABC):
    """The runtime and linking halves of a Backend, given the C compiler's flags."""

    @abstractmethod
    def machine(self, target: TargetSpec) -> Machine:
        """As for any Backend."""

    @abstractmethod
    def c_flags(self, target: TargetSpec) -> tuple[str, ...]:
        """Flags for the oldest processor of the family, since one copy of the runtime serves a whole program."""

    @abstractmethod
    def platform(self, target: TargetSpec) -> routines.Platform:
        """What helper routines and libm are built for."""

    def has_loader(self, target: TargetSpec) -> bool:
        """Whether anything there could load a shared library."""
        return True

    def runtime(self, target: TargetSpec) -> bytes:
        profiler = ("-DFARM_PROFILER",) if PROFILER_FEATURES & target.features else ()
        runtime = toolchain.compile_source(toolchain.RUNTIME_SOURCES / "runtime.c", self.c_flags(target) + profiler)
        device, dsp = device_for(target), dsp_backend(target)
        if source := (device and device.runtime) or (dsp and dsp.stub):
            return toolchain.join_objects(runtime, toolchain.compile_source(source, self.c_flags(target)))
        return runtime

    def link(
        self, target: TargetSpec, name: str, code: Code, kinds: Collection[str] | None = None
    ) -> Sequence[Artifact]:
        return make_artifacts(self.makers(target, name, code), kinds)

    def makers(self, target: TargetSpec, name: str, code: Code) -> Makers:
        objects = objects_of(target, name, code.object, self.runtime(target))
        makers = {
            "object": (".o", lambda: toolchain.link_elf(objects, ("-r",))),
            "static": (".a", lambda: toolchain.archive(objects)),
        }
        if not self.has_loader(target):
            return makers
        return {**makers, "shared": (".so", lambda: self.shared(target, name, objects))}

    def shared(self, target: TargetSpec, name: str, objects: dict[str, bytes]) -> bytes:
        flags = self.c_flags(target)
        needed = {library: toolchain.stub_library(library, flags) for library in system_libraries(target)}
        # Android's loader insists on a name, and its packages on this form of it.
        soname = ("-soname", f"lib{name}.so") if target.os == "android" else ()
        return toolchain.link_elf(objects | routines.helpers(self.platform(target)) | needed, _SHARED_FLAGS + soname)
