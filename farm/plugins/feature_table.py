"""The one table of target features: their names, their numbers and the instructions that each one allows.

The parser, `hl.TargetFeature`, the flags given to LLVM, the host's target and the runtime's test of the processor
all come from here. So LLVM is allowed only the extensions that a library asks the processor for.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from farm.plugins.target_spec import TargetSpec


@dataclass(frozen=True)
class Extension:
    """A group of instructions that a processor may lack, and the bit by which it reports them."""

    name: str  # as LLVM spells it; a vector length has the name that a target gives it
    word: int  # on x86 an index into CPUID_WORDS; on ARM 0 for AT_HWCAP, 1 for AT_HWCAP2, or LENGTH_WORD
    bit: int
    registers: int = 0  # on x86, the bits of XCR0 that show that the system saves its registers
    since_linux: tuple[int, int] = (0, 0)  # an older kernel runs these instructions without reporting them
    sysctl: str = ""  # on Apple's systems, its name under hw.optional.arm
    since_apple: int = 0  # the first A-series chip with it, if that ran a system from before those names


@dataclass(frozen=True)
class Feature:
    """One of Halide's target features."""

    number: int
    arch: str = ""  # set if Halide refuses it on other architectures
    extensions: frozenset[str] = frozenset()


# Each is a leaf, a subleaf, and one of eax, ebx, ecx and edx.
CPUID_WORDS = ((1, 0, 2), (7, 0, 1), (7, 0, 2), (7, 1, 0), (0x80000001, 0, 2))
_YMM, _ZMM = 0x6, 0xE6

# Code for SVE is right at one vector length alone, so each length counts as an extension. This word has one bit set:
# that whose number is the calling thread's length, in units of 128 bits.
LENGTH_WORD = 2
SVE_FEATURES = frozenset(("sve", "sve2"))
# Halide's features do not hold the length, so among them it takes a number from the far end.
LENGTH_NUMBERS = {128: 127, 256: 126, 512: 125}

# An extension's place in its list is a bit that libraries and runtimes of different releases share. Add at the end.
EXTENSIONS = {
    ("x86", 64): (
        Extension("sse3", 0, 0),
        Extension("ssse3", 0, 9),
        Extension("sse4.1", 0, 19),
        Extension("sse4.2", 0, 20),
        Extension("popcnt", 0, 23),
        Extension("avx", 0, 28, _YMM),
        Extension("f16c", 0, 29, _YMM),
        Extension("fma", 0, 12, _YMM),
        Extension("sse4a", 4, 6),
        Extension("fma4", 4, 16, _YMM),
        Extension("avx2", 1, 5, _YMM),
        Extension("bmi", 1, 3),
        Extension("bmi2", 1, 8),
        Extension("lzcnt", 4, 5),
        Extension("avxvnni", 3, 4, _YMM),
        Extension("avx512f", 1, 16, _ZMM),
        Extension("avx512cd", 1, 28, _ZMM),
        Extension("avx512vl", 1, 31, _ZMM),
        Extension("avx512bw", 1, 30, _ZMM),
        Extension("avx512dq", 1, 17, _ZMM),
        Extension("avx512ifma", 1, 21, _ZMM),
        Extension("avx512vbmi", 2, 1, _ZMM),
        Extension("avx512vbmi2", 2, 6, _ZMM),
        Extension("avx512vnni", 2, 11, _ZMM),
        Extension("avx512bitalg", 2, 12, _ZMM),
        Extension("avx512vpopcntdq", 2, 14, _ZMM),
        Extension("avx512bf16", 3, 5, _ZMM),
        Extension("gfni", 2, 8),
    ),
    ("arm", 64): (
        Extension("lse", 0, 8, sysctl="FEAT_LSE", since_apple=11),
        Extension("rdm", 0, 12, since_linux=(4, 11), sysctl="FEAT_RDM", since_apple=10),
        Extension("fullfp16", 0, 10, since_linux=(4, 9), sysctl="FEAT_FP16", since_apple=11),
        Extension("complxnum", 0, 14, since_linux=(4, 12), sysctl="FEAT_FCMA", since_apple=12),
        Extension("dotprod", 0, 20, since_linux=(4, 15), sysctl="FEAT_DotProd", since_apple=13),
        Extension("fptoint", 1, 8, since_linux=(5, 4), sysctl="FEAT_FRINTTS", since_apple=14),
        Extension("i8mm", 1, 13, since_linux=(5, 6), sysctl="FEAT_I8MM"),
        Extension("bf16", 1, 14, since_linux=(5, 6), sysctl="FEAT_BF16"),
        # A kernel must switch MOPS on, and one that can also reports CSSC.
        Extension("mops", 1, 43, sysctl="FEAT_MOPS"),
        Extension("cssc", 1, 34, sysctl="FEAT_CSSC"),
        # A kernel must switch these on too.
        Extension("sve", 0, 22),
        Extension("sve2", 1, 1),
        Extension("vector_bits_128", LENGTH_WORD, 1),
        Extension("vector_bits_256", LENGTH_WORD, 2),
        Extension("vector_bits_512", LENGTH_WORD, 4),
    ),
    # VFPv3 came with ARMv7, so it stands for that too.
    ("arm", 32): (Extension("vfp3d16", 0, 13), Extension("neon", 0, 12)),
}

_SSE41 = "sse3 ssse3 sse4.1"
_AVX = f"{_SSE41} sse4.2 popcnt avx"
_AVX2 = f"{_AVX} f16c fma avx2 bmi bmi2 lzcnt"
_AVX512 = f"{_AVX2} avx512f avx512cd"
_SKYLAKE = f"{_AVX512} avx512vl avx512bw avx512dq"
_CANNONLAKE = f"{_SKYLAKE} avx512ifma avx512vbmi"
_ZEN4 = f"{_CANNONLAKE} avx512vbmi2 avx512vnni avx512bitalg avx512vpopcntdq avx512bf16 gfni"
# No processor reports its version of ARMv8, so each stands for those of its extensions that compute.
_V81 = "lse rdm"
_V84 = f"{_V81} complxnum dotprod"
_V86 = f"{_V84} fptoint i8mm bf16"

# In the order of Halide's numbers. A row has the tokens, then their architecture and the extensions that they allow.
_ROWS: tuple[tuple[str, ...], ...] = (
    ("jit debug enable_backtraces no_asserts no_bounds_query",),
    ("sse41", "x86", _SSE41),
    ("avx", "x86", _AVX),
    ("avx2", "x86", _AVX2),
    ("avxvnni", "x86", f"{_AVX2} avxvnni"),
    ("fma", "x86", f"{_AVX} fma"),
    ("fma4", "x86", f"{_AVX} sse4a fma4"),
    ("f16c", "x86", f"{_AVX} f16c"),
    ("armv7s no_neon", "arm"),
    ("vsx power_arch_2_07", "powerpc"),
    ("cuda cuda_capability_30 cuda_capability_32 cuda_capability_35 cuda_capability_50 cuda_capability_61",),
    ("cuda_capability_70 cuda_capability_75 cuda_capability_80 cuda_capability_86 opencl cl_doubles cl_atomics64",),
    ("user_context profile no_runtime metal c_plus_plus_name_mangling large_buffers",),
    ("hvx hvx_v62", "hexagon"),
    ("fuzz_float_stores soft_float_abi msan",),
    ("avx512 avx512_knl", "x86", _AVX512),
    ("avx512_skylake", "x86", _SKYLAKE),
    ("avx512_cannonlake", "x86", _CANNONLAKE),
    ("avx512_zen4", "x86", _ZEN4),
    ("avx512_zen5 avx512_sapphirerapids", "x86", f"{_ZEN4} avxvnni"),
    ("trace_loads trace_stores trace_realizations trace_pipeline",),
    ("hvx_v65 hvx_v66 hvx_v68", "hexagon"),
    ("cl_half strict_float tsan asan d3d12compute check_unsafe_promises hexagon_dma embed_bitcode",),
    ("enable_llvm_loop_opt",),
    ("wasm_mvponly wasm_simd128 wasm_threads wasm_bulk_memory", "wasm"),
    ("webgpu",),
    ("sve", "arm", "fullfp16 sve"),
    ("sve2", "arm", "fullfp16 dotprod sve sve2"),
    ("egl",),
    ("arm_dot_prod", "arm", "dotprod"),
    ("arm_fp16", "arm", "fullfp16"),
    ("llvm_large_code_model",),
    ("rvv", "riscv"),
    # Halide lets most of these pass on any architecture, so they are left to the back ends to refuse.
    ("armv8a",),
    ("armv81a", "arm", _V81),
    ("armv82a", "", _V81),
    ("armv83a", "", f"{_V81} complxnum"),
    ("armv84a", "", _V84),
    ("armv85a", "", f"{_V84} fptoint"),
    ("armv86a armv87a", "", _V86),
    ("armv88a", "", f"{_V86} mops"),
    ("armv89a", "", f"{_V86} mops cssc"),
    ("sanitizer_coverage profile_by_timer spirv vulkan vk_int8 vk_int16 vk_int64 vk_float16 vk_float64",),
    ("vk_v10 vk_v12 vk_v13 semihosting avx10_1 x86apx simulator",),
)


def _numbered() -> dict[str, Feature]:
    features: dict[str, Feature] = {}
    for tokens, arch, extensions, *_ in ((*row, "", "") for row in _ROWS):
        for token in tokens.split():
            features[token] = Feature(len(features), arch, frozenset(extensions.split()))
    return features


FEATURES = _numbered()
_DSP_SYSTEMS = {"hexagon": "qurt"}


def dsp_features(target: TargetSpec) -> frozenset[str]:
    """Gives those of its features that are for a DSP beside its processor."""
    named = (token for token in target.features & FEATURES.keys() if FEATURES[token].arch in _DSP_SYSTEMS)
    return frozenset(token for token in named if FEATURES[token].arch != target.arch)


def dsp_target(target: TargetSpec) -> TargetSpec | None:
    """Gives the target of the code that it offloads, if it has a DSP."""
    if not (features := dsp_features(target)):
        return None
    arch = FEATURES[min(features)].arch
    return TargetSpec(arch, 32, _DSP_SYSTEMS[arch], features)


def extensions_of(target: TargetSpec) -> list[Extension]:
    """What the target's code may use, and so what the processor must have."""
    names = {name for token in target.features & FEATURES.keys() for name in FEATURES[token].extensions}
    if (target.arch, target.bits) == ("arm", 32) and target.os != "ios":
        names = {"vfp3d16"} if "no_neon" in target.features else {"vfp3d16", "neon"}
    if target.features & SVE_FEATURES:
        names.add(f"vector_bits_{target.vector_bits}")
    return [each for each in EXTENSIONS.get((target.arch, target.bits), ()) if each.name in names]


def features_lacking(target: TargetSpec, present: Set[str]) -> list[str]:
    """What a processor with those extensions lacks for a target: features, or else extensions that none names."""
    lacked = {extension.name for extension in extensions_of(target)} - present
    named = (token for token in target.features & FEATURES.keys() if FEATURES[token].extensions & lacked)
    return sorted(named) or sorted(lacked)


def features_with_extensions(arch: str, bits: int) -> list[str]:
    """The features that let code for that kind of processor use more instructions."""
    own = {each.name for each in EXTENSIONS.get((arch, bits), ())}
    return [token for token, feature in FEATURES.items() if feature.extensions & own]


def extension_mask(target: TargetSpec) -> int:
    """`extensions_of` as the runtime's bits."""
    return sum(1 << EXTENSIONS[target.arch, target.bits].index(each) for each in extensions_of(target))


def length_mask(arch: str, bits: int) -> int:
    """Those of the runtime's bits that stand for vector lengths, which can differ from one call to the next."""
    extensions = EXTENSIONS.get((arch, bits), ())
    return sum(1 << at for at, each in enumerate(extensions) if arch == "arm" and each.word == LENGTH_WORD)


def runtime_header() -> str:
    """The table as runtime/features.c includes it."""
    words = ", ".join(f"{{{leaf}u, {subleaf}, {register}}}" for leaf, subleaf, register in CPUID_WORDS)
    lines = [f"#define CPUID_WORDS {words}", f"#define NO_NEON {FEATURES['no_neon'].number}"]
    macros = {("x86", 64): "__x86_64__", ("arm", 64): "__aarch64__", ("arm", 32): "__arm__"}
    for (arch, bits), extensions in EXTENSIONS.items():
        rows = [
            f'{{"{e.name}", {e.word}, {e.bit}, {e.registers}, {e.since_linux[0] << 8 | e.since_linux[1]}, '
            f'"{e.sysctl}", {e.since_apple}}},'
            for e in extensions
        ]
        needs = [
            f"{{{FEATURES[token].number}, {extension_mask(TargetSpec(arch, bits, '', frozenset((token,))))}}},"
            for token in features_with_extensions(arch, bits)
        ]
        lengths = {f"vector_bits_{length}": number for length, number in LENGTH_NUMBERS.items()}
        needs += [f"{{{lengths[e.name]}, {1 << at}}}," for at, e in enumerate(extensions) if e.name in lengths]
        lines += [f"#ifdef {macros[arch, bits]}", f"#define EXTENSIONS {' '.join(rows)}"]
        lines.append(f"#define VECTOR_LENGTHS {length_mask(arch, bits)}u")
        lines += [f"#define FEATURES {' '.join(needs)}", "#endif"]
    return "\n".join([*lines, ""])
