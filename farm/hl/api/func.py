"""`Func`, `Stage` and `ImageParam`. They share a module because the methods here make each from the others.

Most of their methods are inherited: from `farm.hl.functions` those that define and schedule, and from `farm.hl.jit`
and `farm.hl.aot` those that compile.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import index
from typing import Any, cast

from farm.compiler.ir.schedule import CacheWrite, PackProducts, SplitSelection, SplitWindow
from farm.hl.aot.methods import AotMethods
from farm.hl.buffers.buffer import Buffer
from farm.hl.expressions.expr import Expr, ExprLike, Type, wrap
from farm.hl.expressions.tuples import PLACEHOLDER, as_list, as_nodes, call_arguments, index_nodes
from farm.hl.expressions.variables import Var, VarOrRVar, loop_name
from farm.hl.frozen.compilable import PipelineState
from farm.hl.functions.definitions import define, new_func, require_defined
from farm.hl.functions.derived_funcs import copy_of, factor_stage, rewrite_stage, wrapper_of
from farm.hl.functions.func import FuncBase, scalar_types
from farm.hl.functions.gpu_loops import GpuScheduling
from farm.hl.functions.params import OutputImageParam, image_call, image_state
from farm.hl.functions.stage import StageRef
from farm.hl.functions.state import FuncState, changed
from farm.hl.jit.methods import JitMethods
from farm.hl.location import mistake, user_line
from farm.hl.naming import generated_name


class Func(FuncBase, JitMethods, AotMethods):
    """A function on the integer grid.

    `Func()`, `Func(name)`, `Func(required_types, required_dimensions, name)`, or `Func(value)` for an Expr, a Buffer
    or an ImageParam.
    """

    def __init__(
        self, required_types: Any = None, required_dimensions: int | None = None, name: str = "", **keywords: Type
    ) -> None:
        source: Any = keywords.pop("required_type", required_types)
        if keywords:
            raise TypeError(f"Func() got an unexpected keyword argument {next(iter(keywords))!r}.")
        if isinstance(source, Func):
            self.state = source.state
        elif isinstance(source, ImageParam):
            self.state = source.state.as_func = source.state.as_func or copy_of(source.state, "_im")
        elif required_dimensions is not None:
            self.state = new_func(name)
            self.state.required_types = scalar_types(source)
            self.state.required_dimensions = required_dimensions if required_dimensions >= 0 else None
        elif source is None or isinstance(source, str):
            self.state = new_func(source or name)
        else:
            self.state = new_func(name)
            value = source[wrap(PLACEHOLDER)] if isinstance(source, Buffer) else source
            define(self.state, (PLACEHOLDER,), as_nodes(value))

    @staticmethod
    def of(state: FuncState) -> Func:
        self = Func.__new__(Func)
        self.state = state
        return self

    def _pipeline(self) -> PipelineState:
        if self.state.pipeline is None:
            require_defined(self.state, "compile")
            self.state.pipeline = PipelineState([self])
        return cast(PipelineState, self.state.pipeline)

    def update(self, idx: int = 0) -> Stage:
        self._update(idx)
        return Stage(StageRef.of(self.state, idx + 1))

    def specialize(self, condition: ExprLike) -> Stage:
        return Stage(self).specialize(condition)

    def in_(self, f: Func | Sequence[Func] | None = None, *, fs: Sequence[Func] | None = None) -> Func:
        """Gives a Func that copies this one, which `f` (or else every Func) calls in its place."""
        return Func.of(wrapper_of(self.state, _states_of(fs if f is None else f)))

    def clone_in(self, f: Func | Sequence[Func] = (), *, fs: Sequence[Func] = ()) -> Func:
        """Gives a Func with this one's definitions and a schedule of its own, which `f` calls in its place."""
        return Func.of(wrapper_of(self.state, _states_of(f or fs or ()), clone=True))

    def cache_write(self) -> Func:
        """Gives a Func that takes over this one's definitions, and that this one then copies. Halide 21 lacks this."""
        return Func.of(rewrite_stage(self.state, CacheWrite((), self.state.name, 1, where=user_line()))[0])


class Stage(GpuScheduling):
    """One definition of a Func, or one specialization of it. `Stage(f)` is the pure definition."""

    def __init__(self, func: Func | StageRef, /) -> None:
        self._ref = func if isinstance(func, StageRef) else func._stage()

    def _stage(self) -> StageRef:
        return self._ref

    def name(self) -> str:
        return self._ref.name

    def dump_argument_list(self) -> str:
        return f"Vars: {' '.join(self._ref.schedule.order.names())}\n"

    def unscheduled(self) -> None:
        """Assert that this stage is meant to keep its default loops."""
        if self._ref.schedule.directives:
            raise mistake(f"unscheduled() was called on {self.name()}, which has a schedule.")

    def specialize(self, condition: ExprLike) -> Stage:
        """Gives a copy of the schedule so far, to be changed for the calls in which `condition` holds."""
        return Stage(self._ref.specialization(condition))

    def rfactor(self, r: Any = None, v: Var | None = None, *, preserved: Any = None) -> Func:
        """Compute this reduction in slices, one for each value of the preserved RVars, and then merge them.

        `rfactor(r, v)` or `rfactor([(r, v), ...])`. Returns the Func of the slices, in which each `v` is a pure Var.
        """
        pairs = [(r, v)] if v is not None else preserved if r is None else r
        if not all(VarOrRVar(rvar).is_rvar and isinstance(var, Var) for rvar, var in pairs):
            raise TypeError("rfactor takes an RVar and a Var, or a list of such pairs.")
        return Func.of(factor_stage(self._ref, tuple((loop_name(rvar), var.name()) for rvar, var in pairs)))

    def split_window(self, steps: Sequence[tuple[Any, Sequence[int]]], /) -> list[Func]:
        """Reduce along each RVar of `[(r.x, [3, 15]), ...]` in turn, through blocks of those sizes.

        Returns a Func for each size, and for each RVar whose last size is not its extent. Halide 21 lacks this.
        """
        blocks = tuple(tuple(map(index, sizes)) for _, sizes in steps)
        return self._rewrite(SplitWindow, tuple(loop_name(rvar) for rvar, _ in steps), blocks)

    def split_selection(self, r: Any, lanes: int, /) -> list[Func]:
        """Search for an argmin in several lanes. Returns the lanes, their best and its place. Halide 21 lacks this."""
        return self._rewrite(SplitSelection, loop_name(r), index(lanes))

    def pack_products(self, r: Any, inner: Any, group: int, across: Var, /) -> list[Func]:
        """Lay out a sum's factors for dot products, with vectors along `across`. Returns both. Halide 21 lacks this."""
        return self._rewrite(PackProducts, loop_name(r), loop_name(inner), index(group), loop_name(across))

    def _rewrite(self, kind: Any, *fields: object) -> list[Func]:
        record = kind((), self._ref.func.name, self._ref.index, *fields, where=user_line())
        return list(map(Func.of, rewrite_stage(self._ref.func, record)))


class ImageParam(OutputImageParam):
    """An input buffer."""

    _class_name = "ImageParam"

    def __init__(self, type: Type | None = None, dimensions: int = 0, name: str = "") -> None:
        self._state = None if type is None else image_state(type, dimensions, name)

    def set(self, buffer: Buffer, /) -> None:
        self.parameter().set_buffer(buffer)

    def get(self) -> Buffer:
        return self.parameter().buffer()

    def reset(self) -> None:
        self.state.buffer = None

    def __getitem__(self, key: object) -> Expr:
        state = self.state
        return wrap(image_call(state, call_arguments(index_nodes(key), len(state.dims), f'ImageParam "{state.name}"')))

    def in_(self, consumers: Func | Sequence[Func] | None = None, /) -> Func:
        """Gives a Func that copies this input, which `consumers` (or else all Funcs) read in its place."""
        return Func.of(wrapper_of(self.state, _states_of(consumers)))

    def trace_loads(self) -> None:
        self.state.trace_loads = True
        changed()


def _states_of(funcs: Func | Sequence[Func] | None) -> list[FuncState] | None:
    if funcs is None:
        return None
    each = as_list(funcs)
    if not all(isinstance(func, Func) for func in each):
        raise TypeError("Expected a Func or a list of Funcs.")
    return [func.state for func in each]


def funcs(names: str) -> tuple[Func, ...]:
    """Makes a Func for each word."""
    return tuple(map(Func, names.split()))


def lambda_func(*args: Any) -> Func:
    """`lambda_func(x, y, e)` is a Func `f` with `f[x, y] = e`."""
    if not args:
        raise ValueError("lambda_func() must have at least one argument")
    name = generated_name("lambda_")
    func = FuncState(name, name)
    define(func, index_nodes(args[:-1]) or (PLACEHOLDER,), as_nodes(args[-1]))
    return Func.of(func)
