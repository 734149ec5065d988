"""Moves a Func's stages into a new Func, which it copies. The new one can then live in registers.

f[x] = 0; f[x] += g[x, r]   ->   local[x] = 0; local[x] += g[x, r]; f[x] = local[x]
"""

from __future__ import annotations

from dataclasses import replace

from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.expr import Expr, Op, make
from farm.compiler.ir.walk import transformer
from farm.compiler.lower.funcs.rewrites.update import Update, call


def cache_write(update: Update) -> Function:
    function = update.function
    first, *others = function.stages
    local = update.add("local", function.args, *first.values)

    @transformer
    def moved(e: Expr) -> Expr:
        return make(e.op, e.type, e.args, local.name, e.value) if e.op is Op.CALL and e.name == function.name else e

    update.added[-1] = replace(local, stages=(first, *(stage.map(moved) for stage in others)))
    copy = replace(first, values=tuple(call(local, element=at) for at in range(len(function.types))))
    return replace(function, stages=(copy,))
