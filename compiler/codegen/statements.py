"""Writes statements as LLVM text: loops, branches and tasks here, and the rest through the other modules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import groupby

from farm.compiler.codegen import vectors
from farm.compiler.codegen.builder import UNPIPELINED, Builder, LexicalScope, LlvmFunction, Value, int32
from farm.compiler.codegen.effects import Effects
from farm.compiler.codegen.expressions import ExprEmitter
from farm.compiler.codegen.launches import DeviceCode, Launches
from farm.compiler.codegen.memory.allocation import Allocator
from farm.compiler.codegen.memory.buffers import Buffers
from farm.compiler.codegen.memory.loads import Loads
from farm.compiler.codegen.memory.stores import Stores
from farm.compiler.codegen.profiling import Profiler
from farm.compiler.codegen.scalable import for_any_thread
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import EFFECTS, ZERO, Expr, Op
from farm.compiler.ir.kernel import Launch, OnDevice, OnHost
from farm.compiler.ir.offload import RemoteCall
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import Stmt, branch, each_expr, each_stmt, statements
from farm.compiler.ir.walk import nodes
from farm.compiler.options import Options

_PLAIN = (s.Block, s.For, s.If, s.Produce, s.Store, s.Allocate, s.Free, s.Fetch)


def _may_carry_memory(body: Stmt, counter: Expr) -> bool:
    """Tells whether an iteration may load what another stored, at an address that moves."""
    written = [(w.buffer, w.index) for stmt in each_stmt(body) if isinstance(stmt, s.Store) for w in stmt.writes]
    read = [(e.name, e.args[0]) for e in nodes(each_expr(body), lambda e: e.reads) if e.op is Op.LOAD]
    for buffer in {name for name, _ in written} & {name for name, _ in read}:
        indices = {index for name, index in (*written, *read) if name == buffer}
        if len(indices) > 1 and any(counter.name in index.free for index in indices):
            return True
    return False


class StmtEmitter:
    def __init__(self, code: Builder, options: Options, profiler: Profiler, device_code: DeviceCode) -> None:
        self.code, self.values, self.profiler = code, ExprEmitter(code), profiler
        self.buffers = Buffers(code, self.values, options.large_buffers)
        self.loads = Loads(self.buffers)
        self.stores = Stores(self.buffers, self.loads.gathers, profiler.pin)
        self.effects = Effects(self.buffers, options)
        self.allocator = Allocator(self.effects, profiler)
        self.launches = Launches(self.effects, device_code)
        self.values.handlers[Op.LOAD] = self.loads.load
        self._in_loop = False

    def emit(self, body: Stmt) -> None:
        table = self.code.line_table
        for are_stores, run in groupby(statements(body), lambda stmt: isinstance(stmt, s.Store)):
            stmts = list(run)
            if are_stores:
                self.loads.survey([e for stmt in stmts for e in stmt.exprs()])
            for stmt in stmts:
                with table.within(stmt) if table else nullcontext(), self.profiler.running(stmt):
                    self._emit(stmt)
            self.loads.survey(())

    def emit_apart(self, body: Stmt, bounds: Sequence[Expr]) -> None:
        """Writes it as a function that nothing before it affects, so that its code is the same whoever calls it."""
        self.values.forget()
        self._call(s.block([*map(s.Evaluate, bounds), body]))

    def _call(self, body: Stmt) -> None:
        task, held = self._as_function(body, None, "noinline")
        call = f"call i32 {task.name}({self.effects.context}, i32 0, {held})"
        self.effects.leave_on_error(self.code.here("i32", 0, call))

    def _emit(self, stmt: Stmt) -> None:
        self.values.changed()
        match stmt:
            case s.Store():
                self.stores.store(stmt)
            case s.For(kind=LoopKind.Vectorized):
                self.values.lane = stmt.counter
                self.emit(stmt.body)
                self.values.lane = None
            case s.For(kind=LoopKind.Parallel):
                self._parallel(stmt)
            case s.For(over_lanes=True):
                lane, self.values.lane = self.values.lane, None
                self._serial(stmt)
                self.values.lane = lane
            case s.For():
                self._serial(stmt)
            case s.If(condition) if self.values.lanes_of(condition):
                self._masked(stmt)
            case s.If(condition, then, otherwise):
                self.code.branch(self.values.value(condition), self._lines(then), self._lines(otherwise))
            case s.Produce(_, body, is_outlined=True):
                self._call(body)
            case s.Produce(_, body):
                self.emit(body)
            case s.Allocate():
                self.allocator.allocate(stmt)
            case s.Free():
                self.launches.free(stmt.buffer)
                if stmt.buffer in self.buffers.named:
                    self.allocator.free(stmt, self._in_loop)
            case OnDevice():
                self.launches.allocate(stmt)
            case OnHost():
                self.launches.bring_to_host(stmt)
            case Launch():
                self.launches.launch(stmt)
            case RemoteCall():
                self.launches.call_dsp(stmt)
            case s.Assert(condition, failure, message):
                self.effects.check(condition, failure, message)
            case s.Evaluate(value):
                self.values.value(value)
            case s.Fetch():
                self.loads.prefetch(stmt)
            case s.CallExtern():
                self.effects.call_stage(stmt)
            case s.Memoized():
                self._memoized(stmt)
            case _:
                raise AssertionError(f"lowering left a {type(stmt).__name__}")

    def _lines(self, body: Stmt) -> list[str]:
        with self.code.nested() as scope:
            self.emit(body)
        return scope.lines

    def _masked(self, guard: s.If) -> None:
        code, outer = self.code, self.buffers.mask
        mask = self.values.value(guard.condition)
        self.buffers.mask = mask = code.binary("and", mask, outer) if outer else mask
        # With no lane active, even a load that all the lanes share may be out of bounds.
        with code.only_if(vectors.any_lane(code, mask)):
            self.emit(guard.then)
        self.buffers.mask = outer

    def _iteration(self, counter: Expr, at: str, body: Stmt, hoists: bool) -> list[str]:
        was_in_loop, self._in_loop = self._in_loop, True
        self.values.all_changed()
        with self.code.nested(hoists) as scope:
            size = self.code.size_type
            self.values.counters[counter.name] = self.code.here(size, 0, f"add {size} {at}, 0")
            self.emit(body)
        self._in_loop = was_in_loop
        return scope.lines

    def _steady(self, loop: s.For, inner: s.Interior) -> list[str]:
        """Writes the loop over a range that is not empty, twice over if its stores may bypass the cache."""
        code, start, stop = self.code, self.values.wide(inner.start), self.values.wide(inner.stop)
        if loop.streaming is None:
            with code.nested(hoists=True) as preheader, self._hoisting_loads(inner.body, preheader):
                code.line(*self._counted(loop.counter, start, stop, inner))
            return preheader.lines
        with code.nested() as choice:
            can_stream = self.stores.can_stream(loop.streaming)
            cached = self._counted(loop.counter, start, stop, inner)
            self.stores.streamed = frozenset(each.name for each in loop.streaming.starts)
            code.branch(can_stream, self._counted(loop.counter, start, stop, inner), cached)
            self.stores.streamed = frozenset()
        return choice.lines

    @contextmanager
    def _hoisting_loads(self, body: Stmt, preheader: LexicalScope) -> Iterator[None]:
        """Where LLVM will not, lets a loop read what it does not change before it starts."""
        if self.code.machine.combine_instructions:
            yield
            return
        inside, outer = list(each_stmt(body)), self.buffers.preheader
        stores = [stmt for stmt in inside if isinstance(stmt, s.Store)]
        is_plain = all(isinstance(stmt, _PLAIN) for stmt in inside) and not any(store.atomic for store in stores)
        self.buffers.preheader = None
        if is_plain and not any(EFFECTS in e.reads for e in each_expr(body)):
            self.buffers.preheader = preheader, frozenset(w.buffer for store in stores for w in store.writes)
        yield
        self.buffers.preheader = outer

    def _counted(self, counter: Expr, start: Value, stop: Value, inner: s.Interior, hoists: bool = True) -> list[str]:
        loop, size = self.code.label("loop"), self.code.size_type
        is_risky = self.code.machine.careless_pipeliner and _may_carry_memory(inner.body, counter)
        note = f", !llvm.loop {UNPIPELINED}" if is_risky else ""
        # LLVM takes any loop for 32 turns, and would give a short one's values the registers that a long one needs.
        turns = (int(stop.name) - int(start.name)) // inner.step if start.is_constant and stop.is_constant else 0
        if 1 < turns < 32:
            note += f', !prof !{{!"branch_weights", i32 {turns - 1}, i32 1}}'
        return [
            *(f"br label %{loop}.enter", f"{loop}.enter:", f"br label %{loop}", f"{loop}:"),
            f"%{loop}.at = phi {size} [{start.name}, %{loop}.enter], [%{loop}.next, %{loop}.again]",
            *self._iteration(counter, f"%{loop}.at", inner.body, hoists),
            *(f"br label %{loop}.again", f"{loop}.again:", f"%{loop}.next = add nsw {size} %{loop}.at, {inner.step}"),
            f"%{loop}.more = icmp slt {size} %{loop}.next, {stop.name}",
            *(f"br i1 %{loop}.more, label %{loop}, label %{loop}.done{note}", f"{loop}.done:"),
        ]

    def _serial(self, loop: s.For) -> None:
        code, size, wide = self.code, self.code.size_type, self.values.wide
        start, stop = wide(loop.start), wide(loop.stop)
        if loop.interior is None:
            code.branch(code.binary("icmp slt", start, stop), self._steady(loop, loop.steady), [])
            return
        if loop.interior.start is loop.start:
            past = wide(loop.interior.stop)
            code.branch(code.binary("icmp slt", start, past), self._steady(loop, loop.interior), [])
            rest, tail = wide(arith.maximum(loop.interior.stop, loop.start)), s.Interior(ZERO, ZERO, loop.body)
            code.branch(code.binary("icmp slt", rest, stop), self._counted(loop.counter, rest, stop, tail, False), [])
            return
        # One copy of the border serves both ends: the interior runs when the counter reaches it.
        first, past = wide(loop.interior.start), wide(loop.interior.stop)
        walk = code.label("walk")
        interior = self._steady(loop, loop.interior)
        border = self._iteration(loop.counter, f"%{walk}.at", loop.body, hoists=False)
        has_interior = code.binary("icmp slt", first, past)
        code.line(
            *(f"br label %{walk}.enter", f"{walk}.enter:", f"br label %{walk}", f"{walk}:"),
            f"%{walk}.at = phi {size} [{start.name}, %{walk}.enter], [{past.name}, %{walk}.out], "
            f"[%{walk}.next, %{walk}.again]",
            f"%{walk}.more = icmp slt {size} %{walk}.at, {stop.name}",
            *(f"br i1 %{walk}.more, label %{walk}.choose, label %{walk}.done", f"{walk}.choose:"),
            f"%{walk}.reached = icmp eq {size} %{walk}.at, {first.name}",
            f"%{walk}.inside = and i1 %{walk}.reached, {has_interior.name}",
            f"br i1 %{walk}.inside, label %{walk}.interior, label %{walk}.border",
            *(f"{walk}.interior:", *interior, f"br label %{walk}.out", f"{walk}.out:", f"br label %{walk}"),
            *(f"{walk}.border:", *border, f"br label %{walk}.again", f"{walk}.again:"),
            *(f"%{walk}.next = add nsw {size} %{walk}.at, 1", f"br label %{walk}", f"{walk}.done:"),
        )

    def _parallel(self, loop: s.For) -> None:
        code, body = self.code, loop.body
        start, count = self.values.value(loop.start), self.values.value(arith.sub(loop.stop, loop.start))
        if inner := loop.interior:
            body = branch(inner.holds(loop.counter), inner.body, body)
        outer = self.stores.contended
        if loop.reduces:
            self.stores.contended = frozenset(self.buffers.named)
        task, held = self._as_function(body, loop.counter)
        task = for_any_thread(code, task)
        self.stores.contended = outer
        with code.only_if(code.binary("icmp sgt", count, int32(0))):
            result = code.call("i32", "halide_do_par_for", self.effects.context, task, start, count, held)
            self.effects.leave_on_error(result)

    def _as_function(self, body: Stmt, counter: Expr | None, attributes: str = "") -> tuple[Value, Value]:
        """Writes the body as a task in the form that `halide_do_par_for` takes. Gives the task and its closure."""
        code, function = self.code, LlvmFunction()
        was_in_loop, self._in_loop = self._in_loop, False
        self.values.all_changed()
        with code.nested(function=function) as scope:
            self.profiler.enter()
            if counter is not None:
                at = code.here("i32", 0, "add i32 %at, 0")
                self.values.counters[counter.name] = code.resize(at, code.size_type, True)
            self.emit(body)
        self._in_loop = was_in_loop
        captured = code.captured(scope)
        closure, task = f"{{ {', '.join(value.type for value in captured)} }}", code.label("@task")
        held, unpacking = code.alloca(closure), []
        for index, value in enumerate(captured):
            alignment = ", align 1" if value.lanes else ""
            code.line(f"store {value}, {code.field(held, closure, index)}{alignment}")
            unpacking.append(f"%field{index} = getelementptr {closure}, ptr %closure, i32 0, i32 {index}")
            unpacking.append(f"{value.name} = load {value.type}, ptr %field{index}{alignment}")
        head = f"internal i32 {task}(ptr %context, i32 %at, ptr noalias readonly %closure)"
        code.define(head, self.allocator.framed(function, unpacking + scope.lines), attributes)
        return Value(task, "ptr"), held

    def _memoized(self, stmt: s.Memoized) -> None:
        code, effects, entries = self.code, self.effects, []
        key = [effects.as_word(e) for e in stmt.key]
        is_missing = Value("false", "i1")
        for number, (name, size) in enumerate(stmt.buffers):
            own_key = code.array("i64", [*key, Value(str(number), "i64")])
            length = code.resize(self.values.value(size), code.size_type, False)
            entries.append((effects.context, own_key, int32(8 * len(key) + 8), self.buffers.named[name].start, length))
            is_absent = code.binary("icmp eq", code.call("i32", "farm_cache_lookup", *entries[-1]), int32(0))
            is_missing = code.binary("or", is_missing, is_absent)
        self.values.all_changed()
        with code.only_if(is_missing):
            self.emit(stmt.body)
            eviction_key = effects.as_word(stmt.eviction_key) if stmt.eviction_key else Value("0", "i64")
            for entry in entries:
                code.perform("farm_cache_store", *entry, int32(int(stmt.eviction_key is not None)), eviction_key)
