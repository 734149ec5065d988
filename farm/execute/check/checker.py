"""Runs a library on one call's arguments, and judges what it gives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from farm.compiler.codegen.launches import FALL_BACK
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import BufferParam
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.stmt import Failure
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.arguments.entry import EntryChecks
from farm.compiler.options import Options
from farm.compiler.reference import NotEvaluable
from farm.execute.arguments.calls import CallSpec, Valuation
from farm.execute.arguments.inputs import OTHER_DISTRIBUTIONS, InputData, arguments_of, filled
from farm.execute.arguments.layout import buffers_of, span_of
from farm.execute.arguments.samples import Samples
from farm.execute.arguments.solver import Refused, Solution, TooLarge
from farm.execute.check.compare import (
    EXACT,
    Allowance,
    Difference,
    allowance_for,
    compare,
    errors_between,
    telling_share,
)
from farm.execute.check.evidence import Mismatch, SampleRun, mismatch_of
from farm.execute.check.expected import Expected
from farm.execute.check.result import Check, CountRecord, OutputErrors
from farm.host_system import memory_limit
from farm.plugins.contracts import CallArguments, CountingSession, Library, RunError, Session, SessionRunner
from farm.project import Tolerance

# What a call of ordinary importance may cost. Each is a few seconds at most.
_NATIVE_INSTRUCTIONS, _GPU_INSTRUCTIONS, _EMULATED_OPERATIONS, REFERENCE_EFFORT = 1e10, 2e9, 6e7, 3e9
_MOST_BYTES = 320 << 20  # of a call's buffers, which a run holds several copies of
_COPIES = 8
_TELLING, _FEWEST_TO_TELL = 0.1, 16  # the share of an output that should vary, if it has that many points
_IDLE, _SEARCHING = 0.05, 0.1  # the activity that an operation needs, and the importance of finding more
_MOST_SAMPLE_CHOICES = 16
_DECLINED = (
    *(Failure.BOUNDS_TOO_SMALL, Failure.CONSTRAINTS_SHRINK, Failure.CONSTRAINT_VIOLATED),
    *(Failure.SPECIALIZE_FAIL, Failure.ALLOCATION_TOO_LARGE),
)


class CheckFailure(Exception):
    """The library gave a wrong result, returned an error or crashed."""

    def __init__(self, message: str, mismatch: Mismatch | None = None) -> None:
        super().__init__(message)
        self.mismatch = mismatch


class _Mismatch(CheckFailure):
    """An output is wrong at a point whose value is defined."""


class Inconclusive(Refused):
    """The call ran, but with these inputs no result could be called wrong."""


class Undecided(Inconclusive):
    """Rounding accounts for the differences, but they are so many and so large that the output shows nothing."""


class _OutputBuffer(NamedTuple):
    output: int
    element: int  # of the output's Tuple
    param: BufferParam
    allowance: Allowance | None  # None if it must match exactly


@dataclass(frozen=True)
class _Prepared:
    call: CallSpec
    contents: InputData
    arguments: CallArguments
    expected: Expected


class Checker:
    """Runs calls in one session on a library, compares their outputs with the reference, and keeps a record."""

    def __init__(
        self, library: Library, entry: EntryChecks, runner: SessionRunner, samples: Samples, tolerance: Tolerance
    ) -> None:
        self._answer = entry.query_answer
        # Bounds that come from floats may round the other way in the built code.
        self._has_exact_bounds = not any(e.type.is_float for e in nodes(entry.needed))
        self.library, self.runner, self.samples = library, runner, samples
        self.algorithm = algorithm = library.algorithm
        self._buffers = [
            _OutputBuffer(at, element, buffer, allowance_for(algorithm, output.func, element, tolerance))
            for at, output in enumerate(algorithm.outputs)
            for element, buffer in enumerate(output.buffers)
        ]
        self._contents = [InputData()]  # each call is run with all of these
        self.trusted: tuple[CallSpec, InputData] | None = None  # inputs that are known to be valid, as samples are
        self.unvaried = {buffer.name for buffer in algorithm.output_buffers}  # no run has made these vary yet
        self._dsp_calls = 0
        self.sample_run: SampleRun | None = None  # the first on the whole of every sample
        self._first: _Prepared | None = None
        self._compared: list[tuple[CallSpec, list[tuple[_OutputBuffer, Difference]]]] = []

    def open(self) -> Session:
        """Opens the session that every call is made in, for the caller to close."""
        self._session = self.runner.open_session(self.library)
        return self._session

    def record(self, check: Check) -> Check:
        """Adds the sizes that were run and the largest errors that were seen."""
        compared = [each for _, outputs in self._compared for each in outputs]
        inexact: dict[str, OutputErrors] = {}
        for buffer in self._buffers:
            if (allowed := buffer.allowance) and (own := [found for each, found in compared if each is buffer]):
                inexact[buffer.param.name] = {
                    "tolerance": {"relative": allowed.relative, "steps": allowed.steps, "outliers": allowed.outliers},
                    "max_error": max(found.max_error for found in own),
                    "max_relative_error": max(found.max_relative_error for found in own),
                    "outliers": max(found.outliers for found in own),
                }
        max_error = max((found.max_error for _, found in compared), default=None)
        sizes = [call.extents() for call, _ in self._compared]
        return replace(check, sizes=sizes, max_error=max_error, outputs=inexact or None)

    def run(self, found: Solution, importance: float = 1, explore: bool = False) -> None:
        """Runs a call on random inputs, or on samples if those are refused. Raises Refused if nothing ran.

        `importance` scales what it may cost. With `explore`, dull outputs and idle operations get other inputs too.
        """
        refusals: list[Refused] = []
        done: list[_Prepared] = []

        def attempt(contents: InputData) -> None:
            try:
                done.append(self._run(found, contents, importance))
            except TooLarge:
                raise
            except Refused as refusal:
                refusals.append(refusal)

        for contents in self._contents:
            attempt(contents)
        for contents in self._substitutes():
            # Other random values could only hide that rounding decides the output.
            if done or (isinstance(refusals[0], Undecided) and not contents.sampled):
                break
            attempt(contents)
        if not done:
            raise refusals[0]
        if self._first is done[0]:
            self._contents = [done[0].contents]
        for contents in self._livelier(done) if explore else ():
            self._contents.append(contents)
            with suppress(Refused):
                self._run(found, contents, importance)
        for contents in self._waking(done[0]) if explore else ():
            with suppress(Refused):
                self._run(found, contents, importance)

    def run_samples(self, found: Solution, importance: float) -> None:
        self._run(found, InputData(frozenset(self.samples.arrays)), importance)

    def run_first_through(self, function: Options) -> None:
        """Makes the first call again, through another of the library's functions."""
        assert self._first
        options = replace(
            self.library.options, name=function.name, cxx_abi=function.cxx_abi, namespaces=function.namespaces
        )
        library = replace(self.library, options=options, is_exported=True)
        with closing(self.runner.open_session(library)) as session:
            self._call(session, self._first)

    def check_query(self) -> None:
        """Checks that the built code answers a bounds query as the compiler meant it to."""
        if not (self._first and self.library.options.bounds_query):
            return
        value = Valuation(self.algorithm, self._first.call)
        fields = [value.number(e) for e in self._answer]
        try:
            regions = self._session.query(self._first.arguments)
        except RunError as error:
            if error.code in _DECLINED:
                return
            raise CheckFailure(str(error)) from None
        got, right = [side for region in regions for side in region], list(zip(fields[::3], fields[1::3], strict=True))
        if got != right and self._has_exact_bounds:
            raise CheckFailure(f"a bounds query gives the (min, extent) pairs {got}, and should give {right}")

    def check_offloading(self) -> None:
        """Right values show nothing of a DSP's code unless that has run."""
        if self.library.offloads and not self._dsp_calls:
            raise CheckFailure("the DSP ran none of its code")

    def count(self) -> CountRecord | None:
        """Counts what the first call executes, if the session can. That never fails a check."""
        if not isinstance(self._session, CountingSession) or not self._first:
            return None
        try:
            count = self._session.count(self._first.arguments)
        except (RunError, HalideError) as error:
            return {"reason": str(error)}
        record: CountRecord = {"executed": count.executed, "unit": count.unit}
        return {**record, "on_dsp": count.on_dsp} if self.library.offloads else record

    def _substitutes(self) -> Iterator[InputData]:
        """Gives inputs to try in place of refused ones: as few samples as will do, and then other random values."""
        names = list(self.samples.arrays)
        subsets = (chosen for size in range(1, len(names)) for chosen in itertools.combinations(names, size))
        choices = [InputData(frozenset(chosen)) for chosen in (*itertools.islice(subsets, _MOST_SAMPLE_CHOICES), names)]
        choices += [InputData(distribution=each) for each in OTHER_DISTRIBUTIONS[:-1]]
        return (contents for contents in choices if contents not in self._contents)

    def _livelier(self, done: Sequence[_Prepared]) -> list[InputData]:
        """Finds, for each output that these runs left nearly constant, the inputs that make it vary most."""
        first = done[0]

        def liveliness(prepared: _Prepared, buffer: _OutputBuffer) -> float:
            values, before = (each.expected.right(buffer.output, buffer.element) for each in (prepared, first))
            is_new = bool(np.any(np.isfinite(values) & (values != before)))
            if values.size < _FEWEST_TO_TELL:
                return is_new
            return max(telling_share(values, buffer.param.type), is_new / values.size)

        dull = {buffer: max(liveliness(prepared, buffer) for prepared in done) for buffer in self._buffers}
        self.unvaried -= {buffer.param.name for buffer, share in dull.items() if share}
        best: dict[object, InputData] = {}
        others = [replace(first.contents, distribution=each) for each in OTHER_DISTRIBUTIONS]
        for contents in (*others, InputData(frozenset(self.samples.arrays))):
            dull = {key: share for key, share in dull.items() if share < _TELLING}
            if not dull or contents in self._contents:
                continue
            with suppress(Refused):
                prepared = self._prepare(first.call, contents, 1)
                better = {key: share for key in dull if (share := liveliness(prepared, key)) > dull[key]}
                if better and not self._newly_undefined(prepared):
                    dull |= better
                    best |= dict.fromkeys(better, contents)
                    self.unvaried -= {buffer.param.name for buffer in better}
        return list(dict.fromkeys(best.values()))

    def _waking(self, first: _Prepared) -> list[InputData]:
        """Finds, for each operation that this run left idle, the inputs that give it most to do."""
        idle, best = first.expected.activity(), dict[Expr, InputData]()
        for contents in (replace(first.contents, distribution=each) for each in OTHER_DISTRIBUTIONS[:-1]):
            if idle := {e: share for e, share in idle.items() if share < _IDLE}:
                with suppress(Refused):
                    prepared = self._prepare(first.call, contents, _SEARCHING)
                    shares = prepared.expected.activity()
                    better = {e: shares[e] for e in idle if shares.get(e, 0) > 2 * idle[e]}
                    has_promises = any(e.op is Op.PROMISE_CLAMPED for e in shares)
                    if better and not (has_promises and self._newly_undefined(prepared, only_promises=True)):
                        idle |= better
                        best |= dict.fromkeys(better, contents)
        return [contents for contents in dict.fromkeys(best.values()) if contents not in self._contents]

    def _prepare(self, call: CallSpec, contents: InputData, importance: float) -> _Prepared:
        arrays = filled(self.algorithm, call, self.samples, contents)
        try:
            expected = Expected(self.algorithm, call, arrays, REFERENCE_EFFORT * importance)
        except NotEvaluable as error:
            raise TooLarge(error.message) from None
        return _Prepared(call, contents, arguments_of(self.algorithm, call, arrays), expected)

    def _run(self, found: Solution, contents: InputData, importance: float) -> _Prepared:
        self._require_affordable(found, importance)
        calls_before = len(self._compared)
        try:
            prepared = self._prepare(found.call, contents, importance)
            self.trusted = self.trusted or (found.call, contents)
            self._compared.append((found.call, []))
            try:
                self._call(self._session, prepared)
            except CheckFailure as failure:
                # Inputs for which the language defines no result prove nothing against a library.
                if cause := self._newly_undefined(prepared, only_promises=isinstance(failure, _Mismatch)):
                    raise Inconclusive(f"with farm's inputs {cause}") from None
                raise
        except (Refused, MemoryError) as error:
            del self._compared[calls_before:]
            raise error if isinstance(error, Refused) else TooLarge("it needs more than the job's `memory`") from None
        self._first = self._first or prepared
        return prepared

    def _require_affordable(self, found: Solution, importance: float) -> None:
        trace, limit = found.trace, memory_limit()
        size = sum(span_of(found.call.shapes[b.name]) * b.type.bytes for b in buffers_of(self.algorithm))
        most = _MOST_BYTES if limit is None or importance > 1 else min(_MOST_BYTES, limit // (4 * _COPIES))
        if size > most * min(importance, 2) or trace.heap_bytes > 3 * most:
            raise TooLarge("it takes too much memory")
        instructions = (_GPU_INSTRUCTIONS if self.library.options.gpu else _NATIVE_INSTRUCTIONS) * min(importance, 4)
        operations = _EMULATED_OPERATIONS * importance
        if (trace.operations > operations) if self.runner.emulated else (trace.instructions > instructions):
            raise TooLarge(f"it would take too long under {self.runner.name}")

    def _newly_undefined(self, prepared: _Prepared, only_promises: bool = False) -> str | None:
        found = [
            each
            for each in prepared.expected.undefined().items()
            if each[0].op is Op.PROMISE_CLAMPED or not only_promises
        ]
        return next((cause for e, cause in found if e not in self._harmless), None)

    @cached_property
    def _harmless(self) -> set[Expr]:
        """Finds the operations that are undefined even for trusted inputs, as in a select's arm that is not chosen."""
        assert self.trusted
        try:
            found = self._prepare(*self.trusted, math.inf).expected.undefined()
        except Refused:
            return set()
        return {e for e in found if e.op is not Op.PROMISE_CLAMPED or self.trusted[1].sampled}

    def _call(self, session: Session, prepared: _Prepared) -> None:
        call, expected = prepared.call, prepared.expected
        try:
            result = session.run(prepared.arguments)
        except RunError as error:
            raise CheckFailure(f"{error} The call had {call}.") from None
        self._dsp_calls += result.dsp_calls
        if result.code == FALL_BACK:
            raise CheckFailure("it could not use the DSP. To hear why, build this version's target alone.")
        is_foreseen: dict[int, bool] = {
            Failure.REQUIREMENT: expected.is_whole,
            Failure.OUT_OF_BOUNDS: self._has_exact_bounds,
        }
        if result.code in _DECLINED or not is_foreseen.get(result.code, True):
            raise Refused(result.message, result.code)
        if result.code:
            raise CheckFailure(f"it returned error {result.code} for {call}: {result.message.strip()}")
        sampled = {name: tuple(call.extents()[name]) for name in prepared.contents.sampled}
        if sampled and sampled == self.samples.extents() and call.scalars == self.samples.scalars:
            self.sample_run = self.sample_run or SampleRun(call, result.outputs)
        for at, buffer in enumerate(self._buffers):
            arrays = [result.outputs[at]]
            for repeat in result.repeats:
                if (is_changed := _bits(repeat[at]) != _bits(arrays[0])).any():
                    expected.include(buffer.output, np.unravel_index(np.argmax(is_changed), arrays[0].shape))
                    arrays.append(repeat[at])
            for array in arrays:
                self._judge(prepared, buffer, array)

    def _judge(self, prepared: _Prepared, buffer: _OutputBuffer, array: NDArray[Any]) -> None:
        (output, element, param, allowance), expected, name = buffer, prepared.expected, buffer.param.name
        got, right = expected.taken_from(array, output, element), expected.right(output, element)
        allowed, unexplained = allowance or EXACT, partial(expected.unexplained, output, element)
        found, undefined, defined = compare(got, right, param.type, replace(allowed, rounding=0), unexplained), {}, 1.0
        if found.worst is not None:
            undefined = {e: cause for e, cause in expected.undefined().items() if e.op is not Op.PROMISE_CLAMPED}
            try:
                is_free = expected.undefined_points(output, element, undefined, errors_between(got, right) > 0)
            except (Refused, NotEvaluable):  # undefined values decide what is required or read
                is_free = np.ones(right.size, bool)
            got, defined = np.where(is_free, right, got), 1 - is_free.mean()
            found = compare(got, right, param.type, allowed, unexplained)
        self._compared[-1][1].append((buffer, found))
        if found.is_undecided:
            raise Undecided(f"the rounding of floats alone decides much of {name}")
        if found.worst is not None:
            point = ", ".join(map(str, expected.point(output, found.worst)))
            advice = " Floats feed it, but rounding explains less than that. To allow more, set `tolerance`."
            raise _Mismatch(
                f"{name} does not match the reference: {found.outliers} of {right.size} values differ; at ({point}) it"
                f" is {got[found.worst]} and should be {right[found.worst]}. The call had {prepared.call}."
                + (advice if allowance else ""),
                mismatch_of(expected, output, element, param, array, found),
            )
        if defined < _TELLING:
            raise Inconclusive(f"with farm's inputs {next(iter(undefined.values()))}")


def _bits(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(f"u{array.itemsize}")
