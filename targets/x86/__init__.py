"""x86-64, from SSE2 to AVX-512."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from farm.compiler.machine import Machine
from farm.plugins.elf import c_library
from farm.plugins.features import require_supported
from farm.plugins.gpus import device_features, gpu_of
from farm.plugins.routines import Platform
from farm.plugins.systems import SystemsBackend, foreign_triple, system_attributes
from farm.plugins.target_spec import TargetSpec
from farm.targets.x86.instructions import instructions, lookups


@dataclass(frozen=True)
class _Level:
    """A generation of the instruction set. Each includes those listed after it."""

    feature: str
    cpu: str
    extra: tuple[str, ...]  # LLVM features beyond the cpu's
    float_bytes: int
    narrow_bytes: int  # of the widest register with 8-bit and 16-bit arithmetic
    tuning: str = ""


_LEVELS = (
    _Level("avx512_sapphirerapids", "icelake-server", ("+avx512bf16", "+avxvnni"), 64, 64, "sapphirerapids"),
    _Level("avx512_zen5", "icelake-server", ("+avx512bf16", "+avxvnni"), 64, 64, "znver5"),
    _Level("avx512_zen4", "icelake-server", ("+avx512bf16",), 64, 64, "znver4"),
    _Level("avx512_cannonlake", "cannonlake", (), 64, 64),
    _Level("avx512_skylake", "skylake-avx512", (), 64, 64),
    _Level("avx512_knl", "haswell", ("+avx512f", "+avx512cd"), 64, 32, "knl"),
    _Level("avx512", "haswell", ("+avx512f", "+avx512cd"), 64, 32),
    _Level("avxvnni", "haswell", (), 32, 32, "alderlake"),
    _Level("avx2", "haswell", (), 32, 32),
    *(_Level(feature, "sandybridge", (), 32, 16) for feature in ("fma", "fma4", "f16c", "avx")),
    _Level("sse41", "penryn", (), 16, 16, "generic"),
)
_BASELINE = _Level("", "x86-64", (), 16, 16, "generic")
_SYSTEMS = ("linux", "android", "osx", "ios", "windows")
_ADD_ONS = ("avxvnni", "f16c", "fma", "fma4")  # LLVM spells these the same way


class X86Backend(SystemsBackend):
    def examples(self) -> Sequence[str]:
        levels = (f"x86-64-linux{level}" for level in ("", "-sse41", "-avx", "-avx2", "-avx512_skylake"))
        return (*levels, "x86-64-android", "x86-64-osx", "x86-64-windows")

    def machine(self, target: TargetSpec) -> Machine:
        features = device_features(target).union(level.feature for level in _LEVELS)
        require_supported(target, (64,), _SYSTEMS, features, tunes=True)
        level = next((level for level in _LEVELS if level.feature in target.features), _BASELINE)
        add_ons = [name for name in _ADD_ONS if name in target.features]
        tuning = target.processor.removeprefix("tune_").replace("_", "-") or level.tuning or level.cpu
        has_sse41, has_avx2 = level is not _BASELINE, level.narrow_bytes >= 32
        has_vbmi = level.cpu in ("cannonlake", "icelake-server")
        dot_bytes = 64 if level.cpu == "icelake-server" else 32 if "avxvnni" in add_ons else 0
        # Left alone, LLVM splits 512-bit vectors in two on most Intel processors.
        width = level.float_bytes * 8
        attributes = f'"tune-cpu"="{tuning}" "prefer-vector-width"="{width}" "min-legal-vector-width"="{width}"'
        maskable = (1, 2, 4, 8) if level.narrow_bytes == 64 else (4, 8) if level.float_bytes >= 32 else ()
        return Machine(
            triple=_triple(target),
            cpu=level.cpu,
            features=",".join((*level.extra, *(f"+{name}" for name in add_ons))),
            pointer_bits=64,
            vector_bytes=level.float_bytes,
            function_attributes=f"{system_attributes(target)} {attributes}",
            masked_access=frozenset(maskable),
            narrows_masked_stores=level.float_bytes == 64,
            # On AMD processors, and on Intel's up to Tiger Lake since their microcode fixes, gathers are slow.
            gathers=frozenset((4, 8) if has_avx2 and tuning in ("sapphirerapids", "alderlake") else ()),
            block_bytes=16 * has_sse41,
            extracts_words=True,
            permutes=frozenset((1, 2, 4, 8)[not has_vbmi :] if level.narrow_bytes == 64 else ()),
            fused_multiply_add=has_avx2 or "fma" in add_ons or "fma4" in add_ons,
            native_float16=has_avx2 or "f16c" in add_ons,
            rounds_floats=level is not _BASELINE,
            cores=8,
            registers=32 if level.float_bytes == 64 else 16,
            cache_bytes=(32 << 10, (1024 if level.float_bytes == 64 else 512) << 10, 32 << 20),
            memory_cycles=0.15,
            # At LLVM's 16 bytes, a short loop may straddle two fetch blocks and run a fifth slower.
            llvm_options=("-x86-experimental-pref-innermost-loop-alignment=5",),
            streaming_fence="llvm.x86.sse.sfence",
            instructions=tuple(instructions(level.narrow_bytes, has_sse41, dot_bytes)),
            lookups=tuple(lookups(level.narrow_bytes, has_sse41, has_vbmi)),
            gpu=gpu_of(target),
        )

    def c_flags(self, target: TargetSpec) -> tuple[str, ...]:
        return ("--target=x86_64-unknown-linux-gnu", "-fPIC", "-fasynchronous-unwind-tables")

    def platform(self, target: TargetSpec) -> Platform:
        return Platform("x86_64-linux-none", "x86_64")


def _triple(target: TargetSpec) -> str:
    return foreign_triple("x86_64", target) or f"x86_64-unknown-linux-{c_library(target)}"


backend = X86Backend()
