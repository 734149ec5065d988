"""AArch64 and ARMv7, with NEON, and SVE at a fixed vector length."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from farm.compiler.machine import Machine
from farm.plugins.dsps import dsp_of
from farm.plugins.elf import c_library
from farm.plugins.feature_table import (
    LENGTH_NUMBERS,
    LENGTH_WORD,
    SVE_FEATURES,
    dsp_features,
    extensions_of,
    features_with_extensions,
)
from farm.plugins.features import refusal, require_supported
from farm.plugins.gpus import device_features, gpu_of
from farm.plugins.routines import Platform
from farm.plugins.systems import SystemsBackend, foreign_triple, system_attributes
from farm.plugins.target_spec import TargetSpec
from farm.targets.arm import sve
from farm.targets.arm.instructions import instructions, lookups

_FEATURES_64 = ("armv8a", "vector_bits", *features_with_extensions("arm", 64))


def _has_float_arguments(target: TargetSpec) -> bool:
    """Tells whether 32-bit calls pass floats in float registers."""
    return target.os != "android" and "soft_float_abi" not in target.features


def _cpu(target: TargetSpec) -> str:
    if target.bits == 64:
        return {"osx": "apple-m1", "ios": "apple-a7"}.get(target.os, "generic")
    return "swift" if "armv7s" in target.features else "cortex-a9"


def _llvm_features(target: TargetSpec) -> str:
    extensions = [f"+{extension.name}" for extension in extensions_of(target) if extension.word != LENGTH_WORD]
    if target.bits == 32 and target.os != "ios":
        # The Cortex-A9 is named for its timings. What it adds to ARMv7 is optional, or absent from a Cortex-A8.
        return ",".join(("-neon,-d32,-fp16,-mp,-trustzone", *extensions))
    return ",".join(("-neon" if "no_neon" in target.features else "+neon", *extensions))


def _baseline_attributes(target: TargetSpec) -> str:
    if target.bits == 64:
        return f'"target-cpu"="{_cpu(target)}" "target-features"="+neon"'
    # Hard-float Linux also runs on ARMv6, as on a Raspberry Pi Zero.
    return "" if target.os == "ios" else '"target-cpu"="arm1176jzf-s" "target-features"=""'


def _triple(target: TargetSpec) -> str:
    apples_name = "arm64" if target.bits == 64 else "armv7s" if "armv7s" in target.features else "armv7"
    if triple := foreign_triple(apples_name, target):
        return triple
    if target.bits == 64:
        return f"aarch64-unknown-linux-{c_library(target)}"
    return f"armv7-unknown-linux-{c_library(target)}eabi{'hf' if _has_float_arguments(target) else ''}"


def _check_sve(target: TargetSpec) -> None:
    lengths = ", ".join(f"vector_bits_{bits}" for bits in LENGTH_NUMBERS)
    if not (name := max(target.features & SVE_FEATURES, default="")):
        if target.vector_bits and target.bits == 64:
            raise refusal(target, f"vector_bits_{target.vector_bits} needs sve2 or sve. Add one, or remove it.")
    elif target.bits != 64 or target.os not in ("linux", "android"):
        raise refusal(target, f"{name} needs arm-64 on Linux or Android. Remove it and its vector_bits.")
    elif not target.vector_bits:
        raise refusal(target, f"{name} needs the processor's vector length. Add one of {lengths}. Phones have 128.")
    elif target.vector_bits not in LENGTH_NUMBERS:
        raise refusal(target, f"vector_bits_{target.vector_bits} is not supported. Use one of {lengths}.")


def _with_sve(neon: Machine, extensions: frozenset[str], size: int) -> Machine:
    # At 128 bits LLVM's loops are a little longer once it may use SVE, and NEON needs no test of the length.
    others = ",".join(each for each in neon.features.split(",") if each[1:] not in SVE_FEATURES)
    return replace(
        neon,
        unscaled_attributes=f'"target-features"="{others}"' if size == 16 else "",
        vector_bytes=size,
        vscale=size // 16,
        masked_access=frozenset((1, 2, 4, 8)),
        masks_one_register=size == 16,
        gathers=frozenset((4, 8) if size > 16 else (4,)),
        instructions=(*neon.instructions, *sve.instructions(size, extensions)),
        lookups=(*neon.lookups, *sve.lookups(size, extensions)),
    )


class ArmBackend(SystemsBackend):
    def examples(self) -> Sequence[str]:
        apple = ("arm-64-osx", "arm-64-ios", "arm-64-ios-simulator", "arm-32-ios-armv7s")
        offloading = ("arm-64-android-hvx", "arm-64-linux-hvx")
        return ("arm-64-linux", "arm-64-android", "arm-32-linux", "arm-32-android", *apple, *offloading)

    def machine(self, target: TargetSpec) -> Machine:
        is_64 = target.bits == 64
        supported = _FEATURES_64 if is_64 else ("no_neon", "armv7s" if target.os == "ios" else "soft_float_abi")
        systems = ("linux", "android", "ios", *(("osx",) if is_64 else ()))
        _check_sve(target)
        require_supported(target, (32, 64), systems, device_features(target).union(supported, dsp_features(target)))
        has_neon = "no_neon" not in target.features
        extensions = frozenset(each.name for each in extensions_of(target))
        neon = Machine(
            triple=_triple(target),
            cpu=_cpu(target),
            features=_llvm_features(target),
            pointer_bits=target.bits,
            vector_bytes=16 if has_neon else 0,
            function_attributes=system_attributes(target),
            baseline_attributes=_baseline_attributes(target),
            splits_float_arithmetic=not is_64 and "strict_float" in target.features,
            extracts_words=not is_64,
            native_float16=is_64,
            number_min_max=is_64,
            rounds_floats=is_64,
            registers=32 if is_64 else 16,
            cache_bytes=(64 << 10, 512 << 10, 4 << 20) if is_64 else (32 << 10, 256 << 10, 1 << 20),
            instructions=tuple(instructions(is_64, extensions)) if has_neon else (),
            lookups=tuple(lookups(is_64)) if has_neon else (),
            gpu=gpu_of(target),
            dsp=dsp_of(target),
        )
        return _with_sve(neon, extensions, target.vector_bits // 8) if "sve" in extensions else neon

    def c_flags(self, target: TargetSpec) -> tuple[str, ...]:
        # Outlined atomics and ARMv7's unwind tables would each need a library that musl and old toolchains lack.
        if target.bits == 64:
            return (f"--target={_triple(target)}", "-fPIC", "-mno-outline-atomics")
        float_abi = "hard" if _has_float_arguments(target) else "softfp"
        processor = ("-marm", "-mfpu=vfpv3-d16", f"-mfloat-abi={float_abi}")
        return (f"--target={_triple(target)}", "-fPIC", *processor, "-fno-unwind-tables")

    def platform(self, target: TargetSpec) -> Platform:
        if target.bits == 64:
            return Platform("aarch64-linux-none", "generic")
        abi = "eabihf" if _has_float_arguments(target) else "eabi"
        return Platform(f"arm-linux-{abi}", "generic+v7a+vfp3d16-neon-d32", needs_helpers=True)


backend = ArmBackend()
