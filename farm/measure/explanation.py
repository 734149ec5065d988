"""Shows what the compiler makes of a pipeline, at each level."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from farm.build.worker.stages import StageInfo, loop_nest, stage_graph
from farm.compiler.codegen import llvm
from farm.compiler.compile import compile_to_llvm
from farm.compiler.errors import HalideError
from farm.compiler.ir.printer import format_stmt
from farm.compiler.ir.schedule import CacheWrite, Derived, PackProducts, RFactor, SplitSelection, SplitWindow
from farm.compiler.ir.stmt import Stmt
from farm.compiler.lower.arguments.smallest import smallest_outputs, spelled
from farm.compiler.lower.nest.build import build_nest
from farm.compiler.lower.passes import PASSES
from farm.compiler.schedule_text import schedule_source
from farm.execute.arguments.problem_size import usual_call
from farm.execute.pipeline import ScheduledPipeline
from farm.measure.advice import Advice, advise
from farm.measure.placement import placement
from farm.plugins.discovery import backend_for
from farm.project import suggest

VIEWS = ("nest", "schedule", "graph", "stmt", "llvm", "asm")
PASS_NAMES = tuple(step.__name__ for step in (build_nest, *PASSES))


@dataclass(frozen=True)
class Explanation:
    views: dict[str, str]
    smallest: dict[str, list[int | None]]  # each output's extents; None where one depends on another argument
    warnings: list[Advice]
    transformations: list[str]

    def __str__(self) -> str:
        lines = [f"The smallest {name} is {spelled(extents)}." for name, extents in self.smallest.items() if extents]
        return "\n".join([*self.views.values(), *self.transformations, *lines, *map(str, self.warnings)])


def chosen_views(views: Collection[str], after: str | None) -> tuple[str, ...]:
    """Gives the views to show. Raises HalideError for an unknown view or pass."""
    for view in views:
        if view not in VIEWS:
            raise HalideError(f"There is no view `{view}`. {suggest(view, VIEWS, 'views')}")
    if after is not None and after not in PASS_NAMES:
        raise HalideError(f"There is no pass `{after}`. In order, they are {', '.join(PASS_NAMES)}.")
    return tuple(dict.fromkeys([*views, *(["stmt"] if after else [])])) or ("nest",)


def run_explanation(pipeline: ScheduledPipeline, views: Collection[str], after: str | None, owner: str) -> Explanation:
    """Compiles the pipeline and gives its views. `owner` goes before inputs' and outputs' names in the schedule."""
    algorithm, schedule = pipeline.algorithm, pipeline.schedule
    machine = backend_for(pipeline.target).machine(pipeline.target)
    nests: dict[str, Stmt] = {}
    compiled = compile_to_llvm(algorithm, schedule, machine, pipeline.options, nests.__setitem__)

    def schedule_text() -> str:
        try:
            return schedule_source(algorithm, schedule, owner)
        except HalideError as error:
            return f"# {error}\n"

    makers: dict[str, Callable[[], str]] = {
        "nest": lambda: loop_nest(algorithm, schedule, machine),
        "schedule": schedule_text,
        "graph": lambda: _graph_text(stage_graph(algorithm, schedule)),
        "stmt": lambda: format_stmt(nests[after] if after else compiled.lowered.body),
        "llvm": lambda: str(llvm.optimise(compiled.llvm, machine)),
        "asm": lambda: llvm.emit_assembly(llvm.optimise(compiled.llvm, machine), machine) + compiled.device_code.text,
    }
    smallest = {name: list(extents) for name, extents in smallest_outputs(compiled.lowered.ctx).items()}
    call = usual_call(algorithm, schedule, pipeline.samples.scalars)
    warnings = advise(compiled.lowered, nests[PASS_NAMES[0]], call)
    applied = [*filter(None, map(_in_words, schedule.derived)), *compiled.lowered.ctx.applied]
    applied += placement(compiled.lowered, call)
    return Explanation({view: makers[view]() for view in chosen_views(views, after)}, smallest, warnings, applied)


def _listed(sizes: tuple[int, ...]) -> str:
    return " and ".join(map(str, sizes))


def _in_words(record: Derived) -> str:
    match record:
        case SplitWindow():
            lines = (
                f"{rvar}{f' in blocks of {_listed(sizes)}' * bool(sizes)}"
                for rvar, sizes in zip(record.rvars, record.blocks, strict=True)
            )
            return f"{record.func} reduces its window along {', and then along '.join(lines)}."
        case SplitSelection():
            return f"{record.func} searches along {record.rvar} in {record.lanes} lanes."
        case PackProducts():
            return f"{record.func} packs its factors in groups of {record.group}, for dot products."
        case CacheWrite():
            return f"{record.func} copies its results from {record.names[0]}, which can stay in registers."
        case RFactor():
            return f"{record.func} is reduced in slices, as {record.name}."
    return ""


def _graph_text(stages: list[StageInfo]) -> str:
    heads = [f"{stage['name']} ({stage['type']}; {stage['place']})" for stage in stages]
    reads = [f" <- {', '.join(stage['reads'])}" if stage["reads"] else "" for stage in stages]
    return "".join(f"{head}{read}\n" for head, read in zip(heads, reads, strict=True))
