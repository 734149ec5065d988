"""A built pipeline with its sizes chosen and its arguments filled, ready to be called."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from farm.build.layout import allocate, region_of
from farm.build.queries import Queries
from farm.build.sizes import Refused, Sizer
from farm.build.subject import Subject
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import BufferParam
from farm.measure.alone import Cutter, buffer_names
from farm.measure.loaded import Arguments, Loaded, Stopwatch, runs_here
from farm.measure.sizes import SCALE, Extents, Sizes, choose_sizes, extents_of, spelled
from farm.plugins.contracts import Library, RunError, Runner
from farm.plugins.discovery import runner_for
from farm.plugins.runners.wasm import WasmRunner


class Unmeasurable(HalideError):
    """Nothing is wrong with the pipeline, but this machine cannot give the figure."""


class Rig:
    def __init__(self, subject: Subject, library: Library | None = None) -> None:
        runner = runner_for(subject.target)
        if runner is None:
            raise Unmeasurable(f"nothing on this machine can run {subject.options.target_name}")
        if missing := runner.missing(subject.target):
            raise Unmeasurable(missing)
        self.subject, self.library = subject, library or subject.build()
        self.runner: Runner = runner
        try:
            self.loaded = Loaded(self.library) if runs_here(subject.target) else None
        except RunError as error:
            raise Unmeasurable(str(error)) from None
        self.queries = Queries(self.library, subject.schedule, subject.samples.scalars, (self.loaded or runner).query)

    def sizes(self, asked: Mapping[str, Extents]) -> Sizes:
        samples = {name: array.shape[::-1] for name, array in self.subject.samples.arrays.items()}
        return choose_sizes(self.queries, asked, samples)

    def alone(self, func: str, whole: Sizes) -> tuple[Rig, Sizes]:
        """One Func, over as much of it as the whole pipeline needs."""
        cutter = Cutter(self.subject, func, whole.shapes)
        regions = {name: region_of(shape) for name, shape in whole.shapes.items()}
        names = buffer_names(cutter.function)
        if func not in cutter.outputs:
            queries = Rig(cutter.consumers()).queries
            unknown = dict.fromkeys(names, ((0, 1),) * len(cutter.function.args))
            needed = queries.query(queries.layout.settle(regions | unknown))
            regions |= dict.fromkeys(names, max((needed[name] for name in names), key=extents_of))
        try:
            rig = Rig(cutter.alone())
            algorithm, queries = rig.subject.algorithm, rig.queries
            given = {p.name: regions[p.name] for p in self.subject.algorithm.inputs if isinstance(p, BufferParam)}
            sizer = Sizer(algorithm, rig.subject.schedule, queries.layout, queries.query, {})
            shapes = sizer.solve({name: regions[name] for name in names}, SCALE, given)
        except (HalideError, Refused) as error:
            cause = error.message if isinstance(error, HalideError) else f"{error}."
            fix = "Use `farm profile` to time it in place."
            raise HalideError(f"{func} cannot run alone with its schedule: {cause} {fix}") from None
        note = f"{func} ran alone, over {spelled(extents_of(shapes[names[0]]))}."
        if cutter.is_inlined:
            note += " In the pipeline it is inlined, so it has no schedule of its own."
        return rig, replace(whole, shapes=shapes, notes=(*whole.notes, note), work=sizer.work(shapes))

    def arguments(self, sizes: Sizes) -> Arguments:
        algorithm, shapes = self.subject.algorithm, sizes.shapes
        inputs = [param for param in algorithm.inputs if isinstance(param, BufferParam)]
        arrays = {buffer.name: self.subject.samples.fill(buffer, shapes[buffer.name]) for buffer in inputs}
        arrays |= {buffer.name: allocate(buffer, shapes[buffer.name]) for buffer in algorithm.output_buffers}
        return self.queries.arguments(shapes, arrays)

    @property
    def can_time(self) -> bool:
        return self.loaded is not None or isinstance(self.runner, WasmRunner)

    @contextmanager
    def stopwatch(self, sizes: Sizes) -> Iterator[Stopwatch]:
        if self.loaded:
            try:
                yield self.loaded.stopwatch(self.arguments(sizes))
            finally:
                self.loaded.close()
            return
        assert isinstance(self.runner, WasmRunner)
        with self.runner.prepared(self.library, self.arguments(sizes)) as call:

            def timed(calls: int) -> float:
                started = time.perf_counter()
                for _ in range(calls):
                    call()
                return time.perf_counter() - started

            yield timed


@contextmanager
def failures_explained() -> Iterator[None]:
    try:
        yield
    except (RunError, Refused) as error:
        raise HalideError(f"the pipeline did not run: {error}") from None
