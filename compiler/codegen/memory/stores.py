"""Stores: dense, reversed, interleaved, scattered and atomic."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from farm.compiler.analysis.lanes import at_lane, interleaving, lane_count, lane_stride
from farm.compiler.codegen import vectors
from farm.compiler.codegen.builder import Value
from farm.compiler.codegen.memory import scratchpad, strides
from farm.compiler.codegen.memory.buffers import Address, Buffers
from farm.compiler.codegen.memory.gathers import Gathers
from farm.compiler.codegen.spelling import ATOMIC_NAMES, element, suffix
from farm.compiler.ir import arith
from farm.compiler.ir.expr import Expr, Op, make
from farm.compiler.ir.stmt import Store, Streaming, Write
from farm.compiler.lower.storage.streaming import PIECE_BYTES

_PAGE, _IN_FLIGHT = 4096, 256  # bytes


class Stores:
    def __init__(self, buffers: Buffers, gathers: Gathers, on_store: Callable[[str, Value], None]) -> None:
        self.gathers, self.on_store = gathers, on_store
        self.buffers, self.code, self.values = buffers, buffers.code, buffers.values
        self.contended: frozenset[str] = frozenset()  # buffers whose elements other threads may update too
        self.streamed: frozenset[str] = frozenset()
        self._placeholders = 0

    def store(self, store: Store) -> None:
        writes, lane = store.writes, self.values.lane
        if store.atomic and lane is not None and (step := writes[0].reduction_step) is not None:
            write, own = writes[0], writes[0].old_value
            total = self._across_lanes(write.value, self.values.spread(step, lane_count(lane)))
            writes = (Write(write.buffer, write.index, arith.rebuild(write.value, (own, total))),)
        written = []
        if store.atomic and writes[0].buffer in self.contended and self.code.machine.atomics:
            self._atomically(writes)
        elif not store.atomic and len(writes) == 1 and self._scatters(write := writes[0]):
            value = self._stored(write.value, self.values.lanes_of(write.index))
            scratchpad.scatter(self.buffers, write.buffer, write.index, value)
        else:
            written = self._plainly(writes)
        before = {write.buffer: self.values.version(write.buffer) for write in writes}
        self.values.changed(*before)
        self.buffers.note_stored(before, written)

    def _scatters(self, write: Write) -> bool:
        lane, lanes = self.values.lane, self.values.lanes_of(write.index)
        if lane is None or not lanes or not scratchpad.is_indexed(self.buffers, write.buffer, lanes):
            return False
        return lane_stride(write.index, lane) not in (1, -1)

    def _stored(self, value: Expr, lanes: int) -> Value:
        computed = self.values.spread(value, lanes)
        return self.code.convert("zext", computed, "i8") if value.type.is_bool else computed

    def _plainly(self, writes: tuple[Write, ...]) -> list[tuple[Address, Value]]:
        lane, pending = self.values.lane, []
        if lane is not None and len(writes) > 1 and (ordered := interleaving(writes, lane)):
            parts = [self._stored(write.value, lane_count(lane)) for write in ordered]
            place = self.buffers.address(ordered[0].buffer, at_lane(ordered[0].index, lane, 0))
            for piece in strides.interleaved_pieces(self.code, parts, len(parts) * lane_count(lane)):
                pending.append((place, piece))
                place = place.plus(piece.lanes)
        else:
            for write in writes:
                pending += self._pieces(write)
        for place, value in pending:
            self.on_store(place.buffer.name, value)
            if place.buffer.name in self.streamed and value.lanes and not self.buffers.mask:
                self._stream(place, value)
            else:
                self.buffers.write(place, value)
        return pending

    def can_stream(self, streaming: Streaming) -> Value:
        """A load just behind a streamed store, but for whole pages, is taken to depend on it and waits for memory."""
        code = self.code

        def address(e: Expr) -> Value:
            return code.convert(
                "ptrtoint", self.buffers.pointer(self.buffers.address(e.name, e.args[0])), code.size_type
            )

        tests, first = [self.values.value(streaming.condition)], address(streaming.starts[0])
        for start in map(address, streaming.starts):
            tests.append(code.binary("icmp eq", code.binary("and", start, code.size(PIECE_BYTES - 1)), code.size(0)))
        for source in map(address, streaming.followed):
            lead = code.binary("add", code.binary("sub", first, source), code.size(-1))
            tests.append(code.binary("icmp uge", code.binary("and", lead, code.size(_PAGE - 1)), code.size(_IN_FLIGHT)))
        return reduce(lambda a, b: code.binary("and", a, b), tests)

    def _stream(self, place: Address, value: Value) -> None:
        code, lanes, tag = self.code, PIECE_BYTES // place.buffer.type.bytes, self.code.tag(place.buffer.name)
        for start in range(0, value.lanes, lanes):
            piece, pointer = vectors.part(code, value, start, lanes), self.buffers.pointer(place.plus(start))
            code.line(f"store {piece}, {pointer}, align {PIECE_BYTES}, !nontemporal !1, {tag}")
        code.scope.function.streams = True

    def _pieces(self, write: Write) -> list[tuple[Address, Value]]:
        buffers, lane, lanes = self.buffers, self.values.lane, self.values.lanes_of(write.index)
        value = self._stored(write.value, lanes)
        if lane is None or not lanes:
            return [(buffers.address(write.buffer, write.index), value)]
        step = lane_stride(write.index, lane)
        if step == 1:
            return [(buffers.address(write.buffer, at_lane(write.index, lane, 0)), value)]
        if step == -1:
            place = buffers.address(write.buffer, at_lane(write.index, lane, lanes - 1))
            return [(place, vectors.shuffle(self.code, value, None, range(lanes - 1, -1, -1)))]
        places = self.gathers.lane_addresses(write.buffer, write.index)
        return [(place, vectors.extract(self.code, value, number)) for number, place in enumerate(places)]

    def _named(self, model: Expr, value: Value) -> Expr:
        """Makes an expression that stands for a computed value. As a read, it is not taken for an index."""
        self._placeholders += 1
        e = make(Op.CALL, model.type, name="<computed>", value=self._placeholders)
        self.values.inputs[e.op, e.name, e.value] = value
        return e

    def _across_lanes(self, update: Expr, vector: Value) -> Expr:
        """Combines all the lanes with the operation of `update`."""
        code, op, type_ = self.code, update.op, update.type
        if type_.is_integer and not type_.is_bool:
            # LLVM's x86 back end drops lanes from some sums of distances that are added up by hand.
            sign = "" if op not in (Op.MIN, Op.MAX) else "s" if type_.is_signed else "u"
            name = f"llvm.vector.reduce.{sign}{op.name.lower()}.{suffix(vector.element, vector.lanes)}"
            return self._named(update, code.intrinsic(name, vector.element, 0, vector))
        left_over = []
        while vector.lanes > 1 and type_.bits >= 32:
            half = vector.lanes // 2
            if vector.lanes % 2:
                left_over.append(vectors.extract(code, vector, vector.lanes - 1))
            low, high = vectors.part(code, vector, 0, half), vectors.part(code, vector, half, half)
            vector = self.values.operations.combine(op, type_, low, high, update.value)
        first, *others = [vectors.extract(code, vector, number) for number in range(vector.lanes)] + left_over
        total = self._named(update, first)
        for scalar in others:
            total = make(op, type_, (total, self._named(update, scalar)), value=update.value)
        return total

    def _atomically(self, writes: tuple[Write, ...]) -> None:
        code, write = self.code, writes[0]
        own = write.old_value
        is_alone = len(writes) == 1 and write.value.type.bits <= code.machine.pointer_bits
        if not is_alone or write.buffer in write.index.reads:
            code.perform("farm_lock_updates")
            self.values.all_changed()
            self._plainly(writes)
            code.perform("farm_unlock_updates")
            return
        type_ = write.value.type
        pointer = self.buffers.pointer(self.buffers.address(write.buffer, write.index))
        step = write.reduction_step
        if step is not None and type_.is_integer and not type_.is_bool and write.value.op in ATOMIC_NAMES:
            prefix = "u" if write.value.op in (Op.MIN, Op.MAX) and not type_.is_signed else ""
            operation = prefix + ATOMIC_NAMES[write.value.op]
            code.here(f"i{type_.bits}", 0, f"atomicrmw {operation} {pointer}, {self.values.value(step)} monotonic")
            return
        bits, again = f"i{type_.bytes * 8}", code.label("retry")
        with code.nested(hoists=True) as attempt:
            old = code.here(bits, 0, f"load atomic {bits}, {pointer} monotonic, align {type_.bytes}")
            seen = code.convert("trunc" if type_.is_bool else "bitcast", old, element(type_))
            self.values.changed(write.buffer)
            new = self._stored(arith.replacing({own: self._named(own, seen)})(write.value), 0)
            swap = f"cmpxchg weak {pointer}, {old}, {code.convert('bitcast', new, bits)} monotonic monotonic"
            is_done = code.here("i1", 0, f"extractvalue {code.here(f'{{{bits}, i1}}', 0, swap)}, 1")
        code.line(f"br label %{again}", f"{again}:", *attempt.lines)
        code.line(f"br {is_done}, label %{again}.done, label %{again}", f"{again}.done:")
