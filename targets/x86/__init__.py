"""x86-64, from SSE2 to AVX-512."""

from __future__ import annotations

from collections.abc import Sequence

from farm.compiler.machine import Machine
from farm.plugins.elf import c_library
from farm.plugins.feature_table import extensions_of, features_with_extensions
from farm.plugins.features import require_supported
from farm.plugins.gpus import device_features, gpu_of
from farm.plugins.routines import Platform
from farm.plugins.systems import SystemsBackend, foreign_triple, system_attributes
from farm.plugins.target_spec import TargetSpec
from farm.targets.x86.instructions import instructions, lookups

# The processor to tune for, by the first of these features that a target has. Tuning allows no instructions.
_TUNINGS = {
    "avx512_sapphirerapids": "sapphirerapids",
    "avx512_zen5": "znver5",
    "avx512_zen4": "znver4",
    "avx512_cannonlake": "cannonlake",
    "avx512_skylake": "skylake-avx512",
    "avx512_knl": "knl",
    "avx512": "haswell",
    "avxvnni": "alderlake",
    "avx2": "haswell",
    **dict.fromkeys(("fma", "fma4", "f16c", "avx"), "sandybridge"),
}
_SYSTEMS = ("linux", "android", "osx", "ios", "windows")


class X86Backend(SystemsBackend):
    def examples(self) -> Sequence[str]:
        levels = (f"x86-64-linux{level}" for level in ("", "-sse41", "-avx", "-avx2", "-avx512_skylake"))
        return (*levels, "x86-64-android", "x86-64-osx", "x86-64-windows")

    def machine(self, target: TargetSpec) -> Machine:
        features = device_features(target).union(features_with_extensions("x86", 64))
        require_supported(target, (64,), _SYSTEMS, features, tunes=True)
        has = [extension.name for extension in extensions_of(target)]
        usual_tuning = next((cpu for feature, cpu in _TUNINGS.items() if feature in target.features), "generic")
        tuning = target.processor.removeprefix("tune_").replace("_", "-") or usual_tuning
        has_sse41, has_avx2, has_vbmi = "sse4.1" in has, "avx2" in has, "avx512vbmi" in has
        # The widest registers with arithmetic on floats, on 8 and 16 bits, and for dot products.
        float_bytes = 64 if "avx512f" in has else 32 if "avx" in has else 16
        narrow_bytes = 64 if "avx512bw" in has else 32 if has_avx2 else 16
        dot_bytes = 64 if "avx512vnni" in has else 32 if "avxvnni" in has else 0
        # Left alone, LLVM splits 512-bit vectors in two on most Intel processors.
        width = float_bytes * 8
        attributes = f'"tune-cpu"="{tuning}" "prefer-vector-width"="{width}" "min-legal-vector-width"="{width}"'
        maskable = (1, 2, 4, 8) if narrow_bytes == 64 else (4, 8) if float_bytes >= 32 else ()
        return Machine(
            triple=_triple(target),
            cpu="x86-64",
            features=",".join(f"+{name}" for name in has),
            pointer_bits=64,
            vector_bytes=float_bytes,
            function_attributes=f"{system_attributes(target)} {attributes}",
            baseline_attributes='"target-cpu"="x86-64" "target-features"=""',
            masked_access=frozenset(maskable),
            narrows_masked_stores=float_bytes == 64,
            # On AMD processors, and on Intel's up to Tiger Lake since their microcode fixes, gathers are slow.
            gathers=frozenset((4, 8) if has_avx2 and tuning in ("sapphirerapids", "alderlake") else ()),
            block_bytes=16 * has_sse41,
            extracts_words=True,
            permutes=frozenset((1, 2, 4, 8)[not has_vbmi :] if narrow_bytes == 64 else ()),
            native_float16="f16c" in has,
            rounds_floats=has_sse41,
            cores=8,
            registers=32 if float_bytes == 64 else 16,
            cache_bytes=(32 << 10, 1 << 20, 32 << 20),
            memory_cycles=0.15,
            # At LLVM's 16 bytes, a short loop may straddle two fetch blocks and run a fifth slower.
            llvm_options=("-x86-experimental-pref-innermost-loop-alignment=5",),
            prefetches_rows=True,
            streaming_fence="llvm.x86.sse.sfence",
            instructions=tuple(instructions(narrow_bytes, has_sse41, dot_bytes, float_bytes)),
            lookups=tuple(lookups(narrow_bytes, has_sse41, has_vbmi)),
            gpu=gpu_of(target),
        )

    def c_flags(self, target: TargetSpec) -> tuple[str, ...]:
        system = ("-D__ANDROID__",) if target.os == "android" else ()
        return ("--target=x86_64-unknown-linux-gnu", "-fPIC", "-fasynchronous-unwind-tables", *system)

    def platform(self, target: TargetSpec) -> Platform:
        return Platform("x86_64-linux-none", "x86_64")


def _triple(target: TargetSpec) -> str:
    return foreign_triple("x86_64", target) or f"x86_64-unknown-linux-{c_library(target)}"


backend = X86Backend()
