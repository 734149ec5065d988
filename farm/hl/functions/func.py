"""The part of `Func` that defines it, and says where it is computed and stored. `api.func` completes the class."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from farm.compiler.analysis.loop_order import suggest
from farm.compiler.ir.algorithm import Definition
from farm.compiler.ir.expr import Expr as Node
from farm.compiler.ir.expr import Op, const
from farm.compiler.ir.schedule import Bound, StorageDim
from farm.hl.expressions import operators
from farm.hl.expressions.coercion import constant_value, coordinate
from farm.hl.expressions.enums import DeviceAPI, MemoryType, NameMangling
from farm.hl.expressions.expr import Expr, ExprLike, Type, as_node, optional_node, scalar_type, wrap
from farm.hl.expressions.tuples import as_list, as_nodes, index_nodes
from farm.hl.expressions.variables import LoopLike, Range, RangeLike, RVar, Var
from farm.hl.functions.definitions import define, define_extern, define_pure_for_update, require_defined
from farm.hl.functions.extern import EvictionKey, ExternFuncArgument
from farm.hl.functions.func_ref import FirstUpdate, FuncRef
from farm.hl.functions.gpu_loops import GpuScheduling
from farm.hl.functions.loop_level import LoopLevel
from farm.hl.functions.params import OutputImageParam, buffer_state
from farm.hl.functions.stage import StageRef, listed
from farm.hl.functions.state import ExternState, FuncHandle, LevelUse, changed
from farm.hl.location import mistake, user_line
from farm.hl.unsupported import known_memory


def scalar_types(types: Type | Sequence[Type]) -> tuple[Any, ...]:
    return tuple(map(scalar_type, as_list(types)))


class FuncBase(FuncHandle, GpuScheduling):
    def __repr__(self) -> str:
        return f"<halide.Func '{self.state.name}'>"

    # Definitions.

    def __getitem__(self, key: object) -> FuncRef:
        return FuncRef(self.state, index_nodes(key))

    def __setitem__(self, key: object, value: object) -> None:
        func, args = self.state, index_nodes(key)
        if isinstance(value, FirstUpdate):
            if value.func is not func or value.args != args or func.types:
                raise mistake(f'Can\'t call Func "{value.func.name}" because it has not yet been defined.')
            args = define_pure_for_update(func, args, const(value.operand.type, value.identity), value.operand)
            value = value.operator(FuncRef(func, args), wrap(value.operand))
        define(func, args, as_nodes(value))

    def define_extern(
        self,
        function_name: str,
        params: Sequence[Any],
        types: Type | Sequence[Type] | None = None,
        arguments: Sequence[Var] | int | None = None,
        mangling: NameMangling = NameMangling.Default,
        device_api: DeviceAPI = DeviceAPI.Host,
        *,
        type: Type | None = None,
        dimensionality: int | None = None,
    ) -> None:
        """Have the C function `function_name` fill this Func. It takes `params`, then one buffer for each type."""
        types, arguments = types or type, dimensionality if arguments is None else arguments
        if types is None or arguments is None:
            raise TypeError("define_extern takes (function_name, params, type or types, dimensionality or Vars).")
        if device_api.name not in ("Host", "None"):
            raise mistake(f"define_extern with {device_api} is not supported. Its buffers are in the host's memory.")
        names = [f"_{d}" for d in range(arguments)] if isinstance(arguments, int) else [v.name() for v in arguments]
        is_cxx = None if mangling is NameMangling.Default else mangling is NameMangling.CPlusPlus
        extern = ExternState(function_name, tuple(ExternFuncArgument(param).source() for param in params), is_cxx)
        define_extern(self.state, extern, names, scalar_types(types))

    # What it is.

    def name(self) -> str:
        return str(self.state.name)

    def defined(self) -> bool:
        return bool(self.state.types)

    def is_extern(self) -> bool:
        return self.state.extern is not None

    def extern_function_name(self) -> str:
        return self.state.extern.symbol if self.state.extern else ""

    def args(self) -> list[Var]:
        return [Var(name) for name in self.state.args]

    def dimensions(self) -> int:
        if self.state.required_dimensions is not None:
            return self.state.required_dimensions
        require_defined(self.state, "count the dimensions of")
        return len(self.state.args)

    def types(self) -> list[Type]:
        if not self.state.required_types:
            require_defined(self.state, "give the type of")
        return [Type.from_ir(type_) for type_ in self.state.types or self.state.required_types]

    def outputs(self) -> int:
        return len(self.types())

    def _only(self, items: Sequence[Any], method: str) -> Any:
        if len(items) > 1:
            raise mistake(
                f'Can\'t call {method}() on Func "{self.name()}", because it returns a Tuple. Use {method}s().'
            )
        return items[0]

    def type(self) -> Type:
        return self._only(self.types(), "type")  # type: ignore[no-any-return]

    def values(self) -> tuple[Expr, ...]:
        if not self.state.stages:
            raise mistake(f'Func "{self.name()}" has no pure definition, so it has no values.')
        return tuple(map(wrap, self.state.stages[0].values))

    def value(self) -> Expr:
        return Expr(self._only(self.values(), "value"))

    def num_update_definitions(self) -> int:
        return max(len(self.state.stages) - 1, 0)

    def has_update_definition(self) -> bool:
        return self.num_update_definitions() > 0

    def _update(self, idx: int) -> Definition:
        if not 0 <= idx < self.num_update_definitions():
            raise mistake(f'Func "{self.name()}" has no update {idx}: it has {self.num_update_definitions()} updates.')
        return self.state.stages[idx + 1]

    def update_args(self, idx: int = 0) -> list[Expr]:
        return list(map(wrap, self._update(idx).args))

    def update_values(self, idx: int = 0) -> tuple[Expr, ...]:
        return tuple(map(wrap, self._update(idx).values))

    def update_value(self, idx: int = 0) -> Expr:
        return Expr(self._only(self.update_values(idx), "update_value"))

    def rvars(self, idx: int = 0) -> list[RVar]:
        return [RVar(rvar.name) for rvar in self._update(idx).rvars]

    def output_buffers(self) -> list[OutputImageParam]:
        func, types = self.state, self.types()
        if not func.output_buffers:
            for at, type_ in enumerate(types):
                name = f"{func.name}.{at}" if len(types) > 1 else func.name
                func.output_buffers.append(buffer_state(name, type_.ir, self.dimensions()))
                func.output_buffers[-1].output_of = func
        return [OutputImageParam._of(buffer) for buffer in func.output_buffers]

    def output_buffer(self) -> OutputImageParam:
        return self._only(self.output_buffers(), "output_buffer")  # type: ignore[no-any-return]

    def _stage(self) -> StageRef:
        return StageRef.of(self.state, 0)

    # Where it is computed and stored.

    def _set(self, **fields: Any) -> Self:
        self.state.schedule = replace(self.state.schedule, **fields)
        changed()
        return self

    def _place(self, field: str, *given: Any) -> Self:
        parts = [part for part in given if part is not None]
        level = parts[0] if len(parts) == 1 and isinstance(parts[0], LoopLevel) else LoopLevel(*parts or [self])
        self.state.levels[field] = LevelUse(level.state, user_line())
        changed()
        return self

    def compute_at(
        self, f: Any = None, var: LoopLike | None = None, *, rvar: RVar | None = None, loop_level: Any = None
    ) -> Self:
        """Compute what each iteration of `f`'s loop `var` needs, at the start of that iteration."""
        return self._place("compute", f, var, rvar, loop_level)

    def store_at(
        self, f: Any = None, var: LoopLike | None = None, *, rvar: RVar | None = None, loop_level: Any = None
    ) -> Self:
        """Keep values throughout each iteration of `f`'s loop `var`, so that inner loops can reuse them."""
        return self._place("store", f, var, rvar, loop_level)

    def hoist_storage(
        self, f: Any = None, var: LoopLike | None = None, *, rvar: RVar | None = None, loop_level: Any = None
    ) -> Self:
        """Allocate once for each iteration of `f`'s loop `var`, but reuse no values."""
        return self._place("hoist", f, var, rvar, loop_level)

    def compute_root(self) -> Self:
        return self.compute_at(LoopLevel.root())

    def compute_inline(self) -> Self:
        return self.compute_at(LoopLevel.inlined())

    def store_root(self) -> Self:
        return self.store_at(LoopLevel.root())

    def hoist_storage_root(self) -> Self:
        return self.hoist_storage(LoopLevel.root())

    def store_in(self, memory_type: MemoryType) -> Self:
        return self._set(memory=known_memory(memory_type, self.name()))

    def memoize(self, eviction_key: EvictionKey | None = None) -> Self:
        """Keep results between calls, keyed by the parameters that they depend on."""
        return self._set(memoized=True, eviction_key=None if eviction_key is None else EvictionKey(eviction_key).key)

    def async_(self) -> Self:
        return self._set(asynchronous=True)

    def stream_stores(self, enabled: bool = True) -> Self:
        """Say whether a large output is written past the cache, on processors that can. Halide 21 lacks this."""
        return self._set(streams=bool(enabled))

    def ring_buffer(self, extent: ExprLike, /) -> Self:
        return self._set(ring_buffer=self._size(extent, "ring buffer"))

    def trace_loads(self) -> Self:
        return self._set(trace_loads=True)

    def trace_stores(self) -> Self:
        return self._set(trace_stores=True)

    def trace_realizations(self) -> Self:
        return self._set(trace_realizations=True)

    def add_trace_tag(self, trace_tag: str) -> Self:
        return self._set(trace_tags=(*self.state.schedule.trace_tags, trace_tag))

    # Its region, and the layout of its storage.

    def _dimension(self, var: Var, verb: str) -> str:
        if not isinstance(var, Var):
            raise TypeError(f"Expected a Var of {self.name()}, not {type(var).__name__}.")
        require_defined(self.state, f"{verb} {var} in")
        if var.name() not in self.state.args:
            raise mistake(
                f"Can't {verb} {var}: it is not one of the pure variables of {self.name()}, which are "
                f"{', '.join(self.state.args) or 'none'}.{suggest(var.name(), self.state.args)}"
            )
        return var.name()

    def _size(self, value: ExprLike, what: str) -> Node:
        node = coordinate(as_node(value), f"the {what} of {self.name()}")
        if (known := constant_value(node)) is not None and known <= 0:
            raise mistake(f"The {what} of {self.name()} must be positive, but it is {known}.")
        return node

    def _bound(self, var: Var, **limits: Node | None) -> Self:
        bound = Bound(self._dimension(var, "bound"), where=user_line(), **limits)
        return self._set(bounds=(*self.state.schedule.bounds, bound))

    def bound(self, var: Var, min: ExprLike, extent: ExprLike) -> Self:
        """Compute exactly [min, min + extent) along `var`. The pipeline fails if more is needed."""
        low, what = optional_node(min), f"a bound of {self.name()}"
        return self._bound(var, min=low and coordinate(low, what), extent=coordinate(as_node(extent), what))

    def bound_extent(self, var: Var, extent: ExprLike) -> Self:
        return self.bound(var, Expr(), extent)

    def align_bounds(self, var: Var, modulus: ExprLike, remainder: ExprLike = 0) -> Self:
        """Grow the region until its min is `remainder`, and its extent 0, modulo `modulus`."""
        step, offset = self._size(modulus, "alignment"), coordinate(as_node(remainder), f"a bound of {self.name()}")
        return self._bound(var, modulus=step, remainder=operators.modulo(offset, step))

    def align_extent(self, var: Var, modulus: ExprLike) -> Self:
        return self._bound(var, modulus=self._size(modulus, "alignment"))

    def set_estimate(self, var: Var, min: ExprLike, extent: ExprLike) -> Self:
        ends = Range(min, extent)
        self.state.estimates[self._dimension(var, "estimate")] = ends.min.ir, ends.extent.ir
        for buffer in self.output_buffers():
            buffer.dim(self.state.args.index(var.name())).set_estimate(ends.min, ends.extent)
        changed()
        return self

    def set_estimates(self, estimates: Sequence[RangeLike]) -> Self:
        require_defined(self.state, "estimate")
        if len(estimates) != self.dimensions():
            raise mistake(f"Func {self.name()} has {self.dimensions()} dimensions, but {len(estimates)} estimates.")
        for var, ends in zip(self.args(), map(Range, estimates), strict=True):
            self.set_estimate(var, ends.min, ends.extent)
        return self

    def _storage(self) -> list[StorageDim]:
        return list(self.state.schedule.storage or map(StorageDim, self.state.args))

    def _set_storage(self, var: Var, verb: str, **fields: Any) -> Self:
        name = self._dimension(var, verb)
        dims = [replace(dim, where=user_line(), **fields) if dim.var == name else dim for dim in self._storage()]
        return self._set(storage=tuple(dims))

    def reorder_storage(self, *vars: Any, dims: Sequence[Var] | None = None) -> Self:
        """Lay these dimensions out in this order, innermost first."""
        names = [self._dimension(var, "reorder the storage of") for var in listed(vars, dims)]
        if len(set(names)) != len(names):
            raise mistake(f"The reorder_storage of {self.name()} names a Var twice: {', '.join(names)}.")
        by_name, moved = {dim.var: dim for dim in self._storage()}, iter(names)
        return self._set(storage=tuple(by_name[next(moved) if name in names else name] for name in by_name))

    def align_storage(self, dim: Var, alignment: ExprLike) -> Self:
        """Pad the stored extent of `dim` to a multiple of `alignment`."""
        return self._set_storage(dim, "align the storage of", alignment=self._size(alignment, "storage alignment"))

    def bound_storage(self, dim: Var, extent: ExprLike, /) -> Self:
        return self._set_storage(dim, "bound the storage of", bound=self._size(extent, "storage bound"))

    def fold_storage(self, dim: Var, extent: ExprLike, fold_forward: bool = True) -> Self:
        """Store `dim` modulo `extent`, as a ring."""
        fold = self._size(extent, "fold factor")
        return self._set_storage(dim, "fold the storage of", fold=fold, fold_forward=bool(fold_forward))

    def copy_to_device(self, device_api: DeviceAPI = DeviceAPI.Default_GPU) -> Self:
        """Declare that this Func only copies another. It stays a plain copy, since buffers move when they must."""
        func = self.state
        require_defined(func, "copy")
        values = func.stages[0].values if len(func.stages) == 1 else ()
        if len(values) != 1 or values[0].op is not Op.CALL or values[0].args != func.stages[0].args:
            raise mistake(
                f"Func {func.name} cannot be copied between devices: it must have one definition, which is a call "
                f"at its own Vars. Use {func.name}.in_()."
            )
        return self

    def copy_to_host(self) -> Self:
        return self.copy_to_device(DeviceAPI.Host)

    def debug_to_file(self, filename: str) -> None:
        """Have `realize` and `farm run` write this Func's values. A built library opens no files."""
        if len(self.state.types) > 1:
            raise mistake(f"debug_to_file cannot write {self.name()}, a Tuple. Give each element a Func of its own.")
        self.state.debug_file = os.fspath(filename)
        changed()
