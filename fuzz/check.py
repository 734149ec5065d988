"""Runs one script on one compiler and judges it by the reference evaluator."""

from __future__ import annotations

import math
import re
import traceback
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm import hl
from farm.compiler.ir.algorithm import Algorithm, BufferParam
from farm.compiler.ir.types import Type
from farm.compiler.reference import evaluate, storage_dtype
from farm.hl.frozen.freeze import FrozenPipeline, freeze
from farm.plugins.contracts import BufferArgument, RunError
from fuzz import subjects
from fuzz.algorithms import INPUT_LIMIT
from fuzz.case import Rect
from fuzz.memory import GuardedArray
from fuzz.subjects import Declined, Implementation, Script
from fuzz.terms import wraps

# The reference sees this much more of each queried input, so that too small an answer changes the result.
_MARGIN = 3
_MOST_QUERIES = 8
_MOST_POINTS = 1 << 21

# The phase in which a crash or a hang is not ours.
ASKING_HALIDE = "asking Halide"
# A run, and the region of each buffer if that is already settled.
Call = tuple[dict[str, Any], dict[str, Rect] | None]

# These directives are promises that the generator cannot check, so an error that names one is no failure.
_PROMISES = {
    ".fold_storage(": r"fold",
    ".bound_storage(": r"bound_storage|allocation bound",
    ".bound(": r"Bounds given|\bbound\b",
    ".bound_extent(": r"Bounds given|\bbound(_extent)?\b",
    ".always_partition(": r"[Pp]artition",
    ".gpu_": r"bytes of shared memory",
    "MemoryType.Register": r"stored in registers",
}
# Without one of these, a pipeline must fill an output of any size as it is.
_MAY_GROW = re.compile(r"Auto|RoundUp|ShiftInwards|Predicate[LS]|\.bound\(|\.rfactor\(")


@dataclass(frozen=True)
class Verdict:
    """`kind` is "passed", "skipped" (nothing could be compared), "illegal" (refused, as it might be) or a failure."""

    kind: str
    detail: str = ""
    compared: int = 0  # calls whose outputs were compared

    @property
    def failed(self) -> bool:
        return self.kind not in ("passed", "skipped", "illegal")

    @property
    def signature(self) -> str:
        """What stays the same between failures that probably share a cause."""
        if self.kind in ("wrong value", "illegal"):
            return self.kind
        first_line = re.sub(r"^\S*case\.py:\d+: ", "", self.detail.strip().split("\n")[0])
        nameless = re.sub(r"[\w.$]*\d[\w.$()]*|\b[xycuv]\b", "_", first_line)
        return f"{self.kind}: {nameless[:110]}"


def check(text: str, subject_name: str, announce: Callable[[str], None] = lambda _: None) -> Verdict:
    """`announce` hears of each phase as it starts, so that a crash can be placed."""
    try:
        announce("compiling")
        try:
            script = Script.execute(text, hl)
            target = hl.Target(subject_name) if subjects.has_dsp(subject_name) else hl.get_host_target()
            frozen = freeze(script.outputs, script.inputs, target)
            borrows = subject_name == subjects.HALIDES_BUFFERS
            subject = subjects.build(subjects.HOST if borrows else subject_name, text, script, frozen)
        except Exception as error:
            if type(error).__name__ != "HalideError":  # ours or the real one's
                raise
            message = str(error).removeprefix("Error: ")
            if "may_be_refused = True" in text:
                return Verdict("illegal", message)
            return Verdict("skipped" if _breaks_a_promise(text, message) else "refused", message)
        calls: list[Call] = [(run, None) for run in script.runs]
        if borrows:
            announce(ASKING_HALIDE)
            if not (calls := _calls_that_halide_serves(text, script, frozen)):
                return Verdict("skipped", "Halide refuses it or gets it wrong")
        announce("running")
        outcomes = []
        for run, regions in calls:
            if regions is None:
                outcome = _check_run(text, frozen.algorithm, subject, run)
            else:
                outcome = _check_acceptance(frozen.algorithm, subject, run, regions)
            if outcome.failed:
                return Verdict(outcome.kind, f"{outcome.detail}\nin the run {run}")
            outcomes.append(outcome)
        compared = sum(outcome.compared for outcome in outcomes)
        if (
            compared
            and isinstance(subject, subjects.Linked)
            and subjects.has_dsp(subject_name)
            and not subject.dsp_calls
        ):
            return Verdict("skipped", "the DSP ran nothing")
        return Verdict("passed", compared=compared) if compared else outcomes[0]
    except RunError as error:
        return Verdict("crash", str(error))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        title = f"{type(error).__name__} in {Path(place.filename).stem}.{place.name}"
        return Verdict("exception", f"{title}\n{traceback.format_exc(-8)}")


def _breaks_a_promise(text: str, message: str) -> bool:
    return any(directive in text and re.search(pattern, message) for directive, pattern in _PROMISES.items())


def contents(name: str, seed: int, type_: Type, region: Rect) -> NDArray[Any]:
    """Random values that depend on their coordinates alone, so every region of an input agrees."""
    mixed = np.full([1] * max(len(region), 1), zlib.crc32(name.encode()) + (seed << 32), np.uint64)
    for axis, (start, extent) in enumerate(region):
        mixed = mixed + np.arange(start, start + extent).astype(np.uint64).reshape([-1] + [1] * axis)
        for _ in range(2):
            mixed = (mixed ^ (mixed >> 29)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> 32)).reshape([extent for _, extent in reversed(region)])
    if type_.is_bool:
        return np.asarray(mixed & 1 == 1)
    if not wraps(type_):
        return np.asarray((mixed % (2 * INPUT_LIMIT + 1)).astype(np.int64) - INPUT_LIMIT, storage_dtype(type_))
    # A quarter lie next to zero or to the sign bit, where saturation and wrapping show.
    edge = (mixed >> 8) % 5 + (((mixed >> 16) & 1) << (type_.bits - 1)) + np.uint64(2**64 - 2)
    return np.where(mixed >> 62 == 0, edge, mixed).astype(storage_dtype(type_))


def _settle(algorithm: Algorithm, subject: Implementation, run: dict[str, Any]) -> dict[str, Rect] | None:
    """The region of each buffer, once the outputs have grown to a size that the schedule allows."""
    regions = {buffer.name: run[output.func] for output in algorithm.outputs for buffer in output.buffers}
    buffers = [each for each in algorithm.arguments if isinstance(each, BufferParam)]
    for _ in range(_MOST_QUERIES):
        arguments = [
            regions.get(each.name) or run.get(each.name, ((0, 1),) * len(each.dims))
            if isinstance(each, BufferParam)
            else run[each.name]
            for each in algorithm.arguments
        ]
        answer = {
            buffer.name: tuple((start, max(extent, 0)) for start, extent in region)
            for buffer, region in zip(buffers, subject.query(arguments), strict=True)
        }
        if any(math.prod(extent or 1 for _, extent in region) > _MOST_POINTS for region in answer.values()):
            return None
        if all(answer[name] == region for name, region in regions.items()):
            return answer
        regions = {name: answer[name] for name in regions}
    return None


def _check_run(text: str, algorithm: Algorithm, subject: Implementation, run: dict[str, Any]) -> Verdict:
    is_empty = any(extent == 0 for output in algorithm.outputs for _, extent in run[output.func])
    try:
        regions = _settle(algorithm, subject, run)
        if regions is None:
            return Verdict("skipped", "no small size suits the schedule")
        if grown := _needless_growth(text, algorithm, run, regions):
            return Verdict("needless growth", grown)
        return _compare(algorithm, subject, run, regions)
    except Declined as error:
        excused = is_empty or _breaks_a_promise(text, str(error))
        return Verdict("skipped" if excused else "run-time error", str(error))


def _calls_that_halide_serves(text: str, script: Script, frozen: FrozenPipeline) -> list[Call]:
    """Gives each run in which Halide's outputs are right, with the regions that it asked for."""
    import halide

    calls: list[Call] = []
    with suppress(halide.HalideError):
        peer = subjects.build(subjects.HALIDE, text, script, frozen)
        for run in script.runs:
            with suppress(Declined):
                regions = _settle(frozen.algorithm, peer, run)
                if regions is not None and _compare(frozen.algorithm, peer, run, regions).kind == "passed":
                    calls.append((run, regions))
    return calls


def _check_acceptance(
    algorithm: Algorithm, subject: Implementation, run: dict[str, Any], regions: dict[str, Rect]
) -> Verdict:
    try:
        return _compare(algorithm, subject, run, regions)
    except Declined as error:
        return Verdict("stricter than Halide", f"{error}\nwith the regions {regions}")


def _needless_growth(text: str, algorithm: Algorithm, run: dict[str, Any], regions: dict[str, Rect]) -> str:
    output, *others = algorithm.outputs
    asked, answered = run[output.func], regions[output.buffers[0].name]
    directives = [line for line in text.split("\n") if line.startswith(output.func + ".")]
    is_plain = not others and len(algorithm.by_name[output.func].stages) == 1 and all(extent for _, extent in asked)
    if is_plain and asked != answered and not any(map(_MAY_GROW.search, directives)):
        return f"a guarded output grew\nfrom {asked} to {answered}"
    return ""


def _compare(algorithm: Algorithm, subject: Implementation, run: dict[str, Any], regions: dict[str, Rect]) -> Verdict:
    rng = Random(run["seed"])
    owners = {buffer.name: output.func for output in algorithm.outputs for buffer in output.buffers}
    arguments: list[BufferArgument | float] = []
    given: dict[str, Any] = {}
    memory: dict[str, GuardedArray] = {}
    for each in algorithm.arguments:
        name = each.name
        if not isinstance(each, BufferParam):
            arguments.append(given.setdefault(name, run[name]))
            continue
        region = regions[name] if name in owners else run.get(name, regions[name])
        any_stride = bool(each.dims) and each.dims[0].stride is None
        is_packed = len(each.dims) > 1 and each.dims[1].stride is not None
        shape = tuple(extent for _, extent in reversed(region))
        # The buffers of a Tuple must share their strides, so they share a seed.
        layout = Random(f"{run['seed']} {owners[name]}") if name in owners else rng
        memory[name] = GuardedArray(layout, shape, storage_dtype(each.type), any_stride, is_packed)
        arguments.append(BufferArgument(memory[name].array, tuple(start for start, _ in region)))
        if name not in owners:
            margin = 0 if name in run else _MARGIN
            wider = tuple((start - margin, extent + 2 * margin) for start, extent in region)
            values = contents(name, run["seed"], each.type, wider)
            memory[name].array[...] = values[tuple(slice(margin, margin + extent) for extent in shape)]
            given[name] = values, tuple(start for start, _ in wider)

    found = subject.run(arguments)
    expected = evaluate(algorithm, given, [regions[output.buffers[0].name] for output in algorithm.outputs])
    for name, ours, right in zip(owners, found, expected, strict=True):
        if difference := _difference(name, regions[name], ours, right):
            return Verdict("wrong value", f"{difference}\nwith the regions {regions}")
    for name, guarded in memory.items():
        if not guarded.untouched_outside():
            return Verdict("stray write", f"outside the elements of a buffer\n{name}, with the regions {regions}")
    return Verdict("passed", compared=1)


def _difference(name: str, region: Rect, found: NDArray[Any], expected: NDArray[Any]) -> str:
    if found.dtype == np.bool_:
        found = found.view(np.uint8)  # junk that was never overwritten must not pass for true
    wrong: Sequence[Any] = list(np.argwhere(found != expected))
    if not wrong:
        return ""
    first = tuple(wrong[0])
    point = [int(at) + start for at, (start, _) in zip(first[::-1], region, strict=True)]
    return f"{name}{point} is {found[first]} and should be {expected[first]}; {len(wrong)} of {found.size} differ"
