"""Checks that back ends share: what a target asks for is either done or refused by name."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from farm.compiler.errors import HalideError
from farm.compiler.options import CxxAbi
from farm.plugins.discovery import gpu_features
from farm.plugins.feature_table import FEATURES, LENGTH_NUMBERS, SVE_FEATURES, dsp_features, features_with_extensions
from farm.plugins.target_names import format_target
from farm.plugins.target_spec import TargetSpec

MANGLING = "c_plus_plus_name_mangling"
# These are accepted whatever the processor.
PORTABLE_FEATURES = frozenset(
    {"jit", "no_asserts", "no_bounds_query", "no_runtime", "user_context", "strict_float", "large_buffers", MANGLING}
    | {"trace_loads", "trace_stores", "trace_realizations", "trace_pipeline"}
    | {"debug", "enable_backtraces", "enable_llvm_loop_opt"}  # these change no result, and here they change no code
)
PROFILER_FEATURES = frozenset({"profile", "profile_by_timer"})
_OTHER_GPUS = frozenset({"metal", "vulkan", "d3d12compute", "webgpu"})
_MUST_AGREE = frozenset({"user_context", "no_runtime", "jit", MANGLING}) | PROFILER_FEATURES


def feature_words(target: TargetSpec) -> list[int]:
    """What to ask `halide_can_use_target_features`."""
    asked = target.features.intersection((*features_with_extensions(target.arch, target.bits), "no_neon"))
    mask = sum(1 << FEATURES[token].number for token in asked)
    if asked & SVE_FEATURES:
        mask |= 1 << LENGTH_NUMBERS[target.vector_bits]
    return [mask & (1 << 64) - 1, mask >> 64]


def is_mingw(target: TargetSpec) -> bool:
    return re.search(r"-(gnu|mingw32)\b", target.triple) is not None


def cxx_abi_of(target: TargetSpec) -> CxxAbi:
    if target.os == "windows":
        return CxxAbi.LONG_LONG if is_mingw(target) else CxxAbi.MICROSOFT
    if target.os == "qurt":
        return CxxAbi.QURT
    return CxxAbi.LONG_LONG if target.bits == 32 or target.os in ("osx", "ios") else CxxAbi.LONG


def check_versions(specs: Sequence[TargetSpec]) -> None:
    """Raise unless one library can hold code for all these targets, and choose among them as it runs."""
    last = specs[-1]
    for spec in specs:
        if gpus := gpu_features(spec):
            raise refusal(spec, f"{gpus[0]} is not supported in a library for several targets. Build it apart.")
        if (spec.arch, spec.bits, spec.os) != (last.arch, last.bits, last.os):
            raise HalideError("All Targets must have matching arch-bits-os for compile_multitarget.")
        if differing := _MUST_AGREE & (spec.features ^ last.features):
            raise HalideError(f"All Targets must have the feature {min(differing)} set identically.")
    if not features_with_extensions(last.arch, last.bits) and not any(map(dsp_features, specs)):
        kind = f"{last.arch}-{last.bits}-{last.os}"
        raise HalideError(f"A library for {kind} cannot hold several versions. Build each target apart.")


def refusal(target: TargetSpec, reason: str) -> HalideError:
    return HalideError(f"Cannot build for {target.triple or format_target(target)}: {reason}")


def require_supported(
    target: TargetSpec, bits: Collection[int], systems: Collection[str], features: Collection[str], tunes: bool = False
) -> None:
    """Raise unless everything that the target names is among what a back end supports.

    `features` may include `vector_bits`, for any width.
    """
    if target.bits not in bits:
        raise refusal(target, f"{target.bits}-bit {target.arch} is not supported. Use {target.arch}-{max(bits)}.")
    if target.os not in systems:
        known = ", ".join(sorted(systems))
        raise refusal(
            target, f"the system {target.os} is not supported on {target.arch}-{target.bits}. Those that are: {known}."
        )
    if offloading := dsp_features(target).difference(features):
        raise refusal(target, f"only ARM can offload to {min(offloading)}. Use a target such as arm-64-android-hvx.")
    of_system = ("simulator",) if (target.os, target.bits) == ("ios", 64) else ()
    if profilers := PROFILER_FEATURES & target.features:
        if target.os not in ("linux", "android"):
            raise refusal(target, f"{min(profilers)} needs Linux or Android. Remove it from the target.")
        if len(profilers) > 1:
            raise refusal(target, "profile and profile_by_timer are two samplers. Choose one.")
    unsupported = sorted(target.features.difference(PORTABLE_FEATURES, PROFILER_FEATURES, features, of_system))
    if gpus := _OTHER_GPUS.intersection(unsupported):
        raise refusal(target, f"{min(gpus)} is not supported. For a GPU, use cuda or opencl.")
    if target.processor and not tunes:
        unsupported.append(target.processor)
    if target.vector_bits and "vector_bits" not in features:
        unsupported.append(f"vector_bits_{target.vector_bits}")
    if "large_buffers" in target.features and target.bits == 32:
        unsupported.append("large_buffers")
    if unsupported:
        names = ", ".join(unsupported)
        raise refusal(target, f"{names} is not supported on {target.arch}-{target.bits}. Remove it from the target.")
