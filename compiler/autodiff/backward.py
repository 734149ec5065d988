"""Carries the adjoint of one Func back through every stage before it, consumers first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from farm.compiler.analysis.intervals import Box
from farm.compiler.autodiff.forward import Forward, NotDifferentiable
from farm.compiler.autodiff.inversion import Flow
from farm.compiler.autodiff.program import adjoint_type, call, inside_all, mostly
from farm.compiler.autodiff.reductions import reversed_contest, reversed_sum
from farm.compiler.autodiff.replay import replayed
from farm.compiler.autodiff.rules import Hazard
from farm.compiler.autodiff.scans import reversed_scan
from farm.compiler.autodiff.steps import Reversal, Share, Steps
from farm.compiler.autodiff.totals import Tally, Total
from farm.compiler.errors import HalideError, Location
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.expr import Expr, Op, var
from farm.compiler.ir.walk import nodes


class Backward:
    """`seeds` has the adjoint of some elements of the `output`, in its Vars. They count only inside the `box`."""

    def __init__(self, forward: Forward, output: str, seeds: Mapping[int, Expr], box: Box) -> None:
        self._forward = forward
        self._tallies: dict[tuple[str, int], Tally] = {}
        self.stages: dict[tuple[str, int], Mapping[int, Total]] = {}  # the adjoints of a Func after each stage
        function = forward.functions[output]
        domain, here = dict(zip(function.args, box, strict=True)), tuple(map(var, function.args))
        for at in (at for at in forward.active_elements(function) if at in seeds):
            value = arith.cast(adjoint_type(function.types[at]), seeds[at])
            self._tally(call(function, here, at), function.where).add(Flow(domain, here, value))
        upstream = {each.name for each in forward.program.needed_for([output])}
        for each in reversed(forward.functions.values()):
            if each.name in upstream:
                self._refuse_bit_tricks(each)
                self._reverse(each)

    def of_input(self, name: str) -> Tally | None:
        """Gives None if the output does not vary with it."""
        return self._tallies.get((name, 0))

    def _tally(self, read: Expr, where: Location | None) -> Tally:
        if (key := (read.name, read.value)) not in self._tallies:
            function = self._forward.functions.get(read.name)
            args = function.args if function else self._forward.vars_of(read.name, len(read.args))
            where = function.where if function else where
            self._tallies[key] = Tally(self._forward, read.name, args, adjoint_type(read.type), where)
        return self._tallies[key]

    def _totals(self, function: Function) -> dict[int, Total]:
        keys = [(function.name, at) for at in range(len(function.types))]
        return {key[1]: self._tallies.pop(key).total() for key in keys if key in self._tallies}

    def _reverse(self, function: Function) -> None:
        totals: Mapping[int, Total] = self._totals(function)
        if function.extern and totals:
            self.stages[function.name, 0] = totals
            if self._forward.feeds_extern(function):
                with _refusing(function, function.where):
                    cause = f"the C function {function.extern.symbol} computes it"
                    raise NotDifferentiable(cause, "Write it in the language, or make its result an input")
        for index, stage in reversed(list(enumerate(function.stages))):
            if not totals:
                return
            self.stages[function.name, index] = totals
            steps = Steps(self._forward, function, index, totals)
            with _refusing(function, stage.where):
                reversal = _reversed_update(steps) if index else _reversed_definition(steps)
            self._distribute(steps, reversal.shares)
            unchanged = {at: each for at, each in reversal.passed.items() if isinstance(each, Total)}
            for at, flow in reversal.passed.items():
                if isinstance(flow, Flow):
                    self._tally(steps.own[at], stage.where).add(flow, steps.hazards | Hazard.MASKED)
            totals = {**unchanged, **self._totals(function)}

    def _distribute(self, steps: Steps, shares: Sequence[Share]) -> None:
        by_source: dict[str, list[Share]] = {}
        for share in shares:
            by_source.setdefault(share.read.name, []).append(share)
        for share in (share for group in by_source.values() for share in self._sharing_work(steps, group)):
            flow = Flow(steps.domain, share.read.args, share.adjoint.value, share.vanishing, frozenset(steps.rvars))
            self._tally(share.read, steps.where).add(flow, share.adjoint.hazards)

    def _sharing_work(self, steps: Steps, shares: Sequence[Share]) -> Sequence[Share]:
        """Each tap of a stencil is gathered at another point. With a Func of them all, they can be computed once."""
        costly = [share for share in shares if len(share.vanishing) < len(steps.pure)]
        if steps.rvars or len({share.read.args for share in costly}) < 2:
            return shares
        cores = list(dict.fromkeys(share.adjoint.core for share in costly))
        values = [mostly(inside_all(steps.pure), core) for core in cores]
        name = f"d_{shares[0].read.name}_in_{steps.function.name}"
        taps = self._forward.program.define(name, list(steps.pure), values, steps.where)

        def reading(share: Share) -> Share:
            core = call(taps, None, cores.index(share.adjoint.core))
            return Share(share.read, share.adjoint._replace(core=core), frozenset(steps.pure))

        return [reading(share) if share in costly else share for share in shares]

    def _refuse_bit_tricks(self, function: Function) -> None:
        """An integer is taken not to vary, which is false of one that holds the bits of a float."""
        for stage in function.stages:
            if any(e.op is Op.REINTERPRET and self._forward.is_active(e.args[0]) for e in nodes(stage.exprs())):
                with _refusing(function, stage.where):
                    raise NotDifferentiable("it reinterprets the bits of a float", "Use float arithmetic there")


def _reversed_definition(steps: Steps) -> Reversal:
    seeds = {at: steps.adjoint_at(at, steps.place) for at in steps.totals}
    # The derivative of exp, say, is the Func's own value, which may well be stored.
    costly = (at for at, value in enumerate(steps.values) if value.op in (Op.MATH, Op.DIV))
    stored = arith.replacing({steps.values[at]: steps.forward.after(0, steps.own[at]) for at in costly})
    adjoints = {read: each._replace(core=stored(each.core)) for read, each in steps.pulled_back(seeds).items()}
    return Reversal([steps.share(read, adjoint, seeds.values()) for read, adjoint in adjoints.items()])


def _reversed_update(steps: Steps) -> Reversal:
    return reversed_sum(steps) or reversed_scan(steps) or reversed_contest(steps) or replayed(steps)


@contextmanager
def _refusing(function: Function, where: Location | None) -> Iterator[None]:
    try:
        yield
    except NotDifferentiable as refusal:
        raise HalideError(f"{function.name} cannot be differentiated: {refusal}", where) from None
