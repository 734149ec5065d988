"""Finds products of matrices of bytes, for machines that multiply a 2x8 block by an 8x2 one in one instruction."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from farm.compiler.analysis.lanes import are_consecutive, lane_count, lane_stride
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.arith import unwidened
from farm.compiler.ir.expr import Expr, Op, const, counter_var, i32, load, make, var
from farm.compiler.ir.ranges import product_range, typed_range, value_range
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import Stmt, block, branch, each_stmt, is_vector_loop, same, statements
from farm.compiler.ir.types import I8, I32, I64, U8, Type
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering

_DEPTH = 8  # products that one instruction adds to each sum
MATRIX_OPERANDS = 8  # registers that shuffled factors take, beyond those that dot products would
_LEAST_DEPTH = 32  # in the whole loop; fewer do not pay for sorting the sums out afterwards

Factors = tuple[Expr, ...]


class _Sum(NamedTuple):
    """What one round adds to a vector in memory: each of `row`, which are uniform, times its vector in `columns`."""

    place: Expr  # a LOAD
    row: Factors
    columns: Factors


def multiply_matrices(nest: Stmt, ctx: Lowering) -> Stmt:
    """Takes the rows of a product of bytes two at a time, and its steps eight at a time.

        for k: f[v] += a[k] * b[k, v]; g[v] += c[k] * b[k, v]
        ->  for k step 8: tiles += matrix_dot(a[k..], c[k..], b[k.., v]); f[v], g[v] += shuffle(tiles)

    It expects unrolled rows whose updates are merged, and leaves the last few steps to the loop as it was. A factor's
    own buffer that holds only widened bytes becomes one of bytes.
    """
    if ctx.machine.gpu or not ctx.machine.multiplies_matrices:
        return nest
    finder = _Finder(ctx, _widened_buffers(nest))
    nest = finder.visit(nest, None)
    return _stored_as(nest, finder.narrowed) if finder.narrowed else nest


def _widened_buffers(nest: Stmt) -> dict[str, Type]:
    """Gives the pipeline's own buffers that could hold bytes instead, since only plain loads and stores see them."""
    stmts = list(each_stmt(nest))
    types = {e.buffer: [I8, U8] for e in stmts if isinstance(e, s.Allocate) and e.type.is_integer and e.type.bits > 8}
    for stmt in stmts:
        if isinstance(stmt, s.Store) and not stmt.atomic:
            for write in (write for write in stmt.writes if write.buffer in types):
                types[write.buffer] = [type_ for type_ in types[write.buffer] if arith.fits(write.value, type_)]
            shown = [e.name for e in nodes(stmt.exprs(), lambda e: e.reads) if e.op is Op.LOAD and e.args[0].reads]
        else:
            shown = [name for e in stmt.exprs() for name in e.reads]
            shown += [name for name, _ in stmt.buffers] if isinstance(stmt, s.Memoized) else []
        types |= {name: [] for name in shown}
    return {name: fitting[0] for name, fitting in types.items() if fitting}


def _stored_as(nest: Stmt, types: Mapping[str, Type]) -> Stmt:
    def widened(e: Expr) -> Expr:
        is_changed = e.op is Op.LOAD and e.name in types
        return arith.cast(e.type, load(types[e.name], e.name, e.args[0])) if is_changed else e

    loads = arith.Rewrite(widened)

    def visit(stmt: Stmt) -> Stmt:
        stmt = stmt.map(loads, visit)
        if isinstance(stmt, s.Allocate):
            return replace(stmt, type=types.get(stmt.buffer, stmt.type))
        if isinstance(stmt, s.Store):
            writes = (replace(w, value=arith.cast(types.get(w.buffer, w.value.type), w.value)) for w in stmt.writes)
            return replace(stmt, writes=tuple(writes))
        return stmt

    return visit(nest)


def _summands(e: Expr) -> Iterator[Expr]:
    pending = [e]
    while pending:
        if (part := pending.pop()).op is Op.ADD:
            pending += part.args[::-1]
        else:
            yield part


class _Finder:
    def __init__(self, ctx: Lowering, widened: Mapping[str, Type]) -> None:
        self._machine, self._widened = ctx.machine, widened
        self.narrowed: dict[str, Type] = {}

    def visit(self, stmt: Stmt, lane: Expr | None) -> Stmt:
        is_masked = isinstance(stmt, s.If) and lane is not None and lane.name in stmt.condition.free
        if is_masked or (isinstance(stmt, s.For) and stmt.over_lanes):
            return stmt
        if is_vector_loop(stmt):
            lane = stmt.counter
        elif isinstance(stmt, s.For) and stmt.kind is LoopKind.Serial and (tiled := self._tiled(stmt, lane)):
            return tiled
        return stmt.map(same, lambda inner: self.visit(inner, lane))

    def _as_byte(self, e: Expr) -> Expr | None:
        if (e := unwidened(e)).op is not Op.LOAD or e.args[0].reads:
            return None
        return load(type_, e.name, e.args[0]) if (type_ := self._widened.get(e.name, e.type)) in (I8, U8) else None

    def _product(self, term: Expr, lane: Expr) -> tuple[Expr, Expr] | None:
        """Gives the uniform byte and the vector of bytes whose product it is."""
        if (product := unwidened(term)).op is not Op.MUL or not product.type.is_integer:
            return None
        a, b = map(self._as_byte, sorted(product.args, key=lambda e: lane.name in e.free))
        if a is None or b is None or lane.name in a.free or lane_stride(b.args[0], lane) not in (1, 2, 4, 8):
            return None
        is_exact = product.type.holds(*product_range(typed_range(a), typed_range(b)))
        return (a, b) if is_exact or product.type.bits == 32 else None

    def _products(self, body: Stmt, lane: Expr, counter: Expr) -> dict[Expr, list[tuple[Expr, Expr]]]:
        """Gives what the body adds to each place, or nothing if it does anything else."""
        found: dict[Expr, list[tuple[Expr, Expr]]] = {}
        for store in statements(body):
            if not isinstance(store, s.Store) or store.atomic:
                return {}
            for write in store.writes:
                place, terms = write.old_value, list(_summands(write.value))
                is_fixed = counter.name not in write.index.free and not write.index.reads
                if place.type not in (I32, I32.unsigned()) or place not in terms or not is_fixed:
                    return {}
                terms.remove(place)
                products = [pair for term in terms if (pair := self._product(term, lane))]
                is_repeated = len(store.writes) > 1 and place in found
                if len(products) != len(terms) or lane_stride(write.index, lane) != 1 or is_repeated:
                    return {}
                found.setdefault(place, []).extend(products)
        read = {e.name for products in found.values() for pair in products for e in pair}
        return {} if any(place.name in read for place in found) else found

    def _tiled(self, loop: s.For, outer_lane: Expr | None) -> Stmt | None:
        inner = loop.steady
        vector = inner.body if is_vector_loop(inner.body) else None
        lane = vector.counter if vector else outer_lane
        if lane is None or lane_count(lane) % 4 or inner.start is not loop.start or inner.step != 1:
            return None
        products = self._products(vector.body if vector else inner.body, lane, loop.counter)
        counts, steps = {len(each) for each in products.values()}, arith.sub(inner.stop, inner.start)
        if len(counts) != 1 or not (each_step := counts.pop()) or (_DEPTH % each_step and each_step % _DEPTH):
            return None
        if value_range(steps)[1] * each_step < _LEAST_DEPTH:
            return None
        at_once = max(_DEPTH // each_step, 1)
        rounds, name = arith.div(arith.maximum(steps, 0), at_once), f"{loop.counter.name}/{at_once}"
        counter = counter_var(name, rounds.value) if rounds.op is Op.CONST else var(name)
        first = arith.add(loop.start, arith.mul(counter, at_once))
        moves = [arith.Substitution({loop.counter.name: arith.add(first, at)}) for at in range(at_once)]
        sums = [
            _Sum(place, *(tuple(move(pair[side]) for move in moves for pair in pairs) for side in (0, 1)))
            for place, pairs in products.items()
        ]
        if not self._pays(sums, each_step):
            return None
        self.narrowed |= {e.name: e.type for each in sums for e in each.row + each.columns if e.name in self._widened}

        def over_lanes(stmts: list[Stmt]) -> Stmt:
            return replace(vector, body=block(stmts)) if vector else block(stmts)

        whole: list[Stmt] = []
        for tiles in self._sweeps(sums, lane):
            whole += [
                s.Allocate(tiles.buffer, I32, const(I64, len(tiles.before) * lane_count(lane))),
                over_lanes(tiles.before),
                s.For(counter, rounds, over_lanes(tiles.each_round), reduces=True),
                over_lanes(tiles.after),
                s.Free(tiles.buffer),
            ]
        done = arith.add(loop.start, arith.mul(rounds, at_once))
        rest = replace(loop, start=done, interior=loop.interior and replace(inner, start=done))
        is_over = done is loop.stop or (at_once == 1 and not loop.interior)
        return block([branch(arith.lt(i32(0), rounds), block(whole)), s.NOTHING if is_over else rest])

    def _sweeps(self, sums: list[_Sum], lane: Expr) -> Iterator[_Tiles]:
        """Shares the columns out among as many loops as keep all the sums in registers."""
        machine, groups = self._machine, _by_columns(sums)
        registers = len(sums) * -(-I32.bytes * lane_count(lane) // machine.vector_bytes)
        count = min(-(-registers // (machine.registers - MATRIX_OPERANDS - 4)), len(groups))
        row_first = Op.MATRIX_DOT, I32, I32, sums[0].row[0].type, sums[0].columns[0].type
        for number in range(count):
            tiles = _Tiles(f"{sums[0].place.name}.tiles{number}", lane)
            for group in groups[number * len(groups) // count : (number + 1) * len(groups) // count]:
                for upper, lower in zip(group[::2], group[1::2], strict=False):
                    tiles.add_pair(upper, lower, row_first in machine.instruction_table)
                if len(group) % 2:
                    tiles.add_single(group[-1])
            yield tiles

    def _pays(self, sums: list[_Sum], each_step: int) -> bool:
        """Rows must lie ready to load, and enough of them must share the shuffling of each vector."""
        kinds = {(each.row[0].type, each.columns[0].type) for each in sums}
        is_alike = len(kinds) == 1 and all(len({e.type for e in each.columns}) == 1 for each in sums)
        blocks = (each.row[at : at + _DEPTH] for each in sums for at in range(0, len(each.row), _DEPTH))
        least = 4 if each_step % 4 == 0 else 2  # groups of four are dot products already
        return is_alike and all(map(are_consecutive, blocks)) and min(map(len, _by_columns(sums))) >= least


def _by_columns(sums: list[_Sum]) -> list[list[_Sum]]:
    groups: dict[Factors, list[_Sum]] = {}
    for each in sums:
        groups.setdefault(each.columns, []).append(each)
    return list(groups.values())


class _Tiles:
    """Sums in the instruction's own layout. They start at zero and are added in last, so places may even overlap."""

    def __init__(self, buffer: str, lane: Expr) -> None:
        self.buffer, self._lane = buffer, lane
        self.before: list[Stmt] = []
        self.each_round: list[Stmt] = []
        self.after: list[Stmt] = []

    def _fresh(self) -> Expr:
        tile = load(I32, self.buffer, arith.add(self._lane, len(self.before) * lane_count(self._lane)))
        self.before.append(_stored(tile, i32(0)))
        return tile

    def _add_in(self, place: Expr, value: Expr) -> None:
        self.after.append(_stored(place, make(Op.ADD, place.type, (place, arith.cast(place.type, value)))))

    def add_pair(self, upper: _Sum, lower: _Sum, rows_come_first: bool) -> None:
        tiles, lanes = (self._fresh(), self._fresh()), lane_count(self._lane)
        for parity, tile in enumerate(tiles):
            total = tile
            for at in range(0, len(upper.row), _DEPTH):
                factors = [e for each in (upper.row, lower.row, upper.columns) for e in each[at : at + _DEPTH]]
                total = make(Op.MATRIX_DOT, I32, (total, *factors), value=parity, ints=(int(rows_come_first),))
            self.each_round.append(_stored(tile, total))
        down, across = (2, 1) if rows_come_first else (1, 2)
        for row, each in enumerate((upper, lower)):
            picks = [at % 2 * lanes + at // 4 * 4 + at // 2 % 2 * across + row * down for at in range(lanes)]
            self._add_in(each.place, make(Op.SHUFFLE, I32, tiles, ints=tuple(picks)))

    def add_single(self, odd: _Sum) -> None:
        total = tile = self._fresh()
        for pair in zip(odd.row, odd.columns, strict=True):
            total = make(Op.ADD, I32, (total, make(Op.MUL, I32, tuple(arith.cast(I32, e) for e in pair))))
        self.each_round.append(_stored(tile, total))
        self._add_in(odd.place, tile)


def _stored(place: Expr, value: Expr) -> Stmt:
    return s.Store((s.Write(place.name, place.args[0], value),))
