"""Expressions and statements as text, for people. A large subexpression that is used twice gets a name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import BUFFER_FIELDS, ZERO, Expr, Op, TraceEvent
from farm.compiler.ir.kernel import Launch, OnDevice, OnHost
from farm.compiler.ir.offload import OnDsp, RemoteCall
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.types import I32
from farm.compiler.ir.walk import fold, nodes

INFIX = {
    **{Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/", Op.MOD: "%", Op.SHL: "<<", Op.SHR: ">>"},
    **{Op.EQ: "==", Op.NE: "!=", Op.LT: "<", Op.LE: "<=", Op.GT: ">", Op.GE: ">="},
    **{Op.AND: "&", Op.OR: "|", Op.XOR: "^"},
}
_LONGEST_REPEATED, _LONGEST = 48, 400


def _sum_text(e: Expr, args: list[str]) -> str:
    terms = [(c, arg if abs(c) == 1 else f"{arg}*{abs(c)}") for c, arg in zip(e.ints, args, strict=True)]
    terms.sort(key=lambda term: term[0] < 0)
    terms += [(e.value, str(abs(e.value)))] if e.value else []
    text = "".join(f" {'-' if sign < 0 else '+'} {term}" for sign, term in terms)
    return f"({text[3:] if terms[0][0] > 0 else '-' + text[3:]})"


def _node_text(e: Expr, args: list[str]) -> str:
    listed = ", ".join(args)
    if e.op in INFIX:
        return f"({args[0]} {INFIX[e.op]} {args[1]})"
    if e.op in BUFFER_FIELDS:
        return f"{e.name}.{BUFFER_FIELDS[e.op]}.{e.value}"
    match e.op:
        case Op.CONST:
            return str(e.value) if e.type is I32 else f"{e.type}({e.value})"
        case Op.STRING:
            return repr(e.name)
        case Op.VAR | Op.PARAM:
            return e.name
        case Op.ANSWER:
            return f"query({e.name}, {listed})[{e.value}]"
        case Op.TRACE:
            return f"trace_{TraceEvent(e.ints[0]).name.lower()}<{e.name}>({listed})"
        case Op.SUM:
            return _sum_text(e, args)
        case Op.CALL:
            return f"{e.name}({listed})" + (f"[{e.value}]" if e.value else "")
        case Op.LOAD:
            return f"{e.name}[{listed}]"
        case Op.CAST:
            return f"{e.type}({listed})"
        case Op.SATURATING_CAST | Op.REINTERPRET:
            return f"{e.op.name.lower()}<{e.type}>({listed})"
    return f"{e.name or e.op.name.lower()}({listed})"


class _Printer:
    def __init__(self, roots: Iterable[Expr]) -> None:
        roots = list(roots)
        self.uses = Counter([*roots, *(arg for e in nodes(roots) for arg in e.args)])
        self.memo: dict[Expr, str] = {}
        self.named = 0
        self.lines: list[str] = []
        self.indent = ""

    def expr(self, root: Expr) -> str:
        def combine(e: Expr, args: list[str]) -> str:
            text = _node_text(e, args)
            if args and len(text) > (_LONGEST_REPEATED if self.uses[e] > 1 else _LONGEST):
                self.named += 1
                self.line(f"t{self.named} := {text}")
                return f"t{self.named}"
            return text

        return fold(root, combine, self.memo)

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    def nested(self, head: str, body: s.Stmt) -> None:
        self.line(head + ":")
        self.indent += "  "
        self.stmt(body)
        self.indent = self.indent[:-2]

    def listed(self, exprs: Iterable[Expr]) -> str:
        return ", ".join([self.expr(e) for e in exprs])

    def stmt(self, stmt: s.Stmt) -> None:
        match stmt:
            case s.Block(stmts):
                for inner in stmts:
                    self.stmt(inner)
            case s.For():
                self.loop(stmt)
            case s.If(condition, then, otherwise):
                self.nested(f"if {self.expr(condition)}", then)
                if otherwise is not s.NOTHING:
                    self.nested("else", otherwise)
            case s.Produce(func, body):
                self.nested(f"produce {func}{' in a function of its own' * stmt.is_outlined}", body)
            case s.Realize(stored, body):
                self.nested(f"realize {', '.join(storage.func for storage in stored)}", body)
            case s.Provide(func, args, values):
                self.line(f"{func}({self.listed(args)}) = {self.listed(values)}")
            case s.Store(writes):
                places = ", ".join([f"{write.buffer}[{self.expr(write.index)}]" for write in writes])
                manner = "atomic " * stmt.atomic
                self.line(f"{manner}{places} = {self.listed(write.value for write in writes)}")
            case s.Allocate(buffer, type_, size):
                self.line(f"allocate {buffer}[{type_} * {self.expr(size)}]")
            case s.Free(buffer):
                self.line(f"free {buffer}")
            case s.Assert(condition, code):
                self.line(f"assert {self.expr(condition)} else {code.name.lower()}")
            case s.Memoized(_, key, body):
                self.nested(f"unless cached under ({self.listed(key)})", body)
            case Launch():
                self.launch(stmt)
            case OnDsp(_, body):
                self.nested("on the DSP", body)
            case RemoteCall(routine, scalars):
                pairs = zip(routine.scalars, scalars, strict=True)
                lines = [f"{own.name} = {self.expr(e)}" for own, e in pairs if own is not e]
                self.line(f"call the DSP with {', '.join(buffer.name for buffer in routine.buffers)}:")
                self.lines += [f"{self.indent}  {line}" for line in (*lines, *format_stmt(routine.body).splitlines())]
            case OnDevice(buffer, _, size, is_shared):
                place = "in shared memory" if is_shared else "on the device"
                self.line(f"allocate {buffer} {place}, {self.expr(size)} bytes")
            case OnHost(buffer, is_written):
                self.line(f"bring {buffer} to the host{', to change it' * is_written}")
            case _:
                self.line(f"{type(stmt).__name__.lower()}({self.listed(stmt.exprs())})")

    def launch(self, launch: Launch) -> None:
        kernel = launch.kernel
        ranges = zip((*kernel.blocks, kernel.thread), (*launch.blocks, launch.threads), strict=True)
        head = ", ".join([f"{counter.name} in range({self.expr(stop)})" for counter, stop in ranges])
        pairs = zip(kernel.scalars, launch.scalars, strict=True)
        lines = [f"{scalar.name} = {self.expr(e)}" for scalar, e in pairs]
        sizes = zip(kernel.shared, launch.shared_bytes, strict=True)
        lines += [f"share {buffer.name}, {self.expr(size)} bytes" for buffer, size in sizes]
        self.line(f"launch {head}:")
        self.lines += [f"{self.indent}  {line}" for line in (*lines, *format_stmt(kernel.body).splitlines())]

    def loop(self, loop: s.For) -> None:
        word = "for" if loop.kind is LoopKind.Serial else loop.kind.word
        limits = self.listed((loop.stop,) if loop.start is ZERO else (loop.start, loop.stop))
        head = f"{word} {loop.counter.name} in range({limits})"
        if loop.streaming:
            head += f", streaming if {self.expr(loop.streaming.condition)}"
        if inner := loop.interior:
            step = f", {inner.step}" if inner.step > 1 else ""
            self.nested(f"{head}, interior range({self.listed((inner.start, inner.stop))}{step})", inner.body)
            head = "border"
        self.nested(head, loop.body)


def format_expr(e: Expr) -> str:
    printer = _Printer((e,))
    text = printer.expr(e)
    return "; ".join([*printer.lines, text])


def format_stmt(stmt: s.Stmt) -> str:
    printer = _Printer(s.each_expr(stmt))
    printer.stmt(stmt)
    return "\n".join(printer.lines) + "\n"
