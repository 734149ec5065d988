"""Checks that back ends share: what a target asks for is either done or refused by name."""

from __future__ import annotations

from collections.abc import Collection

from farm.compiler.errors import HalideError
from farm.plugins.target_names import format_target
from farm.plugins.target_spec import TargetSpec

# The language and the compiler act on these, whatever the processor.
PORTABLE_FEATURES = frozenset(
    {"jit", "no_asserts", "no_bounds_query", "no_runtime", "user_context", "strict_float", "large_buffers"}
    | {"trace_loads", "trace_stores", "trace_realizations", "trace_pipeline"}
)


def refusal(target: TargetSpec, reason: str) -> HalideError:
    return HalideError(f"Cannot build for {target.triple or format_target(target)}: {reason}")


def require_supported(
    target: TargetSpec, bits: Collection[int], systems: Collection[str], features: Collection[str], tunes: bool = False
) -> None:
    """Raise unless everything that the target names is among what a back end supports."""
    if target.bits not in bits:
        raise refusal(target, f"{target.bits}-bit {target.arch} is not supported. Use {target.arch}-{max(bits)}.")
    if target.os not in systems:
        known = " or ".join(sorted(systems))
        raise refusal(target, f"the system {target.os} is not supported on {target.arch}. Use {known}.")
    unsupported = sorted(target.features.difference(PORTABLE_FEATURES, features))
    if target.processor and not tunes:
        unsupported.append(target.processor)
    if target.vector_bits:
        unsupported.append(f"vector_bits_{target.vector_bits}")
    if "large_buffers" in target.features and target.bits == 32:
        unsupported.append("large_buffers")
    if unsupported:
        names = ", ".join(unsupported)
        raise refusal(target, f"{names} is not supported on {target.arch}-{target.bits}. Remove it from the target.")
