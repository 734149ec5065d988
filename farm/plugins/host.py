"""What this machine is, from the kernel's account of it. Asking LLVM would cost a fifth of a second."""

from __future__ import annotations

import platform
import sys
from functools import cache
from pathlib import Path

from farm.plugins.target_spec import TargetSpec

_ARCHES = {"x86_64": "x86", "amd64": "x86", "i686": "x86", "aarch64": "arm", "arm64": "arm", "armv7l": "arm"}
_SYSTEMS = {"linux": "linux", "android": "android", "darwin": "osx", "win32": "windows"}

_AVX512 = "avx2 avx512f avx512cd"
_SKYLAKE = f"{_AVX512} avx512vl avx512bw avx512dq"
_CANNONLAKE = f"{_SKYLAKE} avx512ifma avx512vbmi"
_ZEN4 = f"{_CANNONLAKE} avx512_vnni avx512_bf16 avx512_vbmi2 avx512_bitalg avx512_vpopcntdq gfni"
# For each target feature, the kernel's flags for what code built with it may use.
_FLAGS = {
    "x86": {
        "sse41": "sse4_1",
        "avx": "avx",
        "f16c": "f16c",
        "fma": "fma",
        "fma4": "fma4",
        "avx2": "avx2 fma f16c bmi2",
        "avxvnni": "avx2 avx_vnni",
        "avx512": _AVX512,
        "avx512_knl": _AVX512,
        "avx512_skylake": _SKYLAKE,
        "avx512_cannonlake": _CANNONLAKE,
        "avx512_zen4": _ZEN4,
        "avx512_zen5": f"{_ZEN4} avx_vnni",
        "avx512_sapphirerapids": f"{_ZEN4} avx_vnni",
    },
    "arm": {
        "arm_dot_prod": "asimddp",
        "arm_fp16": "asimdhp",
        **{f"armv8{minor}a": "atomics asimdrdm" for minor in (1, 2)},
        **{f"armv8{minor}a": "atomics asimdrdm lrcpc fcma" for minor in range(3, 10)},
    },
}


@cache
def _first_processor() -> dict[str, str]:
    try:
        with Path("/proc/cpuinfo").open(encoding="ascii", errors="replace") as listing:
            text = listing.read(16384)
    except OSError:
        return {}
    fields = (line.partition(":") for line in text.partition("\n\n")[0].splitlines())
    return {key.strip(): value.strip() for key, _, value in fields}


def processor_name() -> str:
    """A virtual machine may hide the name, but not the numbers."""
    info, wanted = _first_processor(), ("model name", "cpu family", "model", "CPU implementer", "CPU part")
    return " ".join(info[key] for key in wanted if key in info) or platform.machine()


def absent_features(target: TargetSpec) -> list[str]:
    """The features of a target of this machine's architecture whose instructions this processor lacks."""
    info = _first_processor()
    flags = set(info.get("flags", info.get("Features", "")).split())
    needs = _FLAGS.get(target.arch, {})
    return sorted(name for name in target.features if not flags.issuperset(needs.get(name, "").split()))


def _amd_processor() -> str:
    info = _first_processor()
    if info.get("vendor_id") != "AuthenticAMD":
        return ""
    family, model = int(info.get("cpu family", 0)), int(info.get("model", 0))
    if family == 0x17:
        return "tune_znver2" if model >= 0x30 else "tune_znver1"
    if family == 0x19:
        return "tune_znver4" if 0x10 <= model < 0x20 or model >= 0x60 else "tune_znver3"
    return "tune_znver5" if family == 0x1A else ""


@cache
def host_target() -> TargetSpec:
    arch = _ARCHES.get(platform.machine().lower(), "arch_unknown")
    bits, system = 64 if sys.maxsize > 2**32 else 32, _SYSTEMS.get(sys.platform, "os_unknown")
    processor = _amd_processor()
    # A feature named for one processor is reported on that processor only.
    unnamed = {
        "avx512_knl": True,
        "avx512_zen4": processor not in ("tune_znver4", "tune_znver5"),
        "avx512_zen5": processor != "tune_znver5",
        "avx512_sapphirerapids": bool(processor),
    }
    candidates = frozenset(f for f in _FLAGS.get(arch, ()) if not unnamed.get(f, f.startswith("armv8")))
    present = candidates.difference(absent_features(TargetSpec(arch, bits, system, candidates)))
    return TargetSpec(arch, bits, system, present, processor)
