"""Reverses an update that stores to each point at most once, and reads its own Func at fixed distances from there.

    f[r] = a * f[r - 1] + e[r]   ->   d[r - 1] += a * d[r], for r from last to first

Nothing need be recorded: each read saw either what the Func held before the update, or what it holds after it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from farm.compiler.analysis.intervals import Bounds, Box, union
from farm.compiler.autodiff.forward import is_read_of
from farm.compiler.autodiff.program import call, inside, inside_all, mostly
from farm.compiler.autodiff.steps import Reversal, Share, Steps
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Function, ReductionVar
from farm.compiler.ir.expr import ZERO, Expr, Op, const, var
from farm.compiler.ir.linear import split
from farm.compiler.ir.walk import fold

_Lag = tuple[int, ...]  # along each RVar: how many steps earlier a point was stored


class _Track(NamedTuple):
    """The dimension that an RVar runs along."""

    dim: int
    way: int


def reversed_scan(steps: Steps) -> Reversal | None:
    if (tracks := _tracks(steps)) is None or (lags := _lags(steps, tracks)) is None:
        return None
    forward, function = steps.forward, steps.function
    memo: dict[Expr, Expr] = {}

    def as_seen(e: Expr, args: list[Expr]) -> Expr:
        read = arith.with_operands(e, args)
        return forward.after(steps.index - (e not in lags), read) if is_read_of(function.name, e) else read

    is_recurrent = any(map(forward.is_active, lags))
    elements = forward.active_elements(function) if is_recurrent else list(steps.totals)
    here = [var(arg) for arg in function.args]
    adjoints = {at: steps.adjoint_at(at, here) for at in elements}
    if is_recurrent:
        scan = forward.program.define(f"d_{function.name}_scan", function.args, [*adjoints.values()], steps.where)
        adjoints = {at: call(scan, here, element) for element, at in enumerate(elements)}
    stored = arith.Substitution(dict(zip(function.args, steps.place, strict=True)))
    seeds = {at: stored(adjoint) for at, adjoint in adjoints.items()}
    shares, carried, box = [], dict[Expr, Share](), steps.box
    for read, adjoint in steps.pulled_back(seeds).items():
        adjoint = adjoint._replace(core=fold(adjoint.core, as_seen, memo))
        seen = arith.with_operands(read, [fold(arg, as_seen, memo) for arg in read.args])
        share = steps.share(seen, adjoint, [fold(seed, as_seen, memo) for seed in seeds.values()])
        if read in lags:
            carried[read] = share
        else:
            shares.append(share)
    if carried:
        box = union(box, _carry_back(steps, scan, elements, {share: lags[read] for read, share in carried.items()}))
    is_stored = _is_stored(steps, tracks, [fold(arg, as_seen, memo) for arg in steps.place])
    kept = {at: arith.select(is_stored, const(e.type, 0), e) for at, e in adjoints.items()}
    passed = {at: steps.flow_on(box, value, function.args) for at, value in kept.items() if not value.is_const(0)}
    return Reversal(shares, passed)


def _tracks(steps: Steps) -> dict[str, _Track] | None:
    tracks = {}
    for dim, coordinate in enumerate(steps.place):
        moving = [(e, c) for e, c in split(coordinate)[0].items() if not e.free.isdisjoint(steps.rvars)]
        if moving:
            (e, way), *others = moving
            if others or e.op is not Op.VAR or abs(way) != 1 or e.name in tracks:
                return None
            tracks[e.name] = _Track(dim, way)
    is_steady = not steps.rvars or not steps.reads_itself(*steps.place)
    return {name: tracks[name] for name in steps.rvars} if is_steady and len(tracks) == len(steps.rvars) else None


def _lags(steps: Steps, tracks: Mapping[str, _Track]) -> dict[Expr, _Lag] | None:
    """Gives the reads that may see what an earlier step stored. Gives None if that cannot be told of some read."""
    lags, tracked = {}, {track.dim for track in tracks.values()}
    for read in steps.own_reads if tracks else ():
        gaps = [ZERO if a is b else arith.sub(a, b) for a, b in zip(steps.place, read.args, strict=True)]
        if any(gap.op is Op.CONST and gap.value for dim, gap in enumerate(gaps) if dim not in tracked):
            continue
        if any(gap.op is not Op.CONST for gap in gaps):
            return None
        lag = tuple(gaps[track.dim].value * track.way for track in tracks.values())
        if lag[::-1] > (0,) * len(lag):
            lags[read] = lag
    return lags


def _is_stored(steps: Steps, tracks: Mapping[str, _Track], place: list[Expr]) -> Expr:
    """Gives the condition on the Func's Vars for some step to store to their point."""
    conditions = [arith.eq(var(arg), e) for arg, e in zip(steps.function.args, place, strict=True)]
    for name, (dim, way) in tracks.items():
        step = arith.add(arith.mul(arith.sub(var(steps.function.args[dim]), place[dim]), way), var(name))
        conditions[dim] = inside(step, steps.rvars[name])
    return arith.all_of(conditions)


def _carry_back(steps: Steps, scan: Function, elements: list[int], lags: Mapping[Share, _Lag]) -> Box:
    """Adds the update in which each point collects from the later steps that read it. Gives the box of those points."""
    extremes = [(min(along), max(along)) for along in zip(*lags.values(), strict=True)]
    spans = {
        name: Bounds(arith.sub(span.low, most), arith.sub(span.high, least))
        for (name, span), (least, most) in zip(steps.rvars.items(), extremes, strict=True)
    }
    position = {name: arith.sub(span.high, var(name)) for name, span in spans.items()}
    place = list(map(arith.Substitution(position), steps.place))
    values = [call(scan, place, element) for element in range(len(elements))]
    for share, lag in lags.items():
        reader = {name: arith.add(position[name], by) for name, by in zip(spans, lag, strict=True)}
        limits = [inside_all({name: span for name, span in steps.pure.items() if name not in share.vanishing})]
        for (name, span), by, (least, most) in zip(steps.rvars.items(), lag, extremes, strict=True):
            limits += [arith.le(span.low, reader[name])] * (by < most) + [arith.le(reader[name], span.high)] * (
                by > least
            )
        at, term = elements.index(share.read.value), arith.Substitution(reader)(share.adjoint.value)
        values[at] = arith.add(values[at], mostly(arith.all_of(limits), term))
    rvars = [ReductionVar(name, ZERO, span.extent) for name, span in spans.items()]
    steps.forward.program.update(scan, place, values, rvars)
    return steps.forward.reach(steps.function.name, steps.place, steps.pure | spans, steps.where)
