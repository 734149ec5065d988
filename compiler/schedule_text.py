"""A Schedule as Python, to paste after an algorithm in place of its own schedule.

Inner Funcs are found by their place in the pipeline, so the variables that hold them may have any names.
"""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass, replace
from itertools import count

from farm.compiler.errors import HalideError, Location
from farm.compiler.ir import schedule as s
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.expr import BUFFER_FIELDS, Expr, Op
from farm.compiler.ir.printer import INFIX
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.types import I32, Type
from farm.compiler.ir.walk import fold
from farm.compiler.lower.funcs.rewrites import as_recorded
from farm.compiler.lower.funcs.rfactor import factor

_WIDTH = 100
_UNNAMED = re.compile(r"[vr]\d+(\$.*)?")  # such a loop has another name each time that its generator runs
_KINDS = {LoopKind.Serial: "serial", LoopKind.Parallel: "parallel", LoopKind.Vectorized: "vectorize"}
_KINDS |= {LoopKind.Unrolled: "unroll", LoopKind.GPUBlock: "gpu_blocks", LoopKind.GPUThread: "gpu_threads"}
_KINDS |= {LoopKind.GPULane: "gpu_lanes"}


def schedule_source(algorithm: Algorithm, schedule: s.Schedule, owner: str = "self.") -> str:
    """Inputs and outputs go by their names, after `owner`. Raises HalideError for an rfactor among specializations."""
    return _Writer(algorithm, schedule, owner).text()


def _strings(record: object) -> Iterator[str]:
    if isinstance(record, str):
        yield record
    elif isinstance(record, tuple | list):
        for item in record:
            yield from _strings(item)
    elif is_dataclass(record) and not isinstance(record, Location):
        yield from _strings(list(vars(record).values()))


def _type(type_: Type) -> str:
    if type_.is_bool:
        return "hl.Bool()"
    return f"hl.{'Float' if type_.is_float else 'Int' if type_.is_signed else 'UInt'}({type_.bits})"


def _call(name: str, *args: object) -> str:
    return f".{name}({', '.join(map(str, args))})"


class _Writer:
    def __init__(self, algorithm: Algorithm, schedule: s.Schedule, owner: str) -> None:
        self.algorithm, self.schedule, self.owner = algorithm, schedule, owner
        self.functions = dict(algorithm.by_name)
        self.mentions = Counter(_strings([*schedule.funcs.values(), schedule.derived]))
        self.taken = {"hl", "self", "pipeline"}
        ports = [*(each.name for each in algorithm.inputs), *(output.func for output in algorithm.outputs)]
        self.objects = {name: owner + self.identifier(name, reserve=not owner) for name in ports}
        self.loops: dict[tuple[str, bool], str] = {}  # by name, and whether it is an RVar
        self.rvars = {rvar.name for f in algorithm.functions for stage in f.stages for rvar in stage.rvars}
        self.done: dict[tuple[str, int], Sequence[s.Directive]] = {}  # what an rfactor leaves in a stage's schedule
        self.found: list[str] = []
        self.declared: list[str] = []
        self.lines: list[str] = []

    def text(self) -> str:
        for record in self.schedule.derived:
            self.derive(record)
        names = [*self.algorithm.by_name, *(name for record in self.schedule.derived for name in s.made_by(record))]
        for name in dict.fromkeys([*reversed(names), *self.schedule.funcs]):
            if name in self.schedule.funcs:
                self.func(name, self.schedule.funcs[name])
        outputs = ", ".join(self.objects[output.func] for output in self.algorithm.outputs)
        found = [f"pipeline = hl.Pipeline([{outputs}])", *self.found] if self.found else []
        parts = (found + self.declared, self.lines or ["# Nothing is scheduled."])
        return "\n\n".join("\n".join(part) for part in parts if part) + "\n"

    def identifier(self, name: str, reserve: bool = True) -> str:
        word = re.sub(r"\W", "_", name)
        word = f"_{word}" if word[0].isdigit() else word
        if reserve:
            choices = (f"{word}_{number}" if number > 1 else word for number in count(1))
            word = next(each for each in choices if each not in self.taken and not keyword.iskeyword(each))
        self.taken.update([word] * reserve)
        return word

    def object(self, name: str) -> str:
        if name not in self.objects:
            self.objects[name] = self.identifier(name)
            if name in self.algorithm.by_name:
                number = list(self.algorithm.by_name).index(name)
                self.found.append(f"{self.objects[name]} = pipeline.get_func({number})")
        return self.objects[name]

    def loop(self, name: str, is_rvar: bool | None = None) -> str:
        if name == s.OUTERMOST:
            return "hl.Var.outermost()"
        is_rvar = name in self.rvars if is_rvar is None else is_rvar
        if (name, is_rvar) not in self.loops:
            kind = "hl.RVar" if is_rvar else "hl.Var"
            value = (self.original(name) or f"{kind}()") if _UNNAMED.fullmatch(name) else f'{kind}("{name}")'
            self.loops[name, is_rvar] = self.identifier(name)
            self.declared.append(f"{self.loops[name, is_rvar]} = {value}")
        return self.loops[name, is_rvar]

    def original(self, name: str) -> str | None:
        """Tells how to get a Var or RVar of the algorithm."""
        for function in reversed(self.algorithm.functions):
            if name in function.args:
                return f"{self.object(function.name)}.args()[{function.args.index(name)}]"
            for index, stage in enumerate(function.stages[1:]):
                if name in (names := [rvar.name for rvar in stage.rvars]):
                    return f"{self.object(function.name)}.rvars({index})[{names.index(name)}]"
        return None

    def expr(self, root: Expr) -> str:
        def combine(e: Expr, args: list[str]) -> str:
            if e.op is Op.CONST:
                number = f'float("{e.number}")' if e.type.is_float else str(e.value)
                return number if e.type is I32 else f"hl.cast({_type(e.type)}, {number})"
            if e.op in BUFFER_FIELDS:
                return f"{self.buffer(e.name)}.dim({e.value}).{BUFFER_FIELDS[e.op]}()"
            if e.op in INFIX:
                sign = "//" if e.op is Op.DIV and e.type.is_integer else INFIX[e.op]
                return f"({args[0]} {sign} {args[1]})"
            match e.op:
                case Op.PARAM:
                    return self.object(e.name)
                case Op.CALL:
                    return f"{self.object(e.name)}[{', '.join(args) or '()'}]"
                case Op.NOT:
                    return f"hl.logical_not({args[0]})" if e.type.is_bool else f"(~{args[0]})"
                case Op.SUM:
                    return f"({' + '.join(f'{arg} * {c}' for arg, c in zip(args, e.ints, strict=True))} + {e.value})"
                case Op.CAST | Op.SATURATING_CAST | Op.REINTERPRET:
                    args = [_type(e.type), *args]
            return f"hl.{e.name or e.op.name.lower()}({', '.join(args)})"

        text = fold(root, combine, {})
        return text[1:-1] if root.op in INFIX else text

    def buffer(self, name: str) -> str:
        for output in self.algorithm.outputs:
            if name in (names := [buffer.name for buffer in output.buffers]):
                return f"{self.object(output.func)}.output_buffers()[{names.index(name)}]"
        return self.object(name)

    def say(self, subject: str, calls: Sequence[str]) -> None:
        line = subject
        for call in calls:
            if len(line + call) > _WIDTH and line != subject:
                self.lines.append(line)
                line = subject
            line += call
        if calls:
            self.lines.append(line)

    def stage_of(self, func: str, index: int) -> str:
        return self.object(func) + (_call("update", *([index - 1] if index > 1 else [])) if index else "")

    def derive(self, record: s.Derived) -> None:
        if not isinstance(record, s.Wrapper | s.RFactor):
            self.rewrite(record)
            return
        if isinstance(record, s.Wrapper):
            consumers = [f"[{', '.join(map(self.object, record.consumers))}]"] if record.consumers else []
            made = self.object(record.wrapped) + _call("clone_in" if record.clone else "in_", *consumers)
            if record.clone and record.wrapped in self.functions:
                self.functions[record.name] = self.functions[record.wrapped]
                self.done |= {(record.name, i): did for (func, i), did in self.done.items() if func == record.wrapped}
        else:
            if record.specialization is not None or record.spared:
                raise HalideError(f"The rfactor among {record.func}'s specializations cannot be written.", record.where)
            at, function = (record.func, record.stage), self.functions[record.func]
            self.say(self.stage_of(*at), self.directives(record.directives, self.done.get(at, ())))
            pairs = ", ".join(f"({self.loop(rvar, True)}, {self.loop(var, False)})" for rvar, var in record.preserved)
            made = self.stage_of(*at) + _call("rfactor", f"[{pairs}]")
            factored = factor(function, replace(record, func=function.name))
            stages = (*function.stages[: record.stage], factored.merge, *function.stages[record.stage + 1 :])
            self.functions |= {record.func: replace(function, stages=stages), record.name: factored.slices}
            self.done |= {at: factored.merge_directives, (record.name, 1): factored.slice_directives}
        self.lines.append(f"{self.object(record.name)} = {made}")

    def rewrite(self, record: s.Rewrite) -> None:
        subject, args = self.stage_of(record.func, record.stage), list[object]()
        match record:
            case s.SplitWindow():
                steps = zip(record.rvars, record.blocks, strict=True)
                args = [f"[{', '.join(f'({self.loop(rvar, True)}, {list(sizes)})' for rvar, sizes in steps)}]"]
            case s.SplitSelection():
                args = [self.loop(record.rvar, True), record.lanes]
            case s.PackProducts():
                self.rvars.add(record.inner)
                args = [self.loop(record.rvar, True), self.loop(record.inner), record.group, self.loop(record.across)]
            case s.CacheWrite():
                subject = self.object(record.func)
        self.functions |= {each.name: each for each in as_recorded(self.functions[record.func], record)}
        made = ", ".join(map(self.object, record.names))
        self.lines.append(f"{made if not args else f'[{made}]'} = {subject}{_call(record.method, *args)}")

    def func(self, name: str, own: s.FuncSchedule) -> None:
        calls = [
            self.level(verb, level)
            for verb, level in (("compute", own.compute), ("store", own.store), ("hoist_storage", own.hoist))
            if level is not None and level != s.INLINE
        ]
        calls += map(self.bound, own.bounds)
        calls += self.storage(name, own.storage)
        key = [f"hl.EvictionKey({self.expr(own.eviction_key)})"] if own.eviction_key else []
        calls += [_call("store_in", f"hl.MemoryType.{own.memory.name}")] * (own.memory is not s.Memory.Auto)
        calls += [_call("memoize", *key)] * own.memoized + [_call("async_")] * own.asynchronous
        calls += [_call("stream_stores", own.streams)] * (own.streams is not None)
        calls += [_call("ring_buffer", self.expr(own.ring_buffer))] if own.ring_buffer else []
        calls += [_call(flag) for flag in ("trace_loads", "trace_stores", "trace_realizations") if getattr(own, flag)]
        calls += [_call("add_trace_tag", repr(tag)) for tag in own.trace_tags]
        for index, stage in enumerate(own.stages or (s.StageSchedule(),)):
            loops = self.stage(self.stage_of(name, index), stage, self.done.get((name, index), ()))
            self.say(self.stage_of(name, index), loops if index else calls + loops)

    def level(self, verb: str, level: s.Level) -> str:
        if level == s.ROOT:
            return _call(f"{verb}_root")
        place = f"{self.object(level.func)}, {self.loop(level.loop)}"
        method = verb if verb == "hoist_storage" else f"{verb}_at"
        return _call(method, place if level.stage is None else f"hl.LoopLevel({place}, {level.stage})")

    def bound(self, bound: s.Bound) -> str:
        given = (bound.min, bound.extent, bound.modulus, bound.remainder)
        if bound.extent:
            method = "bound" if bound.min else "bound_extent"
        else:
            method = "align_bounds" if bound.remainder else "align_extent"
        return _call(method, self.loop(bound.var), *(self.expr(e) for e in given if e))

    def storage(self, name: str, dims: Sequence[s.StorageDim]) -> Iterator[str]:
        order = tuple(dim.var for dim in dims)
        if len(order) > 1 and (name not in self.functions or order != self.functions[name].args):
            yield _call("reorder_storage", *map(self.loop, order))
        for dim in dims:
            for verb, e in (("align", dim.alignment), ("bound", dim.bound), ("fold", dim.fold)):
                if e:
                    backwards = [False] * (verb == "fold" and not dim.fold_forward)
                    yield _call(f"{verb}_storage", self.loop(dim.var), self.expr(e), *backwards)

    def stage(self, subject: str, stage: s.StageSchedule, done: Sequence[s.Directive]) -> list[str]:
        """Its own calls. Specializations come first, since each starts as a copy of what is scheduled by then."""
        for special in stage.specializations:
            if special.failure is not None:
                self.say(subject, [_call("specialize_fail", repr(special.failure))])
                continue
            branch = self.identifier("branch")
            self.lines.append(f"{branch} = {subject}{_call('specialize', self.expr(special.condition))}")
            self.say(branch, self.stage(branch, special.schedule, done))
        calls = self.directives(stage.directives, done)
        for fetch in stage.prefetches:
            loops = self.loop(fetch.at), self.loop(fetch.along)
            calls.append(_call("prefetch", self.object(fetch.source), *loops, self.expr(fetch.offset)))
        if partner := stage.compute_with:
            other = self.stage_of(partner.func, partner.stage or 0)
            calls.append(_call("compute_with", other, self.loop(partner.loop)))
        return calls

    def directives(self, steps: Sequence[s.Directive], done: Sequence[s.Directive]) -> list[str]:
        calls, at = [], 0
        while at < min(len(steps), len(done)) and steps[at] == done[at]:
            at += 1
        while at < len(steps):
            short = self.shorthand(*steps[at : at + 2])
            calls.append(short or self.directive(steps[at]))
            at += 2 if short else 1
        return calls

    def shorthand(self, split: s.Directive, kind: s.Directive | None = None) -> str | None:
        """`vectorize(x, 8)` and its kin, where nothing else names the new loop."""
        if not (isinstance(split, s.Split) and isinstance(kind, s.SetKind)) or kind.kind is s.LoopKind.Serial:
            return None
        if kind.kind.is_on_gpu:
            return None
        is_parallel = kind.kind is s.LoopKind.Parallel
        is_private = _UNNAMED.fullmatch(split.inner) and self.mentions[split.inner] == (1 if is_parallel else 2)
        if not is_private or split.outer != split.old or kind.loop != (split.outer if is_parallel else split.inner):
            return None
        return _call(_KINDS[kind.kind], self.loop(split.old), *self.factor_and_tail(split))

    def factor_and_tail(self, split: s.Split) -> list[str]:
        return [self.expr(split.factor), *[f"hl.TailStrategy.{split.tail.name}"] * (split.tail is not s.Tail.Auto)]

    def made_from(self, sources: Sequence[str], *made: str) -> list[str]:
        """Gives the sources and then the new loops, which are RVars if any source is one."""
        before, reduces = [self.loop(name) for name in sources], not self.rvars.isdisjoint(sources)
        self.rvars = self.rvars | set(made) if reduces else self.rvars - set(made)
        return before + [self.loop(name) for name in made]

    def directive(self, step: s.Directive) -> str:
        match step:
            case s.Split():
                return _call("split", *self.made_from([step.old], step.outer, step.inner), *self.factor_and_tail(step))
            case s.Fuse():
                return _call("fuse", *self.made_from([step.inner, step.outer], step.fused))
            case s.Rename():
                return _call("rename", *self.made_from([step.old], step.new))
            case s.Reorder():
                return _call("reorder", *map(self.loop, step.loops))
            case s.SetKind():
                device = [f"hl.DeviceAPI.{step.device}"] if step.device else []
                return _call(_KINDS[step.kind], self.loop(step.loop), *device)
            case s.SetPartition():
                return _call("partition", self.loop(step.loop), f"hl.Partition.{step.policy.name}")
            case s.Tabulate():
                return _call("tabulate", self.loop(step.loop), *[step.reach] * bool(step.reach))
            case s.Offload():
                return _call("hexagon", *[self.loop(step.loop)] * (step.loop != s.OUTERMOST))
            case s.AllowRaces():
                return _call("allow_race_conditions")
            case s.Atomic():
                return _call("atomic", *[True] * step.override_associativity_test)
