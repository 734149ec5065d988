"""Runs a built library and compares what it computes with the reference evaluator, which reads no schedule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from farm.compiler.autodiff.fitting import Fitting
from farm.compiler.ir.schedule import Schedule
from farm.compiler.ir.stmt import Failure
from farm.compiler.options import Options
from farm.execute.arguments.calls import CallSpec
from farm.execute.arguments.samples import Samples
from farm.execute.arguments.solver import Refused, SizeSolver, Solution, TooLarge, lowered_for_paths, lowered_for_sizes
from farm.execute.check.checker import Checker, CheckFailure, Inconclusive, Undecided
from farm.execute.check.coverage import Coverage
from farm.execute.check.evidence import Mismatch, SampleRun
from farm.execute.check.gradients import Findings, against_differences
from farm.execute.check.result import Check
from farm.plugins.contracts import Library, RunError
from farm.plugins.discovery import backend_for, device_running, runner_for
from farm.project import Tolerance

# A library that returns one of these whatever it is given has a wrong schedule.
_SCHEDULE_ERRORS = (Failure.FOLD_TOO_SMALL, Failure.STORAGE_BOUND_TOO_SMALL, Failure.SPLIT_FACTOR)


@dataclass(frozen=True)
class CheckOutcome:
    check: Check
    awaits_tools: bool = False  # installing something could change it
    warnings: tuple[str, ...] = ()
    sample_run: SampleRun | None = None
    mismatch: Mismatch | None = None


def check_build(
    whole: Library,
    parts: Sequence[Library],
    schedules: Sequence[Schedule],
    samples: Samples,
    tolerance: Tolerance,
    fittings: Sequence[Fitting] = (),
) -> CheckOutcome:
    """Checks each version by its own name. The one that the library would choose here is also called through it.

    A gradient has `fittings`, one for each version, and is also compared with finite differences of their pipelines.
    """

    def check(at: int, library: Library, dispatcher: Options | None = None) -> CheckOutcome:
        machine = backend_for(library.target).machine(library.target)
        found = against_differences(fittings[at], library.algorithm, machine, samples) if fittings else Findings()
        if found.wrong:
            return CheckOutcome(Check("failed", found.wrong))
        outcome = check_library(library, schedules[at], samples, tolerance, dispatcher=dispatcher, calls=found.calls)
        return replace(outcome, check=found.added_to(outcome.check))

    if len(parts) == 1:
        return check(0, whole)
    usual = runner_for(whole.target)
    runnable = [part for part in parts if usual and usual.handles(part.target) and not usual.missing(part.target)]
    results = {}
    for at, part in enumerate(parts):
        dispatcher = whole.options if runnable and part is runnable[0] else None
        results[part.options.target_name] = check(at, part, dispatcher)
    return CheckOutcome(
        combined({name: result.check for name, result in results.items()}),
        any(result.awaits_tools for result in results.values()),
        tuple(dict.fromkeys(warning for result in results.values() for warning in result.warnings)),
        next((result.sample_run for result in results.values() if result.sample_run), None),
        next((result.mismatch for result in results.values() if result.check.status == "failed"), None),
    )


def combined(checks: Mapping[str, Check]) -> Check:
    """Gives the check of a library from those of its versions. It passes only if they all do."""
    name = min(checks, key=lambda name: ("failed", "skipped", "passed").index(checks[name].status))
    deciding = checks[name]
    unrun = [
        f"the version for {name} was not checked: {c.reason}" for name, c in checks.items() if c.status == "skipped"
    ]
    reason = f"in the version for {name}, {deciding.reason}" if deciding.status == "failed" else "\n".join(unrun)
    # The runner and sizes are those of a version that ran, if any did.
    ran = min([deciding, *checks.values()], key=lambda check: (not check.sizes, not check.runner))
    return replace(
        ran,
        status=deciding.status,
        reason=reason or None,
        max_error=max((check.max_error for check in checks.values() if check.max_error is not None), default=None),
        note="\n".join(dict.fromkeys(check.note for check in checks.values() if check.note)) or None,
        versions={name: check.stated() for name, check in checks.items()},
    )


def check_library(
    library: Library,
    schedule: Schedule,
    samples: Samples,
    tolerance: Tolerance,
    quick: bool = False,
    dispatcher: Options | None = None,
    calls: Sequence[CallSpec] = (),
) -> CheckOutcome:
    """Checks one version, and also calls it through the function that `dispatcher` names, if any.

    A `quick` check runs only an awkward size and the branches, for code that gets a full one before it ships.
    `calls` are made besides those that the check chooses, and must be accepted.
    """
    if (runner := runner_for(library.target)) is None:
        return CheckOutcome(Check("skipped", f"nothing on this machine can run {library.options.target_name}"), True)
    device, algorithm = device_running(library.target), library.algorithm
    base = Check("skipped", runner=runner.name, emulated=runner.emulated, device=device.name if device else None)
    if missing := runner.missing(library.target):
        return CheckOutcome(replace(base, reason=missing), True)
    if symbols := library.extern_symbols():
        reason = f"it calls the C function {symbols[0]}, which only your program can supply"
        return CheckOutcome(replace(base, reason=reason))
    lower = lowered_for_sizes if quick else lowered_for_paths
    lowered = lower(algorithm, schedule, backend_for(library.target).machine(library.target), library.options)
    checker = Checker(library, lowered.entry, runner, samples, tolerance)
    coverage = Coverage(solver := SizeSolver(algorithm, schedule, lowered, samples.scalars), checker)
    try:
        with closing(checker.open()):
            coverage.run_all(quick)
            for call in calls:
                if refusal := solver.refusal(call):
                    raise CheckFailure(f"it refuses {call}, though its pipeline takes those sizes: {refusal}")
                with suppress(Refused):
                    checker.run(Solution(call, solver.paths.trace(call), solver.usual(call.scalars)))
            if dispatcher:
                checker.run_first_through(dispatcher)
            count = None if quick else checker.count()
    except Refused as error:
        return CheckOutcome(_refused(base, error, samples))
    except (CheckFailure, RunError) as error:
        failed = checker.record(replace(base, status="failed", reason=str(error)))
        mismatch = error.mismatch if isinstance(error, CheckFailure) else None
        return CheckOutcome(failed, sample_run=checker.sample_run, mismatch=mismatch)
    is_complete = quick or not coverage.unrun
    check = replace(
        base,
        status="passed" if is_complete else "skipped",
        reason=None if is_complete else "\n".join(dict.fromkeys(coverage.unrun.values())),
        note="\n".join(coverage.notes) or None,
        count=count,
    )
    return CheckOutcome(
        checker.record(check), warnings=tuple(dict.fromkeys(coverage.warnings)), sample_run=checker.sample_run
    )


def _refused(base: Check, refusal: Refused, samples: Samples) -> Check:
    """Where the user chose the arguments, a refusal of them is a failure."""
    if isinstance(refusal, TooLarge):
        return replace(base, reason=f"even its smallest call is too large to check: {refusal}")
    if isinstance(refusal, Undecided):
        return replace(base, reason=f"{refusal}. Use strict_float, or allow more `outliers` under `tolerance`.")
    if refusal.code in _SCHEDULE_ERRORS:
        return replace(base, status="failed", reason=f"it returns error {refusal.code} at every size: {refusal}")
    if samples.given and not isinstance(refusal, Inconclusive):
        return replace(base, status="failed", reason=f"it refuses the manifest's `inputs`: {refusal}")
    fix = "Give it estimates, or samples under `inputs`."
    return replace(base, reason=f"no size and input that farm tried would do ({refusal}). {fix}")
