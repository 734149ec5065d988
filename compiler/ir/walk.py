"""The iterative walks that all expression work goes through, so that depth never overflows the stack."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from farm.compiler.ir.expr import Expr, Op, with_args

T = TypeVar("T")


def nodes(roots: Iterable[Expr], wanted: Callable[[Expr], object] | None = None) -> Iterator[Expr]:
    """Gives each distinct node once, operands first. One that is not `wanted` is skipped with all below it."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        e, expanded = stack.pop()
        if expanded:
            yield e
        elif e not in seen:
            seen.add(e)
            if wanted is None or wanted(e):
                stack.append((e, True))
                stack.extend([(arg, False) for arg in reversed(e.args)])


def fold(
    root: Expr,
    combine: Callable[[Expr, list[T]], T],
    memo: dict[Expr, T],
    operands: Callable[[Expr], Sequence[Expr]] | None = None,
) -> T:
    """Computes `combine(node, results of its operands)` upwards, once for each node that `memo` lacks.

    `operands` chooses what lies below a node: nothing, to stop there, or other nodes altogether.
    """
    if root in memo:
        return memo[root]
    stack: list[tuple[Expr, Sequence[Expr] | None]] = [(root, None)]
    while stack:
        e, below = stack.pop()
        if below is None:
            if e in memo:
                continue
            below = e.args if operands is None else operands(e)
            missing: list[tuple[Expr, Sequence[Expr] | None]] = [(arg, None) for arg in below if arg not in memo]
            if missing:
                stack.append((e, below))
                stack.extend(reversed(missing))
                continue
        memo[e] = combine(e, [memo[arg] for arg in below])
    return memo[root]


def transformer(rule: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """Makes a function that applies `rule` to each node, operands first. Unlike `arith.Rewrite` it never simplifies."""
    memo: dict[Expr, Expr] = {}
    return lambda root: fold(root, lambda e, args: rule(with_args(e, tuple(args))), memo)


def substituted(e: Expr, values: Mapping[str, Expr]) -> Expr:
    """Replaces the variables that `values` names, and simplifies nothing."""
    return transformer(lambda node: values.get(node.name, node) if node.op is Op.VAR else node)(e)


def replaced(root: Expr, known: dict[Expr, Expr]) -> Expr:
    """Replaces the loads that `known` lists, and simplifies nothing. `known` also keeps the work for later calls."""
    return fold(root, lambda e, args: with_args(e, tuple(args)) if args else e, known, data_operands)


def data_operands(e: Expr) -> Sequence[Expr]:
    """Lets a `fold` enter only the nodes that read memory."""
    return e.args if e.reads else ()


def outside_calls(e: Expr) -> Sequence[Expr]:
    """Lets a `fold` reach each outermost CALL, without entering its coordinates."""
    return e.args if e.reads and e.op is not Op.CALL else ()
