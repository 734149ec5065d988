"""The host's side of a GPU or a DSP: starting work there, and describing buffers. See runtime/device_buffers.h."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from farm.compiler.codegen.builder import NULL, Value, int32
from farm.compiler.codegen.effects import BUFFER_STRUCT, HOST_FIELD, Effects
from farm.compiler.codegen.memory.buffers import PADDING_BYTES, BufferInfo
from farm.compiler.ir.expr import BUFFER_FIELDS, ONE, Expr, Op
from farm.compiler.ir.kernel import Kernel, KernelBuffer, Launch, OnDevice, OnHost
from farm.compiler.ir.offload import RemoteCall, Routine
from farm.compiler.ir.stmt import Stmt, each_expr, each_of
from farm.compiler.ir.walk import nodes
from farm.compiler.machine import DspLibrary, Gpu

_DESCRIPTION = f"{{ {BUFFER_STRUCT}, [4 x i32] }}"  # a buffer and its one dimension
DSP_ALIGNMENT = 128  # of the memory that the runtime gives a buffer
FALL_BACK = -(1 << 31)  # no error: the caller is to try another version


@dataclass(frozen=True)
class DeviceCode:
    """All that a pipeline runs beside the processor."""

    text: str = ""  # a GPU's kernels, for its driver, or a DSP's assembly
    names: Mapping[Kernel, str] = field(default_factory=dict)
    routines: tuple[Routine, ...] = ()
    library: DspLibrary | None = None


def kernels_in(nest: Stmt, gpu: Gpu) -> DeviceCode:
    kernels = dict.fromkeys(each.kernel for each in each_of(Launch, nest))
    names = {
        kernel: f"k{number}_{re.sub(r'[^A-Za-z0-9]+', '_', kernel.title)[:60]}".rstrip("_")
        for number, kernel in enumerate(kernels)
    }
    if not kernels:
        return DeviceCode()
    text = gpu.write({name: kernel for kernel, name in names.items()})
    # The runtime knows a text by its first line, and compiles it once.
    return DeviceCode(f"// {hashlib.sha256(text.encode()).hexdigest()}\n{text}", names)


def pipeline_inputs(routine: Routine) -> list[Expr]:
    """Gives the parameters and the fields of buffers that it uses. A call passes them after its own scalars."""
    leaves = (
        e for e in nodes((*routine.bounds, *each_expr(routine.body))) if e.op is Op.PARAM or e.op in BUFFER_FIELDS
    )
    return [e for e in leaves if e not in routine.scalars]


def _roles(buffers: tuple[KernelBuffer, ...], overwrites: frozenset[str]) -> str:
    return "".join("r" if not each.is_written else "o" if each.name in overwrites else "w" for each in buffers)


class Launches:
    def __init__(self, effects: Effects, device_code: DeviceCode) -> None:
        self.effects, self.code, self.values, self.device_code = effects, effects.code, effects.values, device_code
        self.described: dict[str, Value] = {}  # the `halide_buffer_t` of each buffer that a device may hold
        self._shared: set[str] = set()
        self._source: Value | None = None
        self.may_fall_back = int32(0)  # whether another version could still make the call, if the DSP failed

    @property
    def dsp_library(self) -> Value:
        library = self.device_code.library
        assert library
        self._source = self._source or self.code.data(library.header + library.shared, 8)
        return self._source

    def describe(self, buffer: str, size: Value) -> None:
        """Describes a buffer that is no argument. Its device memory is freed with it, or when the function returns."""
        code, held = self.code, self.effects.buffers.named.get(buffer)
        self.described[buffer] = description = code.alloca(_DESCRIPTION)
        code.scope.function.on_device.append(description)
        code.perform("farm_describe_memory", description, held.start if held else NULL, size)

    def allocate(self, stmt: OnDevice) -> None:
        code, name, size = self.code, stmt.buffer, self.code.resize(self.values.value(stmt.bytes), "i32", True)
        self.describe(name, size)
        if stmt.is_shared:
            args = self.effects.context, self.described[name], int32(PADDING_BYTES)
            self.effects.leave_on_error(code.call("i32", "farm_dsp_share", *args))
            start = code.load("ptr", code.field(self.described[name], BUFFER_STRUCT, HOST_FIELD))
            self.effects.buffers.named[name] = BufferInfo(name, stmt.type, start, DSP_ALIGNMENT, True)
            self._shared.add(name)
            self.values.changed(name)

    def free(self, buffer: str) -> None:
        if buffer in self._shared:
            self._shared.remove(buffer)
            del self.effects.buffers.named[buffer]
        if description := self.described.pop(buffer, None):
            self.code.call("i32", "halide_device_free", self.effects.context, description)

    def bring_to_host(self, stmt: OnHost) -> None:
        args = self.described[stmt.buffer], self.code.string(stmt.buffer), int32(stmt.is_written)
        self.effects.leave_on_error(self.code.call("i32", "farm_bring_to_host", self.effects.context, *args))
        self.values.changed(stmt.buffer)

    def launch(self, stmt: Launch) -> None:
        code, kernel, gpu = self.code, stmt.kernel, self.code.machine.gpu
        assert gpu
        self._source = self._source or code.string(self.device_code.text)
        roles = _roles(kernel.buffers, stmt.overwrites)
        roles += "s" * len(kernel.shared) + "".join(str(scalar.type.bytes) for scalar in kernel.scalars)
        words = [self._word(e) for e in (*(*stmt.blocks, ONE, ONE)[:3], stmt.threads)]
        words += [code.convert("ptrtoint", self.described[buffer.name], "i64") for buffer in kernel.buffers]
        words += map(self._word, (*stmt.shared_bytes, *stmt.scalars))
        texts = map(code.string, (self.device_code.names[kernel], kernel.title, roles))
        args = self._source, *texts, code.array("i64", words), int32(bool(self.effects.options.profile))
        self.effects.leave_on_error(code.call("i32", f"farm_{gpu.name}_launch", self.effects.context, *args))

    def call_dsp(self, stmt: RemoteCall) -> None:
        code, routine, named = self.code, stmt.routine, self.effects.buffers.named
        words = [self._word(e) for e in (*stmt.scalars, *pipeline_inputs(routine))]
        alignments = [int32(min(named[buffer.name].alignment, DSP_ALIGNMENT)) for buffer in routine.buffers]
        args = [self.dsp_library, int32(self.device_code.routines.index(routine)), code.string(routine.title)]
        args += [code.string(_roles(routine.buffers, stmt.overwrites))]
        args += [code.array("ptr", [self.described[buffer.name] for buffer in routine.buffers])]
        args += [code.array("i32", alignments), code.array("i64", words), int32(len(words)), self.may_fall_back]
        self.effects.leave_on_error(code.call("i32", "farm_dsp_call", self.effects.context, *args))
        self.values.all_changed()

    def _word(self, e: Expr) -> Value:
        bits = self.values.value(e)
        return self.code.resize(self.code.convert("bitcast", bits, f"i{e.type.bits}"), "i64", False)
