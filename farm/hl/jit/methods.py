"""The methods of Func and Pipeline that compile for this process and run the code."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from farm.hl.buffers.buffer import Buffer
from farm.hl.buffers.memref import MemRefDim
from farm.hl.expressions.tuples import as_list
from farm.hl.frozen.compilable import ArgumentList, Compilable
from farm.hl.frozen.freeze import FrozenPipeline
from farm.hl.functions.arguments import Argument
from farm.hl.functions.state import revision
from farm.hl.jit.callable import Callable, make_callable
from farm.hl.jit.function import JitFunction
from farm.hl.jit.realization import Realizer
from farm.hl.location import warn
from farm.hl.target.enums import TargetFeature
from farm.hl.target.target import Target, chosen_target
from farm.plugins.features import PROFILER_FEATURES


class _Jitted(NamedTuple):
    revision: int
    shapes: list[tuple[MemRefDim, ...]]
    frozen: FrozenPipeline
    function: JitFunction


def _buffer_shapes(frozen: FrozenPipeline) -> list[tuple[MemRefDim, ...]]:
    """The shapes of captured Buffers are compiled in, and may change with no new revision."""
    return [state.memref.dims for state in frozen.inputs if isinstance(state, Buffer)]


class JitMethods(Compilable):
    """A run with no target uses the one that the JIT was last given, or else `HL_JIT_TARGET` or the host."""

    def _compiled(self, given: Target | None) -> _Jitted:
        pipeline, is_given = self._pipeline(), given is not None and given != Target()
        target = chosen_target(given if is_given else pipeline.jit_target, jit=True)
        jitted = self._compiled_for(target)
        if is_given:
            pipeline.jit_target = target
        return jitted

    def _compiled_for(self, target: Target) -> _Jitted:
        """Freezes again only after some change, and compiles again only if that change was to this pipeline."""
        pipeline, now = self._pipeline(), revision()
        last: _Jitted | None = pipeline.jitted
        if last and last.function.spec != target.spec:
            last = None
        if last and last.revision == now and last.shapes == _buffer_shapes(last.frozen):
            return last
        frozen = self._freeze(None, target)
        # The user looks for the names that the Funcs show.
        if frozen.is_traced or PROFILER_FEATURES & target.spec.features:
            frozen = self._freeze(None, target, visible_names=True)
        if last and (last.frozen.algorithm, last.frozen.schedule) == (frozen.algorithm, frozen.schedule):
            function = last.function
        else:
            function = JitFunction(frozen, target.spec)
        pipeline.jitted = jitted = _Jitted(now, _buffer_shapes(frozen), frozen, function)
        return jitted

    def compile_jit(self, target: Target | None = None) -> None:
        """With no target, this goes back to the environment's."""
        self._pipeline().jit_target = None
        self._compiled(target)

    def compile_to_callable(self, arguments: ArgumentList, target: Target | None = None) -> Callable:
        target = chosen_target(target, jit=True)
        names = [Argument(state).name for state in self._inputs(arguments)]
        frozen = self._freeze(arguments, target)
        if any(function.debug_file for function in frozen.algorithm.functions):
            warn("A Callable writes no file for debug_to_file. Use realize().")
        for output in self._pipeline().outputs:
            # A keyword is the name as it was asked for, without what keeps it apart from other Funcs' names.
            name, count = output.state.wanted_name, output.outputs()
            names += [f"{name}.{at}" for at in range(count)] if count > 1 else [name]
        return make_callable(JitFunction(frozen, target.spec), frozen, names)

    def _realizer(self, target: Target | None, for_query: bool = False) -> Realizer:
        if for_query and target is None and (last := self._pipeline().jit_target) is not None:
            jitted = self._compiled_for(last.without_feature(TargetFeature.NoBoundsQuery))
        else:
            jitted = self._compiled(target)
        return Realizer(jitted.function, jitted.frozen)

    def realize(
        self,
        sizes: Sequence[int] | Buffer | Sequence[Buffer] = (),
        target: Target | None = None,
        *,
        dst: Buffer | Sequence[Buffer] | None = None,
    ) -> Any:
        """With sizes, return a new Buffer for each output, in a tuple if there are several. With Buffers, fill them."""
        wanted = sizes if dst is None else dst
        if buffers := _as_buffers(wanted):
            return self._realizer(target).fill(buffers)
        if (extents := _as_sizes(wanted)) is None:
            raise TypeError(
                f"realize takes a list of sizes, a Buffer or a list of Buffers, not {type(wanted).__name__}."
            )
        results = self._realizer(target).compute(extents)
        return results[0] if len(results) == 1 else tuple(results)

    def infer_input_bounds(self, dst: Sequence[int] | Buffer | Sequence[Buffer], target: Target | None = None) -> None:
        """Bind each unbound ImageParam to a new Buffer that is large enough for outputs of this size."""
        if buffers := _as_buffers(dst):
            self._realizer(target, for_query=True).bind_inputs(buffers)
        elif (extents := _as_sizes(dst)) is not None:
            realizer = self._realizer(target, for_query=True)
            realizer.bind_inputs(list(map(Buffer.from_memref, realizer.unallocated_outputs(extents))))
        else:
            raise ValueError("Invalid arguments to infer_input_bounds. Give sizes, a Buffer or a list of Buffers.")


def _as_buffers(value: object) -> list[Buffer]:
    items = as_list(value)
    return items if all(isinstance(item, Buffer) for item in items) else []


def _as_sizes(value: Any) -> list[int] | None:
    try:
        return None if isinstance(value, Buffer) else [operator.index(size) for size in value]
    except TypeError:
        return None
