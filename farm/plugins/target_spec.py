"""A target, however it was spelled."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class TargetSpec:
    """The fields hold Halide's tokens: `x86`, `linux`, `avx2`, `tune_znver4`."""

    arch: str
    bits: int
    os: str
    features: frozenset[str] = frozenset()
    processor: str = ""
    vector_bits: int = 0
    triple: str = ""  # if it was named by one, which may say more (musl, an Android API level)
