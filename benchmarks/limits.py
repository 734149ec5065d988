"""What the machine can do at best: copy bandwidth and the peak rate of float32 multiply-adds."""

from __future__ import annotations

import ctypes
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import llvmlite.binding as llvm
import numpy as np

from benchmarks.compilers import HALIDE
from benchmarks.settings import Settings
from benchmarks.timing import best_times

COPY_BYTES = 128 << 20
CHAINS = 12  # independent sums: more than latency times issue width, and few enough for 16 registers
ITERATIONS = 2_000_000


@dataclass(frozen=True)
class Limits:
    processor: str
    copied_gb_per_s: float  # each byte counted once, though it is both read and written
    gflops: float  # a multiply-add counts as two


def measure_limits(settings: Settings) -> Limits:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.get_host_cpu_name()
    features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(cpu=processor, features=features, jit=True)
    lanes = HALIDE.hl.Target(settings.target).natural_vector_size(HALIDE.hl.Float(32))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_multiply_add_loop(lanes)), machine)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
    states = np.ones((settings.threads, lanes), np.float32)
    sources, copies = np.ones((2, settings.threads, COPY_BYTES // settings.threads), np.uint8)

    with ThreadPoolExecutor(settings.threads) as pool:
        calls = {
            "copy": lambda: list(pool.map(np.copyto, copies, sources)),
            "spin": lambda: list(pool.map(spin, [state.ctypes.data for state in states])),
        }
        best = best_times(calls, settings)
    operations = 2 * CHAINS * ITERATIONS * states.size
    return Limits(processor, sources.nbytes / best["copy"] / 1e9, operations / best["spin"] / 1e9)


def _multiply_add_loop(lanes: int) -> str:
    """LLVM text that repeats `state = state * 0.5 + 0.5` on each chain's vector. Volatile keeps the chains apart."""
    vector = f"<{lanes} x float>"
    half = f"{vector} splat (float 0.5)"

    def each_chain(line: str) -> str:
        return "\n".join(line.replace("#", str(chain)) for chain in range(CHAINS))

    return f"""
define void @spin(ptr %memory) "min-legal-vector-width"="{lanes * 32}" {{
entry:
{each_chain(f"%first# = load volatile {vector}, ptr %memory, align 4")}
br label %loop
loop:
%count = phi i32 [0, %entry], [%counted, %loop]
{each_chain(f"%state# = phi {vector} [%first#, %entry], [%next#, %loop]")}
{each_chain(f"%next# = call {vector} @llvm.fmuladd.v{lanes}f32({vector} %state#, {half}, {half})")}
%counted = add i32 %count, 1
%more = icmp ult i32 %counted, {ITERATIONS}
br i1 %more, label %loop, label %done
done:
{each_chain(f"store volatile {vector} %next#, ptr %memory, align 4")}
ret void
}}
"""
