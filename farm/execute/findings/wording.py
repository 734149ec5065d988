"""Puts an event into words, with its line and its fix."""

from __future__ import annotations

import math
import operator

from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.expr import Expr, Op
from farm.execute.check.result import Finding
from farm.execute.findings.events import is_narrowing, is_undefined
from farm.execute.findings.probes import Event

_SIGNS = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/", Op.MOD: "%", Op.SHL: "<<"}
_EXACTLY = {Op.ADD: operator.add, Op.SUB: operator.sub, Op.MUL: operator.mul, Op.SHL: operator.lshift}


def finding_of(algorithm: Algorithm, event: Event) -> Finding:
    func, index, e, _ = event.site
    stage, type_, written = algorithm.by_name[func].stages[index], e.type, _written(event)
    where = dict(stage.lines).get(e) or stage.where
    found = Finding(
        kind="wrap", func=func, stage=index, location=str(where or ""), at=event.at, what="", fix="", undefined=False
    )
    if type_.is_float:
        found["kind"] = "nan" if math.isnan(event.value) else "infinity"
        found["what"] = f"{'a NaN' if math.isnan(event.value) else 'an infinity'} first appears: "
        found["what"] += f"{written} is {event.value} in {type_}"
        found["fix"] = _float_fix(e)
    elif is_narrowing(e):
        found["kind"] = "narrowing"
        found["what"] = f"a cast from {e.args[0].type} to {type_} cannot hold {written}"
        found["what"] += "" if e.args[0].type.is_float else f", and gives {event.value}"
        found["fix"] = "Clamp the value first, or use saturating_cast."
    elif is_undefined(e):
        found["kind"], found["undefined"] = "overflow", True
        found["what"] = f"{written} overflows {type_}, which is undefined"
        found["fix"] = f"Cast the operands to {_wider(e)} first, or to {type_.unsigned()} if it is meant to wrap."
    else:
        found["what"] = f"{written} wraps to {event.value} in {type_}, and then feeds {event.use or 'other arithmetic'}"
        found["fix"] = f"Cast the operands to {_wider(e)} first."
        if e.op is Op.CAST:
            found["fix"] = "Clamp the value first, or cast both sides to a type that holds them."
    return found


def _written(event: Event) -> str:
    e, operands = event.site.operation, event.operands
    if event.site.is_total:
        total = f"{operands[0]:.0f}" if abs(operands[0]) < 2**53 and not e.type.is_float else f"{operands[0]:g}"
        return f"a {'product' if e.op is Op.MUL else 'sum'} of {total}"
    shown = [
        f"{float(each):.7g}" if arg.type.is_float else str(each) for arg, each in zip(e.args, operands, strict=True)
    ]
    if e.op is Op.CAST:
        return shown[0]
    if e.op not in _SIGNS:
        return f"{e.name or e.op.name.lower()}({', '.join(shown)})"
    text = f" {_SIGNS[e.op]} ".join(shown)
    is_plain = not e.type.is_float and (e.op is not Op.SHL or 0 <= operands[1] <= 64)
    return f"{text} = {_EXACTLY[e.op](*map(int, operands))}" if is_plain else text


def _wider(e: Expr) -> str:
    if e.type.bits == 64:
        return "float64"
    return str(e.type.widened().signed() if e.op is Op.SUB else e.type.widened())


def _float_fix(e: Expr) -> str:
    if e.op in (Op.DIV, Op.MOD):
        return "Keep the divisor away from zero, with max or select."
    if e.op is Op.MATH:
        return f"Clamp the argument of {e.name} to where that is finite, or use select."
    return "Scale or clamp the operands, or use a wider type."
