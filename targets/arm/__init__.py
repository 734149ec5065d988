"""AArch64 and ARMv7, with NEON, on Linux and Android."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from farm.compiler.ir.expr import Op
from farm.compiler.ir.types import I8, I16, I32, U8, U16, U32
from farm.compiler.machine import Instruction, Machine
from farm.plugins.elf import ElfBackend, c_library
from farm.plugins.features import require_supported
from farm.plugins.routines import Platform
from farm.plugins.target_spec import TargetSpec

_FEATURES_64 = {
    "arm_dot_prod": "+dotprod",
    "arm_fp16": "+fullfp16",
    "armv8a": "+v8a",
    **{f"armv8{minor}a": f"+v8.{minor}a" for minor in range(1, 10)},
}


def _instructions(bits: int) -> Iterator[Instruction]:
    """LLVM finds these in plain arithmetic only when nothing has rearranged it first."""
    for type_ in (I8, U8, I16, U16, I32, U32):
        sign = "s" if type_.is_signed else "u"
        for op, name in (
            (Op.HALVING_ADD, "hadd"),
            (Op.ROUNDING_HALVING_ADD, "rhadd"),
            (Op.HALVING_SUB, "hsub"),
            (Op.ABSD, "abd"),
        ):
            stem = f"aarch64.neon.{sign}{name}" if bits == 64 else f"arm.neon.v{name}{sign}"
            expect = sign + name if bits == 64 else f"v{name}.{sign}{type_.bits}"
            result = type_.unsigned() if op is Op.ABSD else type_
            for lanes in (16 // type_.bytes, 8 // type_.bytes):
                yield Instruction(op, result, (type_, type_), lanes, f"llvm.{stem}.v{lanes}i{type_.bits}", expect)
    for narrow in (I8, U8, I16, U16):
        lanes = 8 // narrow.bytes
        wide = narrow.widened()
        forms = [(wide, "sqxtn", "vqmovns") if narrow.is_signed else (wide, "uqxtn", "vqmovnu")]
        if not narrow.is_signed:
            forms.append((wide.signed(), "sqxtun", "vqmovnsu"))
        for source, new, old in forms:
            stem, expect = (f"aarch64.neon.{new}", new) if bits == 64 else (f"arm.neon.{old}", "vqmov")
            yield Instruction(
                Op.SATURATING_CAST, narrow, (source,), lanes, f"llvm.{stem}.v{lanes}i{narrow.bits}", expect
            )


def _has_float_arguments(target: TargetSpec) -> bool:
    """Whether 32-bit calls pass floats in float registers."""
    return target.os != "android" and "soft_float_abi" not in target.features


def _triple(target: TargetSpec) -> str:
    if target.bits == 64:
        return f"aarch64-unknown-linux-{c_library(target)}"
    return f"armv7-unknown-linux-{c_library(target)}eabi{'hf' if _has_float_arguments(target) else ''}"


class ArmBackend(ElfBackend):
    def examples(self) -> Sequence[str]:
        return ("arm-64-linux", "arm-64-android", "arm-32-linux", "arm-32-android")

    def machine(self, target: TargetSpec) -> Machine:
        is_64 = target.bits == 64
        supported = _FEATURES_64 if is_64 else ("no_neon", "soft_float_abi")
        require_supported(target, (32, 64), ("linux", "android"), supported)
        has_neon = "no_neon" not in target.features
        extensions = [flag for name, flag in _FEATURES_64.items() if name in target.features]
        return Machine(
            triple=_triple(target),
            cpu="generic" if is_64 else "cortex-a9",
            features=",".join(("+neon" if has_neon else "-neon", *extensions)),
            pointer_bits=target.bits,
            vector_bytes=16 if has_neon else 0,
            fused_multiply_add=is_64,
            native_float16=is_64,
            number_min_max=is_64,
            rounds_floats=is_64,
            instructions=tuple(_instructions(target.bits)) if has_neon else (),
        )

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
