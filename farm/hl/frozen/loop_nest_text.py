"""Prints the loop nest that the compiler builds, in the format of Halide's `print_loop_nest`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from farm.compiler.analysis.loop_order import LoopOrder
from farm.compiler.ir import arith
from farm.compiler.ir.expr import Op
from farm.compiler.ir.schedule import INLINE, Fuse, Level, LoopKind, Rename, SetKind, Split, StageSchedule
from farm.compiler.ir.stmt import For, Produce, Provide, Stmt, each_stmt, statements
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.nest.build import build_nest
from farm.compiler.lower.prepare import prepare
from farm.compiler.machine import Machine
from farm.compiler.options import Options
from farm.hl.frozen.freeze import FrozenPipeline

_COUNTER = re.compile(r"([^.]*)\.s(\d+)\.(.*)", re.DOTALL)


@dataclass(eq=False)
class _Line:
    word: str
    func: str = ""
    text: str = ""
    inside: list[_Line] = field(default_factory=list)
    within: frozenset[tuple[str, str]] = frozenset()  # the (Func, loop) levels whose body this line's is


def _plain(name: str) -> str:
    """Drops what follows a `$`, which only keeps names apart."""
    return re.sub(r"\$[^.]*", "", name)


def _about(word: str, func: str, inside: list[_Line]) -> _Line:
    return _Line(word, func, f"{word} {_plain(func)}:", inside)


def _variants(stage: StageSchedule) -> Iterator[StageSchedule]:
    for special in stage.specializations:
        yield from _variants(special.schedule)
    yield stage


def _lineage(order: LoopOrder, loop: str) -> list[Split | Fuse | Rename]:
    """Lists the steps that made `loop`, the earliest first."""
    steps: list[Split | Fuse | Rename] = []
    for step in reversed(order.steps):
        if loop in _made_by(step):
            steps.insert(0, step)
            loop = _taken_by(step)
    return steps


def _made_by(step: Split | Fuse | Rename) -> tuple[str, ...]:
    if isinstance(step, Split):
        return step.inner, step.outer
    return (step.fused if isinstance(step, Fuse) else step.new,)


def _taken_by(step: Split | Fuse | Rename) -> str:
    return step.inner if isinstance(step, Fuse) else step.old


class _NestReader:
    def __init__(self, program: Lowering) -> None:
        self._program = program

    def lines(self, stmt: Stmt, orders: dict[tuple[str, int], LoopOrder]) -> list[_Line]:
        """Whatever follows the production of a Func consumes it."""
        result: list[_Line] = []
        rest = result
        for each in statements(stmt):
            if isinstance(each, Produce):
                rest.append(_about("produce", each.func, self.lines(each.body, orders)))
                made: Stmt = each
                while isinstance(made, Produce):
                    if made.func not in self._program.outputs and each is not statements(stmt)[-1]:
                        rest.append(_about("consume", made.func, []))
                        rest = rest[-1].inside
                    made = made.body
            elif isinstance(each, For) and _COUNTER.fullmatch(each.counter.name):  # else it prefetches
                rest.append(self._loop(each, orders))
            elif isinstance(each, Provide):
                rest.append(_Line("provide", each.func, f"{_plain(each.func)}(...) = ..."))
            else:
                rest += [line for child in each.children() for line in self.lines(child, orders)]
        return result

    def _order(self, outermost: For, func: str, index: int) -> LoopOrder:
        """Finds the specialization that a nest came from: the one with the fewest loops that has all of the nest's."""
        prefix = f"{func}.s{index}."
        counters = [each.counter.name for each in each_stmt(outermost) if isinstance(each, For)]
        present = {name.removeprefix(prefix) for name in counters if name.startswith(prefix)}
        variants = _variants(self._program.schedule.of(func).stage(index))
        orders = [LoopOrder(self._program.functions[func], index, each.directives) for each in variants]
        return min((order for order in orders if present <= set(order.names())), key=lambda order: len(order.loops))

    def _loop(self, loop: For, orders: dict[tuple[str, int], LoopOrder]) -> _Line:
        parts = _COUNTER.fullmatch(loop.counter.name)
        assert parts
        func, index, name = parts[1], int(parts[2]), parts[3]
        order = orders.get((func, index)) or self._order(loop, func, index)
        steps = _lineage(order, name)
        path = [*map(_taken_by, steps), name]
        if self._is_shared(func, index, order.names().index(name), order):
            path.insert(-1, "fused")
        is_original = all(isinstance(step, Rename) for step in steps)
        first = self._first_value(loop, func, index, _taken_by(steps[0]) if steps else name) if is_original else 0
        span = "" if first is None or loop.stop.op is not Op.CONST else f" in [{first}, {first + loop.stop.value - 1}]"
        word = "for" if loop.kind is LoopKind.Serial else loop.kind.word
        span += f"<{self._device(func, index)}>" if loop.kind.is_on_gpu else ""
        outwards = order.loops[order.names().index(name) :]
        span += "<Hexagon>" if self._program.machine.dsp and any(each.offload for each in outwards) else ""
        inside = self.lines(loop.body, orders | {(func, index): order})
        # A loop of one iteration is left out, so its body is that of the nearest loop around it.
        within = frozenset((func, inner) for inner in order.names()[: order.names().index(name) + 1])
        return _Line("for", func, f"{word} {_plain('.'.join(path))}{span}:", inside, within)

    def _device(self, func: str, index: int) -> str:
        marks = (each for each in self._program.schedule.of(func).stage(index).directives if isinstance(each, SetKind))
        return next((mark.device for mark in marks if mark.device), "Default_GPU")

    def _is_shared(self, func: str, index: int, place: int, order: LoopOrder) -> bool:
        partners = [stage.compute_with for own in self._program.schedule.funcs.values() for stage in own.stages]
        return any(
            level and (level.func, level.stage or 0) == (func, index) and level.loop in order.names()[: place + 1]
            for level in partners
        )

    def _first_value(self, loop: For, func: str, index: int, name: str) -> int | None:
        """Gives the first value of the Var or RVar that an unsplit loop steps through, if that is a constant."""
        function = self._program.functions[func]
        starts = [rvar.min for rvar in function.stages[index].rvars if rvar.name == name] or [
            arith.sub(each.args[function.args.index(name)], loop.counter)
            for each in each_stmt(loop)
            if isinstance(each, Provide) and each.func == func
        ]
        return starts[0].value if starts and starts[0].op is Op.CONST else None


def _paths_to(func: str, path: list[_Line]) -> Iterator[list[_Line]]:
    for line in path[-1].inside:
        if (line.word, line.func) == ("produce", func):
            yield [*path, line]
        else:
            yield from _paths_to(func, [*path, line])


def _add_store(root: _Line, func: str, level: Level, earlier: Sequence[str]) -> None:
    """Storage opens at its level, inside the Funcs there that come before this one."""
    for path in list(_paths_to(func, [root])):
        holds = [
            depth
            for depth, line in enumerate(path)
            if (line.word, line.func) == ("produce", level.func) or (level.func, level.loop) in line.within
        ]
        depth = max(holds, default=0)
        while path[depth + 1].word in ("consume", "store") and path[depth + 1].func in earlier:
            depth += 1
        siblings = path[depth].inside
        if path[depth + 1] in siblings:  # else another path has been here
            start = siblings.index(path[depth + 1])
            siblings[start:] = [_about("store", func, siblings[start:])]


def describe_loop_nest(frozen: FrozenPipeline, machine: Machine) -> str:
    # Halide shows an async producer where it would be without that.
    funcs = {name: replace(own, asynchronous=False, memoized=False) for name, own in frozen.schedule.funcs.items()}
    program = prepare(frozen.algorithm, replace(frozen.schedule, funcs=funcs), machine, Options())
    root = _Line("root", inside=_NestReader(program).lines(build_nest(program), {}))
    names = list(program.functions)
    for at, name in enumerate(names):
        level = program.schedule.of(name).store
        if level is not None and level not in (INLINE, program.compute_level(name)):
            _add_store(root, name, level, names[:at])
    text, pending = [], [(line, 0) for line in reversed(root.inside)]
    while pending:
        line, depth = pending.pop()
        text.append(f"{'  ' * depth}{line.text}\n")
        pending += [(inner, depth + 1) for inner in reversed(line.inside)]
    return "".join(text)
