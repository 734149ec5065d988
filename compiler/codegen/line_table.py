"""Line tables: marks each instruction with the definition that it computes, as LLVM's debug metadata."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from farm.compiler.codegen.spelling import escaped
from farm.compiler.errors import Location, StandIn
from farm.compiler.ir.stmt import For, Produce, Stmt, Store
from farm.compiler.lower.context import Lowering

_UNIT = 2_000_000  # the number of the first node, past all that the Builder gives out
_COUNTER = re.compile(r"(.*)\.s(\d+)\.")  # a loop's counter begins with its Func and its stage

_Stage = tuple[str, int]


class _Marked(str):
    """A line of LLVM. It keeps its stage when it is hoisted, or joins the lines of an outer scope."""

    stage: _Stage


def _quoted(text: str) -> str:
    return f'"{escaped(text.encode(errors="replace"))}"'


def _file(where: Location) -> str:
    return f'!DIFile(filename: {_quoted(where.file)}, directory: ".")'


class LineTable:
    """An inlined Func counts as its consumer, and the tests of the arguments as the first output."""

    def __init__(self, ctx: Lowering) -> None:
        self._ctx, self._title = ctx, ctx.options.title or ctx.options.name
        self._current = self._first = ctx.algorithm.outputs[0].func, 0
        self._lines: dict[_Stage, Location] = {}
        self._subprograms: list[str] = []

    @contextmanager
    def within(self, stmt: Stmt) -> Iterator[None]:
        before, self._current = self._current, self._stage_of(stmt)
        yield
        self._current = before

    def marked(self, line: str) -> str:
        if not isinstance(line, _Marked):
            line = _Marked(line)
            line.stage = self._current
        return line

    def function(self, lines: Sequence[str], is_internal: bool) -> tuple[str, Sequence[str]]:
        """Gives what ends a function's head, and its lines. A helper gets nothing, and so takes its caller's line."""
        if not any(isinstance(line, _Marked) for line in lines):
            return "", lines
        stage, scope = self._current, f"!{_UNIT + 1 + len(self._subprograms)}"
        start, name = self._line_of(stage), f"{self._title}.{stage[0]}" if is_internal else self._title
        self._subprograms.append(
            f"{scope} = distinct !DISubprogram(name: {_quoted(name)}, file: {_file(start)}, line: {start.line}, "
            f"scopeLine: {start.line}, type: !DISubroutineType(types: !{{}}), unit: !{_UNIT}, "
            "spFlags: DISPFlagDefinition | DISPFlagOptimized)"
        )
        located = []
        for line in lines:
            where = self._line_of(stage := line.stage if isinstance(line, _Marked) else stage)
            block = f"!DILexicalBlockFile(scope: {scope}, file: {_file(where)}, discriminator: 0)"
            place = f"!DILocation(line: {where.line}, scope: {scope if where.file == start.file else block})"
            located.append(line if line.endswith(":") else f"{line}, !dbg {place}")
        return f" !dbg {scope}", located

    def metadata(self) -> list[str]:
        # Version 5 would have the assembler record its scratch folder.
        flags = [
            f'!{_UNIT - 1} = !{{i32 7, !"Dwarf Version", i32 4}}',
            f'!{_UNIT - 2} = !{{i32 2, !"Debug Info Version", i32 3}}',
        ]
        unit = (
            f"!{_UNIT} = distinct !DICompileUnit(language: DW_LANG_C99, file: {_file(self._line_of(self._first))}, "
            'producer: "farm", isOptimized: true, emissionKind: FullDebug, nameTableKind: None)'
        )
        named = [f"!llvm.dbg.cu = !{{!{_UNIT}}}", f"!llvm.module.flags = !{{!{_UNIT - 1}, !{_UNIT - 2}}}"]
        return [*named, *flags, unit, *self._subprograms]

    def _stage_of(self, stmt: Stmt) -> _Stage:
        functions = self._ctx.functions
        if isinstance(stmt, Produce) and stmt.func in functions:
            return stmt.func, 0
        if isinstance(stmt, For) and (found := _COUNTER.match(stmt.counter.name)) and found[1] in functions:
            return found[1], int(found[2])
        if isinstance(stmt, Store) and (func := self._owner(stmt.writes[0].buffer)):
            index = self._current[1] if self._current[0] == func else 0
            # An update whose loops were all unrolled is known only by reading what it writes.
            return func, index or int(any(write.buffer in write.value.reads for write in stmt.writes))
        return self._current

    def _owner(self, buffer: str) -> str | None:
        outputs = (func for func, buffers in self._ctx.outputs.items() if any(b.name == buffer for b in buffers))
        return next(
            (name for name in (*outputs, buffer, buffer.rpartition(".")[0]) if name in self._ctx.functions), None
        )

    def _line_of(self, stage: _Stage) -> Location:
        if stage not in self._lines:
            function = self._ctx.functions[stage[0]]
            defined = [each.where for each in function.stages[: stage[1] + 1]]
            where = next(filter(None, (*reversed(defined), function.where)), Location(self._title, 0))
            self._lines[stage] = where.real if isinstance(where, StandIn) else where.seen_from(os.getcwd())
        return self._lines[stage]
