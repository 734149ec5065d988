"""Vectors whose lanes lie anywhere in a buffer."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from farm.compiler.analysis.lanes import at_lane, lane_stride
from farm.compiler.codegen import vectors
from farm.compiler.codegen.builder import Value
from farm.compiler.codegen.instructions import look_up, lookup_for
from farm.compiler.codegen.memory import scratchpad, strides
from farm.compiler.codegen.memory.buffers import Address, Buffers, index_terms
from farm.compiler.codegen.spelling import shaped, suffix
from farm.compiler.ir import arith
from farm.compiler.ir.arith import unwidened
from farm.compiler.ir.expr import Expr, Op, i32
from farm.compiler.ir.linear import Terms, join
from farm.compiler.ir.ranges import typed_range, value_range
from farm.compiler.ir.types import I32
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.vector.lookups import cheapest_lookup

_LINEAR = (Op.VAR, Op.SUM, Op.ADD, Op.SUB)


class Gathers:
    def __init__(self, buffers: Buffers) -> None:
        self.buffers, self.code, self.values = buffers, buffers.code, buffers.values

    def load(self, name: str, index: Expr, neighbours: Collection[int]) -> Value:
        """`neighbours` are the distances to the other elements that are about to be loaded, zero among them."""
        buffers, code, lanes = self.buffers, self.code, self.values.lanes_of(index)
        if (found := self._from_table(name, index, lanes)) is not None:
            return found
        if (found := self._from_windows(name, index, lanes)) is not None:
            return found
        if scratchpad.is_indexed(buffers, name, lanes):
            return scratchpad.gather(buffers, name, index)
        size = buffers.named[name].type.bytes
        first, count = _run(neighbours, min(lanes, strides.longest_row(code, size)) if lanes & (lanes - 1) == 0 else 1)
        if count > 1:
            # Each lane loads its run of neighbours at once, and the runs are transposed.
            rows = [buffers.read(place, count) for place in self.lane_addresses(name, arith.add(index, first))]
            if count * size > 4 or code.machine.realign:
                return strides.transposed(code, rows)[-first]
            # A short run goes straight into a lane, as one word.
            words = vectors.assemble(code, [vectors.bitcast(code, row, f"i{8 * count * size}", 0) for row in rows])
            runs = vectors.bitcast(code, words, rows[0].element, lanes * count)
            return vectors.shuffle(code, runs, None, range(-first, lanes * count, count))
        # Lanes that only padded a scalable register would be loaded too.
        is_enough = lanes % 4 == 0 if code.machine.vscale else lanes >= 8
        if size in code.machine.gathers and is_enough and not self._is_direct(index):
            return self._by_instruction(name, index, lanes)
        return vectors.assemble(code, [buffers.read(place) for place in self.lane_addresses(name, index)])

    def lane_addresses(self, name: str, index: Expr) -> list[Address]:
        code, lane, values = self.code, self.values.lane, self.values
        assert lane is not None
        lanes = range(values.lanes_of(index))
        if not self._is_direct(index):
            place, offsets, is_signed = self._offsets(name, index)
            steps = [code.resize(each, code.size_type, is_signed) for each in self._lanes(offsets)]
            return [replace(place, base=code.offset(place.base, place.buffer.element, step)) for step in steps]
        indices = [at_lane(index, lane, number) for number in lanes]
        if index.reads or arith.sub(indices[-1], indices[0]).op is Op.CONST:
            return [self.buffers.address(name, each) for each in indices]
        # Frozen, or LLVM gives each lane a pointer of its own to advance, and runs out of registers.
        first = self.buffers.address(name, indices[0])
        base = code.pure("ptr", 0, f"freeze {first.base}", first.base)
        steps = [values.wide(arith.sub(each, indices[0])) for each in indices]
        element, size = first.buffer.element, first.buffer.type.bytes
        return [Address(first.buffer, code.offset(base, element, step), first.offset, size, 0) for step in steps]

    def _is_direct(self, index: Expr) -> bool:
        """Tells whether each lane's element number costs only a load and an addition or two."""
        varying = nodes((index,), self.values.lanes_of)
        ops = [e.op for e in varying if e.op is not Op.CAST or e.args[0].op is not Op.LOAD or e.args[0].type.is_float]
        if Op.LOAD in ops:
            return ops.count(Op.LOAD) == 1 and all(op in (*_LINEAR, Op.LOAD) for op in ops)
        return all(op in (*_LINEAR, Op.MUL) for op in ops)

    def _offsets(self, name: str, index: Expr) -> tuple[Address, Value, bool]:
        """Gives an address, each lane's distance from it, and whether those are signed. Neighbours share them."""
        code, values, buffer = self.code, self.values, self.buffers.named[name]
        terms, constant = index_terms(index)
        varying = {atom: factor for atom, factor in terms.items() if values.lanes_of(atom)}
        uniform = {atom: factor for atom, factor in terms.items() if atom not in varying}
        if not varying:  # the parts that differ between lanes cancel
            return self.buffers.address(name, index), Value("zeroinitializer", "i32", values.lanes_of(index)), True
        if code.size_type == "i32" or _fits_int32(varying) or self.buffers.are_large:
            base, is_signed = self.buffers.address_of_terms(name, uniform, 0).base, True
            if list(varying.values()) == [1]:
                number = unwidened(next(iter(varying)))
                offsets, is_signed = values.value(number), number.type.is_signed
            else:
                is_narrow = code.size_type == "i32" or _fits_int32(varying)
                offsets = values.total(values.scaled(varying.items(), values.value if is_narrow else self._wide))
        else:
            # The parts of the index may overflow, but not the whole, nor the distance between two lanes.
            offsets, is_signed = values.total(values.scaled(varying.items(), values.value)), True
            first = vectors.extract(code, offsets, 0)
            offsets = code.binary("sub", offsets, vectors.broadcast(code, first, offsets.lanes))
            number_of_first = values.total([*values.scaled(uniform.items(), values.value), first])
            number_of_first = code.binary("add", number_of_first, values.value(i32(constant)))
            base, constant = code.offset(buffer.start, buffer.element, number_of_first), 0
        return Address(buffer, base, constant, buffer.type.bytes, 0), offsets, is_signed

    def _wide(self, e: Expr) -> Value:
        code, lanes = self.code, self.values.lanes_of(e)
        if e.op is Op.MUL:
            return code.binary("mul", *[code.resize(self.values.spread(arg, lanes), "i64", True) for arg in e.args])
        return code.resize(self.values.value(e), "i64", True)

    def _lanes(self, vector: Value) -> list[Value]:
        code, bits = self.code, int(vector.element[1:])
        count = code.machine.pointer_bits // bits
        if not code.machine.extracts_words or count < 2 or vector.lanes % count:
            return [vectors.extract(code, vector, number) for number in range(vector.lanes)]
        words, lanes = vectors.bitcast(code, vector, code.size_type, vector.lanes // count), []
        for number in range(words.lanes):
            # If LLVM sees where it came from, it extracts each lane after all.
            word = code.opaque(vectors.extract(code, words, number))
            parts = [code.binary("ashr", word, code.size(bits * at)) for at in range(count)]
            lanes += [code.convert("trunc", part, vector.element) for part in parts]
        return lanes

    def _by_instruction(self, name: str, index: Expr, lanes: int) -> Value:
        code = self.code
        place, offsets, is_signed = self._offsets(name, index)
        element = place.buffer.element
        if offsets.element != "i64":
            offsets = code.resize(offsets, "i32", is_signed)
        if code.machine.masks_one_register:
            return vectors.in_pieces(code, [offsets], 16 // place.buffer.type.bytes, partial(self._scalable, place))
        type_, pointers = shaped(element, lanes), code.offset(self.buffers.pointer(place), element, offsets)
        function = f"@llvm.masked.gather.{suffix(element, lanes)}.{suffix('ptr', lanes)}"
        code.declare(function, f"declare {type_} {function}({pointers.type}, <{lanes} x i1>, {type_})")
        addresses = f"{pointers.type} align {place.alignment} {pointers.name}"
        operands = f"{addresses}, <{lanes} x i1> splat (i1 true), {type_} poison"
        return code.here(element, lanes, f"call {type_} {function}({operands}), {code.tag(name)}")

    def _scalable(self, place: Address, offsets: Value) -> Value:
        """Gathers one register, by way of LLVM's scalable types."""
        code, element, lanes = self.code, place.buffer.element, offsets.lanes
        steps, own, pointers, mask = (
            f"<vscale x {lanes} x {each}>" for each in (offsets.element, element, "ptr", "i1")
        )
        wide = code.here(steps, 0, f"call {steps} @llvm.vector.insert({steps} poison, {offsets}, i64 0)")
        places = code.here(pointers, 0, f"getelementptr {element}, {self.buffers.pointer(place)}, {wide}")
        operands = f"{pointers} align {place.alignment} {places.name}, {mask} splat (i1 true), {own} poison"
        found = code.here(own, 0, f"call {own} @llvm.masked.gather({operands}), {code.tag(place.buffer.name)}")
        return code.here(element, lanes, f"call {shaped(element, lanes)} @llvm.vector.extract({found}, i64 0)")

    def _from_windows(self, name: str, index: Expr, lanes: int) -> Value | None:
        """Loads a window for each group of lanes, and shuffles it."""
        buffers, code, lane, buffer = self.buffers, self.code, self.values.lane, self.buffers.named[name]
        terms, constant = index_terms(index)
        varying = [atom for atom in terms if self.values.lanes_of(atom)]
        if len(varying) != 1 or (windowed := varying[0]).op is not Op.WINDOWED or terms.pop(windowed) != 1:
            return None
        (group, entries), size, places = windowed.ints, buffer.type.bytes, unwidened(windowed.args[1])
        best = cheapest_lookup(code.machine, size, entries, group)
        assert lane is not None and best is not None and places.op is Op.LOAD
        # A later pass may have moved the lanes off their groups.
        starts = {(number // group, at_lane(windowed.args[0], lane, number)) for number in range(lanes)}
        if lanes % group or len(starts) != lanes // group or lane_stride(places.args[0], lane) != 1:
            return None
        lookup, parts = best[1], []
        kind, scale = f"i{8 * lookup.element_bytes}", size // lookup.element_bytes
        width = max(group, lookup.lanes // scale)  # the table of places is padded
        for first in range(0, lanes, group):
            start = buffers.address_of_terms(name, terms | {at_lane(windowed.args[0], lane, first): 1}, constant)
            pieces = [
                buffers.read(start.plus(at), lookup.entries // scale)
                for at in range(0, entries, lookup.entries // scale)
            ]
            numbers = buffers.read(buffers.address(places.name, at_lane(places.args[0], lane, first)), width)
            if scale > 1:
                for operation, each_byte in (("mul", bytes([scale] * scale)), ("add", bytes(range(scale)))):
                    word = self.values.operations.constant_like(numbers, str(int.from_bytes(each_byte, "little")))
                    numbers = code.binary(operation, numbers, word)
            tables = [vectors.bitcast(code, piece, kind, lookup.entries) for piece in pieces]
            found = look_up(code, lookup, tables, vectors.bitcast(code, numbers, kind, width * scale))
            parts.append(vectors.part(code, vectors.bitcast(code, found, buffer.element, width), 0, group))
        return vectors.concatenate(code, parts)

    def _from_table(self, name: str, index: Expr, lanes: int) -> Value | None:
        """Shuffles a few registers, if they can hold all that the index can reach."""
        buffers, code, buffer = self.buffers, self.code, self.buffers.named[name]
        terms, constant = index_terms(index)
        varying = [atom for atom in terms if self.values.lanes_of(atom)]
        if buffer.readable is None or len(varying) != 1 or terms.pop(varying[0]) != 1 or any(a.reads for a in terms):
            return None
        number, origin = unwidened(varying[0]), join(terms, constant)
        first, last = (arith.sub(end, origin) for end in buffer.readable)
        if first.op is not Op.CONST or last.op is not Op.CONST:
            return None
        low, high = typed_range(number)
        low, high = int(max(low, first.value)), int(min(high, last.value))
        size, entries = buffer.type.bytes, high - low + 1
        if entries < 1:
            return None
        lookup = lookup_for(code.machine, size, entries, lanes)
        # The two bytes of each element can come from a table each.
        if lookup is None and (size != 2 or (lookup := lookup_for(code.machine, 1, entries, lanes, 2)) is None):
            return None
        kind, place, tables = f"i{8 * size}", buffers.address(name, origin), []
        for start in range(low, high + 1, lookup.entries):
            table = buffers.read(place.plus(start), min(lookup.entries, last.value + 1 - start))
            tables.append(vectors.part(code, code.convert("bitcast", table, kind), 0, lookup.entries))
        numbers, like = self.values.value(number), self.values.operations.constant_like
        if low:
            numbers = code.binary("sub", numbers, like(numbers, str(low)))
        if lookup.element_bytes == size:
            return code.convert("bitcast", look_up(code, lookup, tables, numbers), buffer.element)
        planes = (tables, [code.binary("lshr", table, like(table, "8")) for table in tables])
        found = [look_up(code, lookup, [code.convert("trunc", t, "i8") for t in plane], numbers) for plane in planes]
        lower, upper = (code.convert("zext", each, kind) for each in found)
        return code.binary("or", lower, code.binary("shl", upper, like(upper, "8")))


def _run(neighbours: Collection[int], most: int) -> tuple[int, int]:
    """Gives the start and length, a power of two, of the run of consecutive neighbours that holds zero."""
    first = last = 0
    while first - 1 in neighbours:
        first -= 1
    while last + 1 in neighbours:
        last += 1
    while True:
        count = min(1 << (last - first + 1).bit_length() - 1, most)
        if first + count > 0:
            return first, count
        first += count


def _fits_int32(terms: Terms) -> bool:
    reach = 0.0
    for atom, factor in terms.items():
        low, high = value_range(atom)
        reach += max(-low, high) * abs(factor)
    return reach <= I32.max
