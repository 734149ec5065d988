"""One program on one target: both compilers build it, their results are compared, and each is timed or counted."""

from __future__ import annotations

import math
import os
import statistics
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.halide_library import HalideFailure, on_farms_runtime, on_its_own_runtime
from benchmarks.kept import kept
from benchmarks.outputs import MismatchError
from benchmarks.race import peer
from benchmarks.race.programs import Program
from benchmarks.report import Row
from farm.compiler.compile import compile_to_llvm
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.walk import nodes
from farm.execute.arguments.problem_size import ProblemSize
from farm.execute.arguments.samples import Samples, usual_scalars
from farm.execute.pipeline import ScheduledPipeline
from farm.library.options import options_for
from farm.plugins.contracts import BufferArgument, CallArguments, Library, RunError, Session
from farm.plugins.discovery import backend_for
from farm.plugins.runners import qemu, wasm
from farm.plugins.runners.arguments import artifact
from farm.plugins.runners.native import NativeRunner
from farm.plugins.target_names import parse_target

_LONG_SIDE = 256  # a shorter one is not scaled, and a longer one not below this
_MOST_EMULATED_WORK = 400_000_000  # evaluations of definitions
_TURN_SECONDS = 0.03
_MOST_OUTLIERS = 0.01  # where floats are rounded to an index or an integer, a few points fall the other way

_Outputs = Sequence[NDArray[Any]]


@dataclass(frozen=True)
class Rules:
    target: str
    threads: tuple[int, ...]  # a time is taken for each; none on a target that is counted
    scale: float
    seconds: float  # for each pair of processes
    processes: int
    dump: Path | None


class Scratched(Exception):
    """The program has no ratio, through no fault of farm's."""


class _KeepingRunner(NativeRunner):
    """Its malloc keeps freed pages, as farm's allocator does, so that neither side pays to map them again."""

    def environment(self) -> dict[str, str]:
        return {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


def run_heat(program: Program, rules: Rules) -> Row | str:
    """Gives the figures, or why there are none."""
    target = parse_target(rules.target)
    instance = program.instance(target)
    algorithm = instance.algorithm
    samples = Samples(usual_scalars(algorithm, {}), {})
    pipeline = ScheduledPipeline(algorithm, instance.schedule, target, options_for(target, peer.NAME), samples)
    ours, size = pipeline.build(), size_of(pipeline, rules.scale)

    def emitted(kind: str) -> tuple[bytes, float]:
        return peer.emitted(program, [each.name for each in algorithm.inputs], rules.target, kind)

    try:
        if rules.dump:
            rules.dump.mkdir(parents=True, exist_ok=True)
            lowered = compile_to_llvm(algorithm, instance.schedule, backend_for(target).machine(target), ours.options)
            (rules.dump / f"{program.label}.farm.stmt").write_text(f"# {size.call}\n{lowered.lowered}")
            (rules.dump / f"{program.label}.farm.s").write_bytes(artifact(ours, "assembly"))
            (rules.dump / f"{program.label}.halide.stmt").write_bytes(emitted("stmt")[0])
            (rules.dump / f"{program.label}.halide.s").write_bytes(emitted("assembly")[0])
        if not rules.threads and size.work > _MOST_EMULATED_WORK:
            return "it is too large to emulate"
        code, halides_s = emitted("object")
        if rules.threads:
            theirs = on_its_own_runtime(code, peer.runtime(rules.target), ours)
            row = times({"farm": ours, "Halide": theirs}, pipeline.arguments(size), rules)
        else:
            theirs = on_farms_runtime(code, emitted("assembly")[0], ours)
            row = _counts(ours, theirs, pipeline.arguments(size), [code, str(size.call)])
    except (HalideFailure, Scratched) as excuse:
        return f"Halide: {excuse}"
    return row | {"compile ratio": ours.compile_s / halides_s}


def size_of(pipeline: ScheduledPipeline, scale: float) -> ProblemSize:
    """Takes the estimates, or else the sizes that `farm bench` would pick."""
    usual = pipeline.problem_size({})
    if scale == 1:
        return usual
    first = pipeline.algorithm.output_buffers[0].name
    sides = [max(min(side, _LONG_SIDE), int(side * scale)) for side in usual.call.extents()[first]]
    return pipeline.problem_size({first: tuple(sides)})


def require_alike(algorithm: Algorithm, ours: _Outputs, theirs: _Outputs) -> None:
    has_floats = any(e.type.is_float for e in nodes(e for function in algorithm.functions for e in function.exprs()))
    for got, wanted in zip(ours, theirs, strict=True):
        largest = np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=0)
        allowed = (1e-4 * largest if wanted.dtype.kind == "f" else 1) if has_floats else 0
        differing = np.count_nonzero(~np.isclose(got, wanted, 0, allowed, True) if has_floats else got != wanted)
        if differing > has_floats * _MOST_OUTLIERS * got.size:
            raise MismatchError(f"{differing} of {got.size} values differ from Halide's")


def _enough_for(session: Session, arguments: CallArguments, inputs: int) -> CallArguments:
    """Extends the inputs of which Halide asks for more than farm does."""
    regions, extended = iter(session.query(arguments)), list(arguments)
    for at, argument in enumerate(arguments[:inputs]):
        if isinstance(argument, BufferArgument):
            held = zip(argument.mins, argument.array.shape[::-1], next(regions), strict=True)
            more = [(max(low - start, 0), max(start + size - low - extent, 0)) for low, extent, (start, size) in held]
            if any(map(any, more)):
                mins = tuple(low - before for low, (before, _) in zip(argument.mins, more, strict=True))
                extended[at] = BufferArgument(np.pad(argument.array, more[::-1], "wrap"), mins)
    return extended


def _outputs(session: Session, arguments: CallArguments) -> _Outputs:
    if (result := session.run(arguments)).code:
        raise RunError(f"it returned error {result.code}: {result.message}")
    return result.outputs


def times(sides: Mapping[str, Library], arguments: CallArguments, rules: Rules) -> Row:
    runner, row, ((mine, ours), (other, theirs)) = _KeepingRunner(), Row(), sides.items()
    try:
        with closing(runner.open_session(theirs)) as session:
            arguments = _enough_for(session, arguments, len(ours.algorithm.inputs))
            expected = _outputs(session, arguments)
    except RunError as error:
        raise Scratched(error) from None
    with closing(runner.open_session(ours)) as session:
        require_alike(ours.algorithm, _outputs(session, arguments), expected)
    for threads in rules.threads:
        os.environ["HL_NUM_THREADS"] = str(threads)
        pairs = [_best_of(runner, sides, arguments, rules) for _ in range(rules.processes)]
        on = f", {threads} thread{'s' * (threads > 1)}"
        row |= {f"{side} ms{on}": 1e3 * statistics.median(pair[side] for pair in pairs) for side in pairs[0]}
        row[f"speed-up{on}"] = statistics.median(pair[other] / pair[mine] for pair in pairs)
    return row


def _best_of(
    runner: NativeRunner, libraries: Mapping[str, Library], arguments: CallArguments, rules: Rules
) -> dict[str, float]:
    """Starts a process for each library, and gives the best call of each as they take turns."""
    with ExitStack() as stack:
        sessions = {side: stack.enter_context(closing(runner.open_session(each))) for side, each in libraries.items()}
        watches = {side: session.stopwatch(arguments) for side, session in sessions.items()}
        best, order = {side: min(watch(1, 0)) for side, watch in watches.items()}, list(watches)
        batch = math.ceil(50e-6 / max(min(best.values()), 1e-8))
        deadline, rounds = time.perf_counter() + rules.seconds, 0
        while rounds < 2 or time.perf_counter() < deadline:
            for side in order:
                best[side] = min(best[side], min(watches[side](batch, _TURN_SECONDS)) / batch)
            order.reverse()
            rounds += 1
    return best


def _counts(ours: Library, theirs: Library, arguments: CallArguments, identity: list[object]) -> Row:
    runner = wasm.runner if wasm.runner.handles(ours.target) else qemu.runner

    def count(library: Library) -> Any:
        with closing(runner.open_session(library)) as session:
            counted = session.count(arguments)
        return replace(counted, outputs=tuple(map(np.array, counted.outputs)))

    counted = count(ours)
    try:
        halides = kept(
            "halide-count", [*identity, backend_for(ours.target).runtime(ours.target)], lambda: count(theirs)
        )
    except RunError as error:
        raise Scratched(error) from None
    require_alike(ours.algorithm, counted.outputs, halides.outputs)
    figures = {f"farm {counted.unit}": counted.executed, f"Halide {counted.unit}": halides.executed}
    return Row(figures) | {"count ratio": counted.executed / halides.executed}
