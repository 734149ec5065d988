"""`propagate_adjoints`, and the `Derivative` that it gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from farm.compiler.ir.expr import const
from farm.hl.api.func import Func
from farm.hl.buffers.buffer import Buffer, buffer_call
from farm.hl.expressions.expr import wrap
from farm.hl.expressions.tuples import Tuple
from farm.hl.expressions.variables import Range, RangeLike
from farm.hl.functions.definitions import require_defined
from farm.hl.functions.params import ParameterHandle
from farm.hl.location import mistake

if TYPE_CHECKING:
    from farm.hl.frozen.adjoints import Adjoints


class Derivative:
    """`d[func]`, `d[func, update]`, `d[buffer]` and `d[param]` are Funcs, undefined for what the output never reads."""

    _adjoints: Adjoints

    def __init__(self) -> None:
        raise TypeError("A Derivative comes from hl.propagate_adjoints.")

    def __getitem__(self, key: Any) -> Func:
        """`d[func]` is the adjoint of the pure definition, and `d[func, n]` that of the values after update `n`."""
        source, update = key if isinstance(key, tuple) and len(key) == 2 else (key, -1)
        is_input = isinstance(source, Buffer | ParameterHandle) and not isinstance(key, tuple)
        if not (is_input or (isinstance(source, Func) and isinstance(update, int))):
            raise TypeError(f"A Derivative takes a Func, a (Func, update) pair, a buffer or a Param, not {key!r}.")
        state = self._adjoints.of(source if isinstance(source, Buffer) else source.state, update + 1)
        return Func() if state is None else Func.of(state)


def propagate_adjoints(
    output: Func, adjoint: Func | Buffer | None = None, output_bounds: Sequence[RangeLike] | None = None, /
) -> Derivative:
    """Differentiates the sum of `output * adjoint` over the bounds or the Buffer, or else `output` at its origin."""
    from farm.hl.frozen.adjoints import Adjoints  # slow to import

    if not isinstance(output, Func) or not isinstance(adjoint, Func if output_bounds is not None else Buffer | None):
        raise TypeError("propagate_adjoints takes (Func), (Func, Buffer) or (Func, Func, bounds).")
    require_defined(output.state, "differentiate")
    name, types, rank = output.name(), output.state.types, output.dimensions()
    if not any(type_.is_float for type_ in types):
        raise mistake(f"{name} cannot be differentiated: it holds {types[0]}, and only floats have derivatives.")
    if isinstance(adjoint, Func):
        require_defined(adjoint.state, "differentiate with")
    if adjoint is not None and adjoint.dimensions() != rank:
        raise mistake(f"{name} has {rank} dimensions, but its adjoint has {adjoint.dimensions()}.")
    seed, bounds = adjoint, output_bounds
    if not isinstance(seed, Func):
        seed = Func(f"{output.state.wanted_name}_adjoint")
        if isinstance(adjoint, Buffer):
            seed[output.args()] = wrap(buffer_call(adjoint, tuple(arg.ir for arg in output.args())))
            bounds = [(dim.min, dim.extent) for dim in adjoint.memref.dims]
        else:
            seed[output.args()], bounds = Tuple([wrap(const(type_, 1)) for type_ in types]), [(0, 1)] * rank
    if len(seed.state.types) != len(types):
        raise mistake(f"{name} has {len(types)} values, but its adjoint has {len(seed.state.types)}.")
    ranges = [(ends.min.ir, ends.extent.ir) for ends in map(Range, bounds or ())]
    if len(ranges) != rank or any(end.free or end.reads for ends in ranges for end in ends):
        raise mistake(f"The bounds of {name} must be {rank} (min, extent) pairs, made of constants and parameters.")
    derivative = Derivative.__new__(Derivative)
    derivative._adjoints = Adjoints(output.state, seed.state, ranges)
    return derivative
