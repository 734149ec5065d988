"""What this machine is, as its processor and kernel tell it."""

from __future__ import annotations

import ctypes
import mmap
import platform
import sys
from functools import cache

from farm.host_system import processor_facts, sysctl
from farm.plugins.feature_table import (
    CPUID_WORDS,
    EXTENSIONS,
    FEATURES,
    SVE_FEATURES,
    features_lacking,
    features_with_extensions,
)
from farm.plugins.target_spec import TargetSpec

_ARCHES = {"x86_64": "x86", "amd64": "x86", "i686": "x86", "aarch64": "arm", "arm64": "arm", "armv7l": "arm"}
_SYSTEMS = {"linux": "linux", "android": "android", "darwin": "osx", "win32": "windows"}

_AT_HWCAPS = (16, 26)
_PR_SVE_GET_VL = 51
_HAS_XGETBV = 1 << 27
# Two x86-64 functions. /proc/cpuinfo would be wrong under qemu or Valgrind, and loading LLVM takes a fifth of a second.
# void cpuid(uint32_t r[4]): push rbx; eax = r[0]; ecx = r[2]; cpuid; r = {eax, ebx, ecx, edx}; pop rbx; ret
_CPUID = bytes.fromhex("53 8b07 8b4f08 0fa2 8907 895f04 894f08 89570c 5b c3")
# uint32_t xcr0(void): ecx = 0; xgetbv; ret
_XCR0 = bytes.fromhex("31c9 0f01d0 c3")


def processor_name() -> str:
    """A virtual machine may hide the name, but not the numbers."""
    info, wanted = processor_facts(), ("model name", "cpu family", "model", "CPU implementer", "CPU part")
    return " ".join(info[key] for key in wanted if key in info) or platform.machine()


def _kind() -> tuple[str, int, str]:
    arch = _ARCHES.get(platform.machine().lower(), "arch_unknown")
    return arch, 64 if sys.maxsize > 2**32 else 32, _SYSTEMS.get(sys.platform, "os_unknown")


def _ask_x86() -> tuple[list[int], int]:
    """The table's words from CPUID, and XCR0."""
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC) as page:
        page.write(_CPUID + _XCR0)
        start = ctypes.addressof(ctypes.c_char.from_buffer(page))

        def cpuid(leaf: int, subleaf: int = 0) -> list[int]:
            registers = (ctypes.c_uint32 * 4)(leaf, 0, subleaf, 0)
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(start)(registers)
            return list(registers)

        # Past the highest leaf of its range, a processor answers for some other.
        words = [cpuid(leaf, sub)[at] if leaf <= cpuid(leaf & 1 << 31)[0] else 0 for leaf, sub, at in CPUID_WORDS]
        return words, ctypes.CFUNCTYPE(ctypes.c_uint32)(start + len(_CPUID))() if words[0] & _HAS_XGETBV else 0


@cache
def _present_extensions() -> frozenset[str]:
    arch, bits, system = _kind()
    if system not in ("linux", "android", "osx") or (arch, bits) not in EXTENSIONS:
        return frozenset()
    if (arch, system) == ("arm", "osx"):
        return frozenset(e.name for e in EXTENSIONS[arch, bits] if any(sysctl(f"hw.optional.arm.{e.sysctl}")))
    if arch == "arm":
        getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
        words, saved = [*map(getauxval, _AT_HWCAPS), 0], 0  # the vector length is not one to remember
    else:
        try:
            words, saved = _ask_x86()
            saved |= 0xE0 * (system == "osx")  # which saves AVX-512's registers once a thread uses them
        except PermissionError:  # as under SELinux, where a page may not be both written and run
            from farm.compiler.codegen.llvm import binding

            return frozenset(name for name, has in binding().get_host_cpu_features().items() if has)
    return frozenset(e.name for e in EXTENSIONS[arch, bits] if words[e.word] >> e.bit & 1 and not e.registers & ~saved)


def _vector_bits() -> int:
    """The length of this thread's SVE vectors, or 0."""
    if "sve" not in _present_extensions():
        return 0
    return 8 * (max(int(ctypes.CDLL(None).prctl(_PR_SVE_GET_VL, 0, 0, 0, 0)), 0) & 0xFFFF)


def absent_features(target: TargetSpec) -> list[str]:
    """What this processor lacks for a target of its architecture."""
    return features_lacking(target, _present_extensions() | {f"vector_bits_{_vector_bits()}"})


def _amd_processor() -> str:
    info = processor_facts()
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
    arch, bits, system = _kind()
    processor = _amd_processor()
    # A feature named for one processor is reported on that processor only.
    unnamed = {
        "avx512_knl": True,
        "avx512_zen4": processor not in ("tune_znver4", "tune_znver5"),
        "avx512_zen5": processor != "tune_znver5",
        "avx512_sapphirerapids": bool(processor),
    } | dict.fromkeys(SVE_FEATURES, True)  # code for them is tied to one vector length, so it must be asked for
    candidates = (f for f in features_with_extensions(arch, bits) if not unnamed.get(f, f.startswith("armv8")))
    present = frozenset(token for token in candidates if FEATURES[token].extensions <= _present_extensions())
    if (arch, bits) == ("arm", 32) and "neon" not in _present_extensions():
        present |= {"no_neon"}
    return TargetSpec(arch, bits, system, present, processor)
