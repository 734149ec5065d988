"""What a pipeline checks of its arguments before it computes, and how it answers a bounds query."""

from __future__ import annotations

from dataclasses import dataclass

from farm.compiler.analysis.intervals import Bounds
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import BufferParam, ScalarParam
from farm.compiler.ir.expr import BUFFER_FIELDS, ONE, TRUE, ZERO, Expr, Op, buffer_field, i32, make
from farm.compiler.ir.stmt import Failure, Stmt, block, check
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.funcs.normalise import Normaliser, constraints


@dataclass(frozen=True)
class EntryChecks:
    """Each list of fields runs over the dimensions of the buffer arguments, in order."""

    query_checks: Stmt
    query_answer: tuple[Expr, ...]  # min, extent, stride
    scalar_checks: Stmt
    needed: tuple[Expr, ...]  # min, max
    constraint_checks: Stmt
    has_work: Expr


def entry_checks(ctx: Lowering) -> EntryChecks:
    algorithm = ctx.algorithm
    plain = Normaliser(algorithm, ctx.options, assume=False)
    buffers = [buffer for buffer in algorithm.arguments if isinstance(buffer, BufferParam)]
    outputs = {buffer.name for buffer in algorithm.output_buffers}
    is_empty = [
        arith.invert(arith.all_of(arith.gt(span.extent, 0) for span in ctx.box_of(output.buffers[0])))
        for output in algorithm.outputs
    ]
    has_work = arith.invert(arith.all_of(is_empty))
    needed: list[Expr] = []
    for buffer in buffers:
        for span in ctx.touched.get(buffer.name) or [Bounds(ZERO, i32(-1))] * len(buffer.dims):
            is_needed = ctx.touched_if.get(buffer.name, TRUE if buffer.name in outputs else has_work)
            needed += [arith.select(is_needed, span.low, 0), arith.select(is_needed, span.high, -1)]
    answer, query_checks = _query(ctx, buffers, plain)
    return EntryChecks(
        block(query_checks),
        answer,
        block(_scalar_checks(ctx, plain) + _overflow_checks(ctx, has_work)),
        tuple(needed),
        block(_constraint_checks(ctx, buffers, plain) + _embedded_checks(ctx, has_work)),
        has_work,
    )


def _scalar_checks(ctx: Lowering, plain: Normaliser) -> list[Stmt]:
    checks = []
    for scalar in ctx.algorithm.inputs:
        if not isinstance(scalar, ScalarParam):
            continue
        value = make(Op.PARAM, scalar.type, name=scalar.name)
        for limit, holds, code, words in (
            (scalar.min, arith.ge, Failure.PARAM_TOO_SMALL, "least"),
            (scalar.max, arith.le, Failure.PARAM_TOO_LARGE, "most"),
        ):
            if limit is not None:
                parts = f"Parameter {scalar.name} is ", value, f" but must be at {words} ", plain(limit)
                checks.append(check(holds(value, plain(limit)), code, *parts))
    for requirement in ctx.algorithm.requirements:
        is_met, said = plain(requirement.condition), map(plain, requirement.message)
        checks.append(check(is_met, Failure.REQUIREMENT, "Requirement Failed: (false) ", *said))
    return checks


def _overflow_checks(ctx: Lowering, has_work: Expr) -> list[Stmt]:
    """Every region is worked out from these limits, so nothing else can be checked if they overflow."""
    checks = []
    for name, margin in ctx.margins.items():
        text = (
            f"{name} computes a coordinate that may not fit in int32 for these arguments. "
            "Compute it in int64, and clamp it before the cast to int32."
        )
        checks.append(check(arith.either(arith.ge(margin, 0), arith.invert(has_work)), Failure.OUT_OF_BOUNDS, text))
    return checks


def _constraint_checks(ctx: Lowering, buffers: list[BufferParam], plain: Normaliser) -> list[Stmt]:
    pairs = [pair for buffer in buffers for pair in constraints(buffer)]
    for output in ctx.algorithm.outputs:
        first, *others = output.buffers
        pairs += [
            (buffer_field(op, other.name, dim), buffer_field(op, first.name, dim))
            for other in others
            for dim in range(len(first.dims))
            for op in (Op.BUFFER_MIN, Op.BUFFER_EXTENT)
        ]
    checks = []
    for field, stated in pairs:
        value = plain(stated)
        name = f"{field.name}.{BUFFER_FIELDS[field.op]}.{field.value}"
        text = f"Constraint violated: {name} (", field, f") == {value!r} (", value, ")"
        checks.append(check(arith.eq(field, value), Failure.CONSTRAINT_VIOLATED, *text))
    return checks


def _embedded_checks(ctx: Lowering, has_work: Expr) -> list[Stmt]:
    checks = []
    for buffer in ctx.algorithm.embedded:
        touched = ctx.touched.get(buffer.name)
        if touched is None:
            continue
        is_used = arith.all_of([has_work, *(arith.le(span.low, span.high) for span in touched)])
        for dim, (span, own) in enumerate(zip(touched, ctx.box_of(buffer), strict=True)):
            for inside, read, words, end in (
                (arith.le(own.low, span.low), span.low, "before the min", own.low),
                (arith.le(span.high, own.high), span.high, "beyond the max", own.high),
            ):
                text = (
                    *(f"Input buffer {buffer.name} is accessed at ", read),
                    *(f", which is {words} (", end, f") in dimension {dim}"),
                )
                checks.append(check(arith.either(inside, arith.invert(is_used)), Failure.OUT_OF_BOUNDS, *text))
    return checks


def _query(ctx: Lowering, buffers: list[BufferParam], plain: Normaliser) -> tuple[tuple[Expr, ...], list[Stmt]]:
    """Answers a bounds query with each buffer's required region, dense, then adjusted by its constraints."""
    boxes = {buffer.name: ctx.touched.get(buffer.name) or ctx.box_of(buffer) for buffer in buffers}
    proposed: dict[Expr, Expr] = {}
    for name, box in boxes.items():
        for index, span in enumerate(box):
            proposed[buffer_field(Op.BUFFER_MIN, name, index)] = arith.select(arith.le(*span), span.low, 0)
            proposed[buffer_field(Op.BUFFER_EXTENT, name, index)] = arith.maximum(span.extent, 0)
    answer: list[Expr] = []
    checks = []
    for buffer in buffers:
        stride = ONE
        for index, (dim, span) in enumerate(zip(buffer.dims, boxes[buffer.name], strict=True)):
            fields = [buffer_field(op, buffer.name, index) for op in BUFFER_FIELDS]
            proposed[fields[2]] = stride
            given = zip(fields, dim.constraints().values(), strict=True)
            low, extent, stride = (proposed[f] if e is None else arith.replacing(proposed)(plain(e)) for f, e in given)
            answer += [low, extent, stride]
            stride = arith.mul(stride, extent)
            if (dim.min is not None or dim.extent is not None) and buffer.name not in ctx.options.captured:
                covers = arith.both(arith.le(low, span.low), arith.lt(span.high, arith.add(low, extent)))
                text = (
                    f"Applying the constraints on {buffer.name} to the required region made it smaller in dimension ",
                    *(f"{index}. Required size: ", span.low, " to ", span.high, ". Constrained size: ", low, " to "),
                    *(arith.add(low, arith.sub(extent, 1)), "."),
                )
                checks.append(check(arith.either(covers, arith.gt(*span)), Failure.CONSTRAINTS_SHRINK, *text))
    return tuple(answer), checks
