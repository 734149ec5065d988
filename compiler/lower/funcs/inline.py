"""Inlines the Funcs that the schedule does not place."""

from __future__ import annotations

from collections.abc import Sequence

from farm.compiler.errors import HalideError, Location
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.expr import Expr, Op, var
from farm.compiler.ir.schedule import INLINE, FuncSchedule, LoopKind, Offload, SetKind
from farm.compiler.ir.walk import fold
from farm.compiler.limits import MOST_NODES
from farm.compiler.lower.context import Lowering


def inline_functions(ctx: Lowering) -> dict[str, Function]:
    """Replaces each call of an unscheduled pure Func with its definition, and refuses to give such a Func loops.

        f(x) = g(x) + g(x + 1);  g(x) = a(x) * 2   ->   f(x) = a(x) * 2 + a(x + 1) * 2

    It expects normal form, and leaves only the Funcs that need storage. Expansion goes from the consumer down, so the
    work is proportional to the result.
    """
    functions = ctx.functions
    passed_whole = {name for function in functions.values() for name in function.extern_inputs}
    unscheduled = [function for name, function in functions.items() if ctx.compute_level(name) == INLINE]
    for function in unscheduled:
        _check_inline(function, ctx.schedule.of(function.name), function.name in passed_whole, bool(ctx.machine.dsp))
    inlined = {function.name: function for function in unscheduled if len(function.stages) == 1}
    memo: dict[Expr, Expr] = {}

    def operands(e: Expr) -> Sequence[Expr]:
        if e.op is Op.CALL and (callee := inlined.get(e.name)):
            if len(memo) > MOST_NODES:
                raise HalideError(
                    f"Inlining {callee.name} makes more than {MOST_NODES:,} subexpressions. "
                    "Give some of the Funcs on the way a compute_root or compute_at.",
                    callee.where,
                )
            return (expand_call(callee, e),)
        return e.args if e.reads else ()

    def combine(e: Expr, args: list[Expr]) -> Expr:
        return args[0] if e.op is Op.CALL and e.name in inlined else arith.with_operands(e, args)

    kept = (function for name, function in functions.items() if name not in inlined)
    return {function.name: function.map(lambda e: fold(e, combine, memo, operands)) for function in kept}


def expand_call(callee: Function, call: Expr) -> Expr:
    """Gives the callee's pure definition at the call's coordinates."""
    changed = {name: arg for name, arg in zip(callee.args, call.args, strict=True) if arg is not var(name)}
    return arith.Substitution(changed)(callee.stages[0].values[call.value])


def _check_inline(function: Function, schedule: FuncSchedule, is_passed_whole: bool, has_dsp: bool) -> None:
    name = function.name
    if is_passed_whole:
        text = f"{name} is an argument of an extern stage, so it cannot be inlined. Call {name}.compute_root()."
        raise HalideError(text, function.where)

    def refuse(consequence: str, where: Location | None) -> None:
        fix = f"Say where it is computed, with {name}.compute_root() or {name}.compute_at(...)."
        raise HalideError(f"{name} is inlined, so it {consequence}. {fix}", where)

    for level in (schedule.store, schedule.hoist):
        if level is not None and level != INLINE:
            refuse("has no storage to place", level.where or function.where)
    if schedule.memoized:
        refuse("cannot be memoized", function.where)
    if len(function.stages) > 1:
        return
    stage = schedule.stage(0)
    for directive in stage.directives:
        if isinstance(directive, SetKind) and directive.kind is not LoopKind.Serial:
            refuse(f"has no loop {directive.loop} to make {directive.kind.word}", directive.where)
        if isinstance(directive, Offload) and has_dsp:
            refuse("has no loops to offload", directive.where)
    if stage.specializations:
        refuse("cannot be specialized", stage.specializations[0].where)
    if stage.compute_with:
        refuse("cannot be computed with another Func", stage.compute_with.where)
