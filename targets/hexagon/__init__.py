"""Hexagon with 128-byte HVX vectors, for QuRT or against musl's C interface."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence

from farm.compiler.machine import Dsp, DspLibrary, Machine
from farm.plugins import routines
from farm.plugins.elf import ElfBackend
from farm.plugins.features import refusal, require_supported
from farm.plugins.link import toolchain
from farm.plugins.routines import Platform
from farm.plugins.target_spec import TargetSpec
from farm.targets.hexagon.instructions import WITHOUT_BYTE_ABS, instructions, lookups
from farm.targets.hexagon.offload import EXPORTS, SKELETON, STUB, build_skeleton
from farm.targets.hexagon.vtcm import vtcm

_VERSIONS = {f"hvx_v{number}": number for number in (62, 65, 66, 68)}
_OLDEST = min(_VERSIONS.values())
# Bound within itself, because every library on a DSP shares one process, and another may hold Halide's runtime.
_SHARED_FLAGS = (
    *("-shared", "--gc-sections", "-Bsymbolic", "--hash-style=sysv"),
    # The DSP's loader protects whole segments, and refuses one that starts in the middle of a page.
    *("-z", "max-page-size=4096", "-z", "norelro", "--no-rosegment", "-z", "separate-loadable-segments"),
    *("-z", "nodelete"),  # only for its entry in the dynamic section, which `_with_abi_version` takes over
)
_PT_DYNAMIC, _DT_FLAGS_1, _DT_HEXAGON_VER, _ABI_VERSION = 2, 0x6FFFFFFB, 0x70000001, 3


def _triple(target: TargetSpec) -> str:
    return "hexagon-unknown-elf" if target.os == "qurt" else "hexagon-unknown-linux-musl"


def _with_abi_version(library: bytes) -> bytes:
    """Adds the DT_HEXAGON_VER that Qualcomm's linker writes and LLD does not."""
    (headers,), (header_bytes, count) = struct.unpack_from("<I", library, 28), struct.unpack_from("<2H", library, 42)
    segments = (struct.unpack_from("<5I", library, headers + n * header_bytes) for n in range(count))
    start, size = next((offset, size) for kind, offset, _, _, size in segments if kind == _PT_DYNAMIC)
    at = next(at for at in range(start, start + size, 8) if struct.unpack_from("<I", library, at)[0] == _DT_FLAGS_1)
    return library[:at] + struct.pack("<2I", _DT_HEXAGON_VER, _ABI_VERSION) + library[at + 8 :]


class HexagonBackend(ElfBackend):
    stub = STUB

    def examples(self) -> Sequence[str]:
        return ("hexagon-32-noos-hvx", "hexagon-32-noos-hvx-hvx_v66", "hexagon-32-qurt-hvx")

    def machine(self, target: TargetSpec) -> Machine:
        require_supported(target, (32,), ("noos", "linux", "qurt"), ("hvx", *_VERSIONS))
        if "hvx" not in target.features:
            raise refusal(target, "Hexagon needs the feature hvx. Add -hvx to the target.")
        version = max(_VERSIONS.get(name, _OLDEST) for name in target.features)
        on_qurt = target.os == "qurt"
        return Machine(
            triple=_triple(target),
            cpu=f"hexagonv{version}",
            # Small data needs a relocation that LLD lacks.
            features=f"+hvxv{version},+hvx-length128b,-small-data",
            pointer_bits=32,
            vector_bytes=128,
            relocation="pic" if on_qurt else "static",
            lends_vector_unit=on_qurt,
            stack_bytes=4096 if on_qurt else Machine.stack_bytes,  # a FastRPC thread has 16 KB
            llvm_options=(
                # This pass shifts the full product where the wrapped one is meant, and aligns loads past their buffer.
                "-hexagon-vector-combine=false",
                # Tracking the halves of a pair leaves registers of no class, which abort LLVM.
                "-enable-subreg-liveness=false",
                # This pass hands a whole pair to an instruction that takes half, if the pair is of a narrower class.
                "-disable-hsdr",
                # Choosing which two instructions to put in one packet aborts LLVM if one sets a pair and one uses half.
                *("-disable-hexagon-nv-schedule", "-enable-cur-sched=false"),
            ),
            # HVX floats came with v68, and no emulator can check them.
            float_vectors=False,
            # LLVM cannot select a sign extension within two 16-bit lanes.
            least_lanes=3,
            rounds_floats=False,
            registers=32,
            cache_bytes=(128 << 10, 512 << 10, 1 << 20),  # vectors bypass the first cache
            scalar_work=10.0,
            widest_vectors=4,
            # InstCombine turns masks into truncations to i1, which the back end gets wrong or aborts on.
            combine_instructions=False,
            careless_pipeliner=True,
            instructions=tuple(instructions(version)),
            late_rewrites=WITHOUT_BYTE_ABS if version < 65 else (),
            lookups=tuple(lookups()),
            permutes=frozenset((1, 2, 4)),
            # Vector loads bypass the first-level cache, which is all that a plain prefetch fills.
            box_prefetch="llvm.hexagon.Y5.l2fetch",
            scratchpad=vtcm() if on_qurt and version >= 65 else None,
            realign="llvm.hexagon.V6.valignb.128B",
        )

    def c_flags(self, target: TargetSpec) -> tuple[str, ...]:
        system = ("-fPIC", "-DFARM_QURT", "-fno-short-enums") if target.os == "qurt" else ("-fno-pic",)
        return (f"--target={_triple(target)}", f"-mv{_OLDEST}", "-G0", *system)

    def platform(self, target: TargetSpec) -> Platform:
        return Platform("hexagon-linux-none", f"hexagonv{_OLDEST}-small_data", needs_helpers=True)

    def has_loader(self, target: TargetSpec) -> bool:
        return target.os == "qurt"

    def shared(self, target: TargetSpec, name: str, objects: dict[str, bytes]) -> bytes:
        return self._loadable(f"lib{name}.so", objects | routines.helpers(self.platform(target)))

    def _loadable(self, file: str, inputs: Mapping[str, bytes], *flags: str) -> bytes:
        """The DSP's own image supplies QuRT and the C library, so it names no other library."""
        return _with_abi_version(toolchain.link_elf(inputs, (*_SHARED_FLAGS, *flags, "-soname", file)))

    def dsp(self, target: TargetSpec) -> Dsp:
        machine, platform = self.machine(target), self.platform(target)

        def link(file: str, objects: Mapping[str, bytes]) -> bytes:
            """An unsigned session has few routines of its own, so the skeleton brings any maths that it calls."""

            def attempt(helpers: Mapping[str, bytes]) -> bytes:
                return self._loadable(file, {**objects, **helpers, "exports.ld": EXPORTS}, "--strip-all")

            shared = attempt(routines.helpers(platform))
            calls_maths = any(f"\0{name}\0".encode() in shared for name in routines.LIBM)
            return attempt(routines.with_maths(platform)) if calls_maths else shared

        def build(text: str) -> DspLibrary:
            skeleton = toolchain.compile_source(SKELETON, self.c_flags(target))
            return build_skeleton(text, machine, {"skeleton.o": skeleton, "runtime.o": self.runtime(target)}, link)

        # Guesses, not measurements: a round trip of 0.2 ms, and a processor of 2.5 GHz beside a DSP of 1 GHz.
        return Dsp(machine, build, call_cycles=500_000, cycle=2.5)


backend = HexagonBackend()
