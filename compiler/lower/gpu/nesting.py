"""Which nests of GPU loops are legal, and what a kernel may hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from farm.compiler.analysis.effects import unsupported_effects
from farm.compiler.analysis.intervals import Bounder, counter_bounds
from farm.compiler.analysis.loop_order import stage_name
from farm.compiler.errors import HalideError, Location
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import ONE, Expr
from farm.compiler.ir.schedule import LoopKind, SetKind
from farm.compiler.ir.stmt import NOTHING, Stmt, branch, each_of, map_exprs, same
from farm.compiler.lower.context import Lowering

_MOST_BLOCK_LOOPS = 3


@dataclass(frozen=True)
class LaunchGrid:
    title: str
    where: Location | None
    loops: tuple[s.For, ...]  # over blocks, the outermost first
    body: Stmt  # of one block

    def refusal(self, text: str) -> HalideError:
        return HalideError(f"In the GPU kernel of {self.title}, {text}", self.where)


def highest(e: Expr, loops: Sequence[s.For]) -> Expr | None:
    """Bounds `e` above while these loops, outermost first, run. An extent is trusted as its coordinates were."""
    for loop in reversed(loops):
        if loop.counter.name in e.free:
            high = Bounder({loop.counter.name: counter_bounds(loop)}, trusting=not e.type.is_bool)(e).high
            if high is None:
                return None
            e = high
    return e


def _names(loop: s.For) -> tuple[str, str]:
    """Gives the name of a loop's stage, and its own."""
    func, index, name = loop.counter.name.split(".", 2)
    return stage_name(func, int(index[1:])) if index[1:].isdigit() else func, name


def _described(loop: s.For) -> str:
    stage, name = _names(loop)
    return f"the {loop.kind.word} loop {name} of {stage}"


def check_target(ctx: Lowering) -> None:
    gpu = ctx.machine.gpu
    for name in ctx.functions:
        stages = (variant for stage in ctx.schedule.of(name).stages for variant in stage.variants())
        for mark in (d for stage in stages for d in stage.directives if isinstance(d, SetKind) and d.kind.is_on_gpu):
            if not gpu or mark.device.lower() not in ("", gpu.name):
                feature = mark.device.lower() if mark.device in ("CUDA", "OpenCL") else "cuda or opencl"
                raise HalideError(
                    f"Schedule for Func {name} requires <{mark.device or 'Default_GPU'}> but no compatible target "
                    f"feature is enabled in target {ctx.options.target_name}. Add {feature} to the target, or "
                    "schedule for a GPU only if target.has_gpu_feature().",
                    mark.where,
                )


def grid_of(outermost: s.For, ctx: Lowering) -> LaunchGrid:
    if outermost.kind is not LoopKind.GPUBlock:
        raise HalideError(
            f"Invalid GPU schedule: {_described(outermost)} is not inside a loop over blocks. "
            "Call gpu_blocks on an outer loop, use gpu_tile, or compute the Func within another's blocks.",
            outermost.where,
        )
    loops, guards, inner = [outermost], list[Expr](), outermost.body
    while _block_loops(inner):
        if isinstance(inner, s.For) and inner.kind is LoopKind.GPUBlock and _same_stage(inner, outermost):
            loops.append(inner)
            inner = inner.body
        elif isinstance(inner, s.If) and inner.otherwise is NOTHING and not inner.condition.reads:
            guards.append(inner.condition)
            inner = inner.then
        else:
            raise _misplaced_blocks(inner, loops[-1])
    if len(loops) > _MOST_BLOCK_LOOPS:
        raise HalideError(
            f"Invalid GPU schedule: {_names(outermost)[0]} has {len(loops)} loops over blocks, and a GPU has "
            f"{_MOST_BLOCK_LOOPS}. Fuse some of them.",
            outermost.where,
        )
    grid = LaunchGrid(_names(outermost)[0], outermost.where, tuple(loops), branch(arith.all_of(guards), inner))
    _check_contents(grid, ctx)
    return replace(grid, body=_without_single_blocks(grid.body))


def _same_stage(a: s.For, b: s.For) -> bool:
    return _names(a)[0] == _names(b)[0]


def _block_loops(stmt: Stmt) -> list[s.For]:
    """Lists the loops over blocks, except those that run once, as gpu_single_thread's, and may lie anywhere."""
    return [loop for loop in each_of(s.For, stmt) if loop.kind is LoopKind.GPUBlock and loop.stop is not ONE]


def _without_single_blocks(stmt: Stmt) -> Stmt:
    if isinstance(stmt, s.For) and stmt.kind is LoopKind.GPUBlock:
        return _without_single_blocks(map_exprs(stmt.body, arith.Substitution({stmt.counter.name: stmt.start})))
    return stmt.map(same, _without_single_blocks)


def _misplaced_blocks(between: Stmt, outer: s.For) -> HalideError:
    inner = _block_loops(between)[0]
    if not _same_stage(inner, outer):
        cause = f"lies inside {_described(outer)}. Within a block use gpu_threads alone, or compute it at the root"
    elif isinstance(between, s.For):
        cause = f"lies inside {_described(between)}. Reorder the loops over blocks to be next to one another, outside"
        cause += " those over threads"
    else:
        funcs = [each.func for each in each_of(s.Produce, between)]
        what = funcs[0] if funcs else "another stage"
        cause = f"is parted from {_described(outer)} by {what}. Compute that at the innermost loop over blocks"
    return HalideError(f"Invalid GPU schedule: {_described(inner)} {cause}.", inner.where)


def _check_contents(grid: LaunchGrid, ctx: Lowering) -> None:
    for loop in each_of(s.For, grid.body):
        if loop.kind is LoopKind.Parallel:
            raise HalideError(
                f"Invalid GPU schedule: {_described(loop)} lies inside {_described(grid.loops[-1])}. "
                "Use gpu_threads there.",
                loop.where,
            )
    for func, effect in unsupported_effects(grid.body, grid.title):
        raise HalideError(
            f"In the GPU kernel of {grid.title}, {func} uses {effect}, which is not supported on a GPU. "
            "Compute that part at the root, with no GPU loops.",
            ctx.where(func) or grid.where,
        )
