"""64-bit RISC-V Linux, with the vector extension where the target has `rvv`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from farm.compiler.machine import Machine
from farm.plugins.elf import ElfBackend, c_library
from farm.plugins.features import refusal, require_supported
from farm.plugins.routines import Platform
from farm.plugins.runners.qemu import QemuRunner
from farm.plugins.target_spec import TargetSpec

_WIDTHS = (128, 256, 512, 1024)


def _vector_bits(target: TargetSpec) -> int:
    """The narrowest register that the code may meet. The extension guarantees 128 bits."""
    return (target.vector_bits or _WIDTHS[0]) if "rvv" in target.features else 0


class RiscvBackend(ElfBackend):
    def examples(self) -> Sequence[str]:
        return ("riscv-64-linux-rvv-vector_bits_128", "riscv-64-linux")

    def machine(self, target: TargetSpec) -> Machine:
        require_supported(target, (64,), ("linux",), ("rvv", "vector_bits") if "rvv" in target.features else ())
        if (bits := _vector_bits(target)) and bits not in _WIDTHS:
            raise refusal(target, f"vector_bits_{bits} is not supported. Use one of {_WIDTHS}.")
        return Machine(
            triple=f"riscv64-unknown-linux-{c_library(target)}",
            cpu="generic-rv64",
            features=f"+m,+a,+f,+d,+c{f',+v,+zvl{bits}b' if bits else ''}",
            pointer_bits=64,
            vector_bytes=bits // 8,
            masked_access=frozenset((1, 2, 4, 8) if bits else ()),
            # qemu 7.2 aborts on a vector conversion from floats, and what cannot be checked is not shipped.
            float_vectors=False,
            fused_multiply_add=True,
            number_min_max=True,
            rounds_floats=False,
            registers=32,
        )

    def c_flags(self, target: TargetSpec) -> tuple[str, ...]:
        return (f"--target=riscv64-unknown-linux-{c_library(target)}", "-march=rv64gc", "-mabi=lp64d", "-fPIC")

    def platform(self, target: TargetSpec) -> Platform:
        return Platform("riscv64-linux-none", "baseline_rv64")


class RiscvRunner(QemuRunner):
    name = "qemu-riscv"
    emulators = {("riscv", 64): ("qemu-riscv64", "rv64")}  # noqa: RUF012
    start_up = """
        .text
        .globl _start, trap, spawn
        _start: mv a0, sp; call farm_begin
        trap: mv a7, a6; ecall; ret
        spawn: li a7, 220; ecall; beqz a0, 1f; ret
        1: ld t0, 0(sp); ld a0, 8(sp); jalr t0; li a7, 93; ecall
    """

    def command(self, target: TargetSpec, program: Path) -> Sequence[str]:
        emulator, option, model, path = super().command(target, program)
        vectors = f",v=true,vlen={bits},elen=64,vext_spec=v1.0" if (bits := _vector_bits(target)) else ""
        return (emulator, option, model + vectors, path)


backend, runner = RiscvBackend(), RiscvRunner()
