"""Vector loads, by how the index moves across the lanes. None reads outside the elements that its statement needs,
or the gaps between them, unless the buffer is padded."""

from __future__ import annotations

from collections.abc import Iterable

from farm.compiler.analysis.lanes import Clamped, at_lane, clamped_ramp, lane_stride, periodic_ramps
from farm.compiler.codegen import partial_loads, vectors
from farm.compiler.codegen.buffers import PADDING_BYTES, Buffers, Place, index_terms
from farm.compiler.codegen.builder import Value, int32
from farm.compiler.codegen.instructions import look_up, lookup_for
from farm.compiler.codegen.spelling import shaped, suffix
from farm.compiler.ir import arith
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.linear import join
from farm.compiler.ir.ranges import typed_range
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.fixed_point import core


def _is_short(step: int, element_bytes: int, lanes: int) -> bool:
    """Whether loading the gaps too and shuffling beats loading each lane."""
    return step <= 4 or (step * element_bytes <= 16 and 2 * step <= lanes)


class Loads:
    def __init__(self, buffers: Buffers) -> None:
        self.buffers, self.code, self.values = buffers, buffers.code, buffers.values
        self._strides: dict[Expr, int | None] = {}
        self._touched: dict[str, tuple[int, int]] = {}  # the first and last offset from each pointer

    def stride(self, index: Expr) -> int | None:
        if index not in self._strides:
            assert self.values.lane is not None
            self._strides[index] = lane_stride(index, self.values.lane)
        return self._strides[index]

    def survey(self, exprs: Iterable[Expr]) -> None:
        """Note the strided loads that are all about to happen, so that neighbours can share their reads."""
        self._touched, lane = {}, self.values.lane
        if lane is None:
            return
        for e in nodes(exprs, lambda e: e.reads and lane.name in e.free):
            if e.op is Op.LOAD and not e.args[0].reads and (step := self.stride(e.args[0]) or 0) > 1:
                place = self.buffers.place(e.name, at_lane(e.args[0], lane, 0))
                last = place.offset + step * (self.values.lanes_of(e) - 1)
                low, high = self._touched.get(place.base.name, (place.offset, last))
                self._touched[place.base.name] = min(low, place.offset), max(high, last)

    def load(self, e: Expr) -> Value:
        lanes = self.values.lanes_of(e)
        raw = (
            self._vector(e.name, e.args[0], lanes)
            if lanes
            else self.buffers.read(self.buffers.place(e.name, e.args[0]))
        )
        return (
            self.code.binary("icmp ne", raw, self.values.operations.constant_like(raw, "0")) if e.type.is_bool else raw
        )

    def _vector(self, name: str, index: Expr, lanes: int) -> Value:
        buffers, code, lane = self.buffers, self.code, self.values.lane
        assert lane is not None
        size = buffers.named[name].type.bytes
        if (step := self.stride(index)) is not None:
            if _is_short(abs(step), size, lanes):
                return self._strided(buffers.place(name, at_lane(index, lane, 0)), step, lanes)
        elif clamped := clamped_ramp(index, lane):
            return self._clamped(name, clamped, lanes)
        elif periodic := periodic_ramps(index, lane):
            starts, step = periodic
            counts = [len(range(turn, lanes, len(starts))) for turn in range(len(starts))]
            places = [buffers.place(name, start) for start in starts]
            return vectors.interleave(code, list(map(self._strided, places, [step] * len(places), counts)), lanes)
        if step is None and (found := self._from_table(name, index, lanes)) is not None:
            return found
        if size in code.machine.gathers and step is None and lanes >= 8:
            return self._gather(name, index, lanes)
        return vectors.assemble(code, [buffers.read(place) for place in buffers.lane_places(name, index)])

    def _strided(self, place: Place, step: int, lanes: int) -> Value:
        buffers, code = self.buffers, self.code
        if step == 1 or lanes == 1:
            return buffers.read(place, lanes)
        if step == 0:
            return vectors.broadcast(code, buffers.read(place), lanes)
        if step < 0:
            forwards = self._strided(place.plus(step * (lanes - 1)), -step, lanes)
            return vectors.shuffle(code, forwards, None, range(lanes - 1, -1, -1))
        span, own = step * lanes, (place.offset, place.offset + step * (lanes - 1))
        low, high = self._touched.get(place.base.name, own)
        low, high = min(low, own[0]), max(high, own[1])
        if place.buffer.is_padded:
            high += PADDING_BYTES // place.buffer.type.bytes
        start = min(place.offset - (place.offset - low) % step, high + 1 - span)
        if start >= low:
            skipped = place.offset - start
            if step > 2 and vectors.permuted_lanes(code, place.buffer.element):
                parts = [buffers.read(place.plus(at - skipped), lanes) for at in range(0, span, lanes)]
                return vectors.pick(code, parts, range(skipped, span, step))
            return vectors.shuffle(code, buffers.read(place.plus(-skipped), span), None, range(skipped, span, step))
        if lanes < step:
            return vectors.assemble(code, [buffers.read(place.plus(at)) for at in range(0, span, step)])
        # The last piece is moved back, to end at the last element.
        last = span - lanes
        parts = [buffers.read(place.plus(min(at, last - step + 1)), lanes) for at in range(0, span, lanes)]
        return vectors.pick(code, parts, [at if at < last else at + step - 1 for at in range(0, span, step)])

    def _clamped(self, name: str, ramp: Clamped, lanes: int) -> Value:
        """Where it meets no edge it is a plain load."""
        buffers, code, values = self.buffers, self.code, self.values
        first, buffer = buffers.place(name, ramp.first), buffers.named[name]
        before, count = (
            values.value(arith.sub(ramp.first, ramp.unclamped)),
            values.value(arith.sub(ramp.last, ramp.first)),
        )
        if buffer.type.bytes in code.machine.masked_access:
            at = code.binary("sub", vectors.numbers("i32", range(lanes)), vectors.broadcast(code, before, lanes))
            ends = [
                vectors.broadcast(code, buffers.read(end), lanes) for end in (first, buffers.place(name, ramp.last))
            ]
            edge = code.select(code.binary("icmp slt", at, values.operations.constant_like(at, "0")), *ends)
            inside = code.binary("icmp ule", at, vectors.broadcast(code, count, lanes))
            return buffers.read(buffers.place(name, ramp.unclamped), lanes, inside, edge)
        pointer, size = buffers.pointer(first), buffer.type.bytes
        is_edge = code.binary("icmp ne", count, int32(lanes - 1))
        copy = code.alloca(f"[{lanes} x {buffer.element}]")
        with code.only_if(is_edge):
            code.perform("farm_copy_clamped", copy, pointer, int32(size), int32(lanes), before, count)
        source = code.select(is_edge, copy, pointer)
        if partial_loads.overreads(code, buffer.type, lanes):
            return partial_loads.load_exactly(code, source, buffer.element, lanes, size, code.tag(name))
        return code.here(buffer.element, lanes, f"load {shaped(buffer.element, lanes)}, {source}, align {size}")

    def _from_table(self, name: str, index: Expr, lanes: int) -> Value | None:
        """Where all that the index can reach fits in a few registers, shuffle those."""
        buffers, code, buffer = self.buffers, self.code, self.buffers.named[name]
        terms, constant = index_terms(index)
        varying = [atom for atom in terms if self.values.lanes_of(atom)]
        if buffer.readable is None or len(varying) != 1 or terms.pop(varying[0]) != 1 or any(a.reads for a in terms):
            return None
        number, origin = core(varying[0]), join(terms, constant)
        first, last = (arith.sub(end, origin) for end in buffer.readable)
        if first.op is not Op.CONST or last.op is not Op.CONST:
            return None
        low, high = typed_range(number)
        low, high = int(max(low, first.value)), int(min(high, last.value))
        if low > high or (lookup := lookup_for(code.machine, buffer.type.bytes, high - low + 1, lanes)) is None:
            return None
        kind, place, tables = f"i{8 * buffer.type.bytes}", buffers.place(name, origin), []
        for start in range(low, high + 1, lookup.entries):
            table = buffers.read(place.plus(start), min(lookup.entries, last.value + 1 - start))
            tables.append(vectors.part(code, code.convert("bitcast", table, kind), 0, lookup.entries))
        numbers = self.values.value(number)
        if low:
            numbers = code.binary("sub", numbers, self.values.operations.constant_like(numbers, str(low)))
        return code.convert("bitcast", look_up(code, lookup, tables, numbers), buffer.element)

    def _gather(self, name: str, index: Expr, lanes: int) -> Value:
        code = self.code
        place, offsets = self.buffers.scattered(name, index)
        element = place.buffer.element
        type_, pointers = shaped(element, lanes), code.offset(place.base, element, offsets)
        function = f"@llvm.masked.gather.{suffix(element, lanes)}.{suffix('ptr', lanes)}"
        code.declare(function, f"declare {type_} {function}({pointers.type}, <{lanes} x i1>, {type_})")
        operands = (
            f"{pointers.type} align {place.alignment} {pointers.name}, <{lanes} x i1> splat (i1 true), {type_} poison"
        )
        return code.here(element, lanes, f"call {type_} {function}({operands}), {code.tag(name)}")
