"""Decides which calls a check makes, so that every path through the library is run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from farm.compiler.errors import Location
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import ScalarParam
from farm.compiler.ir.expr import Expr, Op, buffer_field
from farm.compiler.ir.schedule import Schedule
from farm.compiler.ir.types import I32
from farm.compiler.ir.walk import nodes
from farm.execute.arguments.calls import CallSpec, Dim, extents_of, spelled
from farm.execute.arguments.inputs import InputData
from farm.execute.arguments.paths import CodePath
from farm.execute.arguments.problem_size import ProblemSizer
from farm.execute.arguments.proportions import SMALL, definition_roots
from farm.execute.arguments.samples import other_scalars, usual_scalars
from farm.execute.arguments.small_sizes import SCALES, SmallSizes
from farm.execute.arguments.solver import Refused, SizeHint, SizeSolver, Solution, TooLarge, Unsolved, lowered_for_sizes
from farm.execute.check.blame import culprit_in
from farm.execute.check.checker import Checker, Inconclusive, Undecided
from farm.execute.check.promises import check_promises

# How much more or less than an ordinary call one may cost.
_ESSENTIAL, _OPTIONAL = 30.0, 0.1
_SMALL_WORK = 12_000_000  # evaluations of definitions, past which a costly pipeline gets fewer tiles
_GROWTH = (4, 16)
_MOST_HALVINGS = 24
_OVERLAPPING_STRIDE = 257
_LARGE = 1 << 20  # points of an output


class Coverage:
    """Makes a check's calls. Each step raises CheckFailure if the library is wrong."""

    def __init__(self, solver: SizeSolver, checker: Checker) -> None:
        self._solver, self._checker, self._samples = solver, checker, checker.samples
        self._known = solver.proportions
        self._small = SmallSizes(solver, self._samples.scalars)
        self._base = self._small.awkward(SCALES[0])  # `start` settles these two
        self._taken: set[CodePath] = set()
        self._ways: dict[tuple[Expr, ...], SizeHint] = {}  # a small call that meets each set of guards
        self._calls: list[CallSpec] = []
        self._is_partial = False  # the estimated size was too large to run
        self.unrun: dict[CodePath | None, str] = {}  # what should have been run and was not
        self.warnings: list[str] = []
        self.notes: list[str] = []

    def run_all(self, quick: bool) -> None:
        if not quick:
            check_promises(self._solver, self._samples.scalars, [*self._samples.given, *self._estimated_scalars()])
        self.start()
        self.run_branches()
        if not quick:
            self.run_samples()
            self.run_shapes()
            self.run_estimates()
            self.run_large()
            self.run_other_scalars()  # last, so that the inputs it adds are not run at the large sizes
            self._checker.check_query()
        if not self.unrun:
            self._checker.check_offloading()

    def start(self) -> None:
        """Runs random inputs at an awkward size. Raises Refused if the library takes none."""
        algorithm, samples = self._solver.algorithm, self._samples
        given = [name for name in samples.given if name in samples.scalars]
        if samples.given:
            with suppress(Refused):
                found = self._solver.solve(self._base, kept=given)
                self._checker.trusted = found.call, InputData(frozenset(samples.arrays))
        refusals = []
        for kept in dict.fromkeys([(), *((name,) for name in given), tuple(given)]):
            known = {name: value for name, value in samples.scalars.items() if name in kept or name not in given}
            self._small = SmallSizes(self._solver, usual_scalars(algorithm, known))
            for scale in SCALES:
                self._base = self._small.awkward(scale)
                try:
                    found = self._solver.solve(self._base, kept=kept, odd=True)
                    if self._solver.work(found.call) > _SMALL_WORK and scale in SCALES[:-2]:
                        continue
                    self._run(found, _ESSENTIAL if scale is SCALES[-1] else 1, explore=True)
                except Refused as refusal:
                    refusals.append(refusal)
                    if isinstance(refusal, Undecided):
                        break
                else:
                    self._base = replace(self._base, scalars=found.call.scalars)
                    return
        if not samples.arrays:
            raise refusals[0]
        # A sample may be valid only at its own size.
        found = ProblemSizer(self._solver, samples.scalars, samples.extents(), {}).solve(given)
        self._run(found, _ESSENTIAL, explore=True)
        self._base = found.hint

    def run_samples(self) -> None:
        """Runs the samples, whole if there is time and otherwise cropped. Raises Refused if they are not taken."""
        samples, found = self._samples, None
        if not samples.given:
            return
        if samples.arrays:
            with suppress(TooLarge):
                whole = ProblemSizer(self._solver, samples.scalars, samples.extents(), {}).solve(samples.given)
                self._checker.run_samples(whole, 1)
                found = whole
        if found is None:
            kept = [name for name in samples.given if name in samples.scalars]
            try:
                found = self._solver.solve(replace(self._base, scalars=samples.scalars), kept=kept, odd=True)
                self._checker.run_samples(found, _ESSENTIAL)
            except TooLarge as error:
                self.unrun[None] = f"farm did not run the manifest's `inputs`: {error}"
                return
        # Samples can reach a branch that farm finds no way into.
        self.unrun = {path: cause for path, cause in self.unrun.items() if path not in found.trace.taken}

    def run_branches(self) -> None:
        """Runs each side of every choice that the arguments alone make."""
        for path in self._solver.paths.all:
            if path.kind in ("branch", "switch") and path not in self._taken:
                bases = [self._base, self._usual(), self._small.smallest(self._base)]
                bases += [replace(self._base, scalars=self._samples.scalars)] * bool(self._samples.given)
                self._reach(path, [(base, ()) for base in bases])

    def run_shapes(self) -> None:
        """Runs the sizes and layouts that go wrong in their own ways, and then any that reach more of the loops."""
        hints = list(self._layouts(self._base))
        if self._checker.runner.emulated:
            # An emulator has time for only a few rows of the estimated width.
            usual = self._usual()
            widths = {dim: usual.extents[dim] for dim in self._large_dims(usual)[:1] if dim not in self._known.picked}
            hints.append(self._solver.resized(self._small.smallest(self._base), widths))
        for hint in hints:
            with suppress(Refused):
                self._run(self._solver.solve(hint))
        for guards, way in list(self._ways.items()):
            for hint in self._variations(way, guards):
                if all(path in self._taken for path in self._solver.paths.all if path.guards == guards):
                    break
                with suppress(Refused):
                    if (found := self._solver.solve(hint, guards)).trace.taken - self._taken:
                        self._run(found, _OPTIONAL)

    def run_estimates(self) -> None:
        if not self._known.estimates and not self._estimated_scalars():
            return
        problem = ProblemSizer(self._solver, {**self._base.scalars, **self._estimated_scalars()}, {}, {})
        try:
            found = problem.solve([])
        except TooLarge as error:
            self._warn_of_large_buffers(problem)
            return self._run_in_part(problem.hint, error)
        except Refused as refusal:
            return self._warn_of_estimates(problem.hint, f"No size near them is accepted: {refusal}")
        is_refused = not self._is_as_estimated(found.call)
        if is_refused:
            self._warn_of_estimates(problem.hint, f"The nearest call that it accepts has {found.call}")
        if not self._known.estimates or (self._checker.runner.emulated and not is_refused):
            return
        try:
            self._run(found)
        except TooLarge as error:
            self._run_in_part(found.hint, error)
        except Refused as refusal:
            if refusal.code:
                self._warn_of_estimates(problem.hint, str(refusal))
            elif type(refusal) is Inconclusive:
                self.unrun[None] = f"the estimated size showed nothing: {refusal}. Give it samples under `inputs`."
            else:
                self.notes.append(f"the estimated size was not run: {refusal}")

    def run_large(self) -> None:
        """Runs the paths that only large outputs take. With no estimates, native code gets one large call anyway."""
        usual, rows = self._usual(), [dim for dim in self._known.groups() if self._known.usual[dim] > SMALL][:1]
        # Rows that are all aligned, and yet end in a tail.
        widths = {dim: max(usual.extents[dim], 2048) // 64 * 64 + 16 for dim in rows}
        fixed = [arith.eq(buffer_field(Op.BUFFER_EXTENT, *dim), width) for dim, width in widths.items()]
        for path in self._solver.paths.all:
            if path.kind == "streaming" and path not in self._taken:
                wide = self._solver.resized(self._base, widths)
                self._reach(path, [(wide, fixed), (usual, ()), (self._base, ()), (self._overlapping(wide), fixed)])
        outputs = [buffer.name for buffer in self._solver.algorithm.output_buffers]
        largest = max(math.prod(extents_of(call.shapes[name])) for call in self._calls for name in outputs)
        if largest < _LARGE and not self._known.estimates and not self._checker.runner.emulated:
            with suppress(Refused):
                self._run(ProblemSizer(self._solver, self._base.scalars, {}, {}).solve([]), _OPTIONAL)

    def run_other_scalars(self) -> None:
        """Runs each branch with other scalars, since the usual ones may idle a stage, as a gain of zero does."""
        algorithm, usual = self._solver.algorithm, self._base.scalars
        others = other_scalars(algorithm, usual)
        # An integer may be a switch that was on, so each also stays as it was once.
        switches = [p.name for p in algorithm.inputs if isinstance(p, ScalarParam) and not p.type.is_float]
        changes = [others, *(others | {name: usual[name]} for name in switches)]
        branches = {path.guards for path in self._taken if path.kind == "branch"}
        ways = {guards: way for guards, way in self._ways.items() if guards in branches}
        for guards, way in ({(): self._base} | ways).items():
            for scalars in (each for each in changes if each != usual):
                with suppress(Refused):
                    found = self._solver.solve(replace(way, scalars=scalars), guards, odd=True)
                    self._run(found, explore=scalars is others and not guards)
        inputs = {param.name for param in algorithm.inputs}
        if any(e.op is Op.CALL and e.name in inputs for e in nodes(definition_roots(algorithm))):
            for output in algorithm.outputs:
                function = algorithm.by_name[output.func]
                if all(value.op is Op.CONST for stage in function.stages for value in stage.values):
                    continue  # as is a gradient's result for an input that the output never reads
                for name in (buffer.name for buffer in output.buffers if buffer.name in self._checker.unvaried):
                    self._warn(
                        output.func,
                        f"{name} was constant for every input that farm tried, so its check shows little."
                        " Give a sample that makes it vary, under `inputs`.",
                    )

    def _usual(self) -> SizeHint:
        return self._solver.usual(self._base.scalars)

    def _overlapping(self, hint: SizeHint) -> SizeHint:
        """Makes the inputs' rows share memory, which is the only way to hold one far larger than the output."""
        known = self._known
        rows = [dim for dim in known.dims if dim not in known.outputs and dim[1] and known.usual[dim] > SMALL]
        last = {name: (name, index) for name, index in rows}
        return replace(hint, strides=dict.fromkeys(last.values(), _OVERLAPPING_STRIDE))

    def _run(self, found: Solution, importance: float = 1, explore: bool = False) -> None:
        if found.call not in self._calls:
            self._checker.run(found, importance, explore)
            self._calls.append(found.call)
        self._taken |= found.trace.taken
        self.unrun = {path: cause for path, cause in self.unrun.items() if path not in self._taken}
        for path in self._solver.paths.all:
            if path in found.trace.taken:
                self._ways.setdefault(path.guards, found.hint)

    def _reach(self, path: CodePath, attempts: Sequence[tuple[SizeHint, Sequence[Expr]]]) -> None:
        """Runs a path, starting from each hint in turn, or else records why it was not run."""
        if self._solver.can_never_hold(path.guards):
            return
        failures: list[Refused] = []
        unrun: list[Refused] = []
        for hint, more in attempts:
            try:
                found = self._solver.solve(hint, (*path.guards, *more), odd=path.kind != "streaming")
            except Refused as refusal:
                failures.append(refusal)
                continue
            try:
                if path in found.trace.taken:
                    is_small = self._solver.work(found.call) < 4 * _LARGE
                    self._run(found, 1 if path.kind == "switch" else _ESSENTIAL, explore=is_small)
                    return
            except Refused as refusal:
                unrun.append(refusal)
        unrun += [each for each in failures if isinstance(each, TooLarge)]
        refused = [each for each in failures if not isinstance(each, Unsolved)]
        if path.kind == "switch":
            return
        if unrun and path.kind == "streaming" and not self._is_partial:
            self.warnings.append(f"{path} were not run, since only a far larger call than is usual takes them.")
        elif unrun or (path.kind == "branch" and failures and not refused):
            self.unrun[path] = f"farm did not run {path}: {(unrun or failures)[0]}"
        elif path.kind == "branch":
            cause = (
                f"The library refuses such calls: {refused[0]}" if refused else "No call that farm found computes it"
            )
            self.warnings.append(f"{f'{path.where}: ' * bool(path.where)}{path.title} never ran. {cause}.")

    def _layouts(self, hint: SizeHint) -> Iterator[SizeHint]:
        return (vary(hint) for vary in (self._small.whole, self._small.smallest, self._small.displaced))

    def _variations(self, hint: SizeHint, guards: Sequence[Expr]) -> Iterator[SizeHint]:
        loose = replace(hint, exact=frozenset())
        yield from self._layouts(loose) if guards else ()
        for factor in _GROWTH:
            for dim in self._known.groups():
                yield self._solver.resized(loose, {dim: hint.extents[dim] * factor + 1})

    def _run_in_part(self, hint: SizeHint, cause: Refused) -> None:
        """Runs each dimension at its full extent while the others are small, and then all as large as time allows."""
        large, self._is_partial = self._large_dims(hint), True
        for dims in dict.fromkeys([*((dim,) for dim in large), tuple(large)]):
            self._run_up_to(self._base, {dim: hint.extents[dim] for dim in dims})
        if not self._checker.runner.emulated:
            self.notes.append(f"the estimated size was run only in part: {cause}")

    def _large_dims(self, hint: SizeHint) -> list[Dim]:
        return [dim for dim in self._known.groups() if hint.extents[dim] > self._base.extents[dim]]

    def _run_up_to(self, hint: SizeHint, extents: Mapping[Dim, int]) -> None:
        for halvings in range(_MOST_HALVINGS):
            halved = {dim: max(extent >> halvings, 1) for dim, extent in extents.items()}
            try:
                return self._run(self._solver.solve(self._solver.resized(hint, halved)))
            except TooLarge:
                continue
            except Refused:
                return

    def _estimated_scalars(self) -> dict[str, float]:
        """Gives the estimates of the scalars that have no sample."""
        params = [param for param in self._solver.algorithm.inputs if param.name not in self._samples.given]
        return {p.name: p.estimate for p in params if isinstance(p, ScalarParam) and p.estimate is not None}

    def _is_as_estimated(self, call: CallSpec) -> bool:
        got = {dim: call.shapes[dim[0]][dim[1]].extent for dim in self._known.estimates}
        return self._estimated_scalars().items() <= call.scalars.items() and all(
            got[dim] == extent if dim in self._known.outputs else got[dim] <= extent
            for dim, extent in self._known.estimates.items()
        )

    def _warn_of_estimates(self, hint: SizeHint, outcome: str) -> None:
        algorithm, program = self._solver.algorithm, self._solver.lowered.ctx

        def accepts(schedule: Schedule) -> bool:
            lowered = lowered_for_sizes(algorithm, schedule, program.machine, program.options)
            solver = SizeSolver(algorithm, schedule, lowered, hint.scalars)
            with suppress(Refused):
                return self._is_as_estimated(ProblemSizer(solver, hint.scalars, {}, {}).solve([]).call)
            return False

        if culprit := culprit_in(self._solver.schedule, accepts):
            func, cause = culprit.func, f"because of {culprit.func}.{culprit.text}"
        else:
            exact = replace(hint, exact=hint.least)
            func, cause = algorithm.outputs[0].func, f"because {self._solver.objection(exact)}"
        text = f"the library refuses its own estimates, {cause}. {outcome}. Change one or the other."
        self._warn(func, text, culprit.record.where if culprit else None)

    def _warn_of_large_buffers(self, problem: ProblemSizer) -> None:
        for name in self._known.buffers if not self._checker.library.options.large_buffers else ():
            if math.prod(extents := problem.hinted(name)) > I32.max:
                text = f"the library refuses its own estimates, because {name} at {spelled(extents)} has 2^31 elements"
                return self._warn(name, f"{text} or more. Add large_buffers to the target, or lower them.")

    def _warn(self, func: str, text: str, where: Location | None = None) -> None:
        functions = self._solver.lowered.ctx.algorithm.by_name
        where = where or (functions[func].where if func in functions else None)
        self.warnings.append(f"{where}: {text}" if where else text)
