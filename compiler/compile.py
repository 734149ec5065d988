"""From an algorithm and its schedule to the text of an LLVM module."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from farm.compiler.codegen.abi import entry_points, with_vector_unit
from farm.compiler.codegen.launches import DeviceCode, kernels_in
from farm.compiler.codegen.pipeline import generate
from farm.compiler.codegen.routines import routines_module
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.offload import RemoteCall
from farm.compiler.ir.schedule import Schedule
from farm.compiler.ir.stmt import Stmt, each_of
from farm.compiler.limits import deep_recursion
from farm.compiler.lower.passes import Lowered, lower
from farm.compiler.machine import Machine
from farm.compiler.options import Options


@dataclass(frozen=True)
class Compilation:
    llvm: str  # defines the pipeline's function, its `_argv` and its `_metadata`
    remarks: tuple[str, ...]  # on what costs speed
    lowered: Lowered
    device_code: DeviceCode  # which `llvm` holds too


def compile_to_llvm(
    algorithm: Algorithm,
    schedule: Schedule,
    machine: Machine,
    options: Options,
    after_pass: Callable[[str, Stmt], None] = lambda name, nest: None,
) -> Compilation:
    with deep_recursion():
        lowered = lower(algorithm, schedule, machine, options, after_pass)
        device_code = _device_code(lowered)
        text = with_vector_unit(generate(lowered, device_code), algorithm, options, machine)
        text += entry_points(algorithm, options, machine)
    return Compilation(text, tuple(lowered.ctx.remarks), lowered, device_code)


def _device_code(lowered: Lowered) -> DeviceCode:
    machine = lowered.ctx.machine
    routines = list(dict.fromkeys(call.routine for call in each_of(RemoteCall, lowered.body)))
    if machine.dsp and routines:
        library = machine.dsp.build(routines_module(lowered.ctx, routines))
        return DeviceCode(library.assembly, routines=tuple(routines), library=library)
    return kernels_in(lowered.body, machine.gpu) if machine.gpu else DeviceCode()
