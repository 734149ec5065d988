"""Halide's Python API, release 21: `from farm import hl`.

Each package imports only those after it: generators and hlpipe, api, aot and jit, frozen, functions, buffers,
engine, target and expressions.
"""

# ruff: noqa: F401
import typing as _typing

from farm.compiler.errors import HalideError
from farm.hl.aot.module import Module, compile_standalone_runtime, link_modules
from farm.hl.aot.output_files import LinkageType, OutputFileType, StmtOutputFormat
from farm.hl.api import boundary_conditions as BoundaryConditions
from farm.hl.api.derivative import Derivative, propagate_adjoints
from farm.hl.api.evaluation import evaluate, evaluate_may_gpu
from farm.hl.api.func import Func, ImageParam, Stage, funcs, lambda_func
from farm.hl.api.pipeline import Pipeline
from farm.hl.autoscheduling import AutoschedulerParams, AutoSchedulerResults, install_dir, load_plugin
from farm.hl.buffers.buffer import Buffer, BufferDimension
from farm.hl.engine.handlers import set_print_handler
from farm.hl.expressions.casts import (
    cast,
    concat_bits,
    count_leading_zeros,
    count_trailing_zeros,
    extract_bits,
    f32,
    f64,
    i8,
    i8_sat,
    i16,
    i16_sat,
    i32,
    i32_sat,
    i64,
    i64_sat,
    popcount,
    reinterpret,
    saturating_cast,
    u8,
    u8_sat,
    u16,
    u16_sat,
    u32,
    u32_sat,
    u64,
    u64_sat,
)
from farm.hl.expressions.enums import (
    DeviceAPI,
    LoopAlignStrategy,
    MemoryType,
    NameMangling,
    Partition,
    PrefetchBoundStrategy,
    TailStrategy,
    TypeCode,
)
from farm.hl.expressions.expr import BFloat, Bool, Expr, Float, Handle, Int, Type, UInt
from farm.hl.expressions.fixed_point import (
    halving_add,
    halving_sub,
    mul_shift_right,
    rounding_halving_add,
    rounding_mul_shift_right,
    rounding_shift_left,
    rounding_shift_right,
    saturating_add,
    saturating_sub,
    widen_right_add,
    widen_right_mul,
    widen_right_sub,
    widening_add,
    widening_mul,
    widening_shift_left,
    widening_shift_right,
    widening_sub,
)
from farm.hl.expressions.intrinsics import (
    gather,
    likely,
    likely_if_innermost,
    memoize_tag,
    print,
    print_when,
    require,
    scatter,
    strict_float,
    undef,
    unsafe_promise_clamped,
    user_context_value,
)
from farm.hl.expressions.maths import (
    abs,
    absd,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    ceil,
    cos,
    cosh,
    div_round_to_zero,
    erf,
    exp,
    fast_cos,
    fast_exp,
    fast_inverse,
    fast_inverse_sqrt,
    fast_log,
    fast_pow,
    fast_sin,
    floor,
    fract,
    hypot,
    is_finite,
    is_inf,
    is_nan,
    log,
    logical_not,
    mod_round_to_zero,
    pow,
    round,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
)
from farm.hl.expressions.random_numbers import random_float, random_int, random_uint
from farm.hl.expressions.selection import clamp, lerp, max, min, mux, select
from farm.hl.expressions.tuples import Tuple
from farm.hl.expressions.variables import Range, RDom, RVar, Var, VarOrRVar, vars
from farm.hl.functions.arguments import Argument, ArgumentEstimates, ArgumentKind
from farm.hl.functions.extern import EvictionKey, ExternFuncArgument
from farm.hl.functions.func_ref import FuncRef, FuncTupleElementRef
from farm.hl.functions.loop_level import LoopLevel
from farm.hl.functions.params import Dimension, OutputImageParam, Param, Parameter
from farm.hl.functions.reductions import argmax, argmin, maximum, minimum, product, sum
from farm.hl.generators.command_line import main
from farm.hl.generators.declarations import (
    ArgInfo,
    ArgInfoDirection,
    ArgInfoKind,
    GeneratorParam,
    InputBuffer,
    InputScalar,
    OutputBuffer,
    OutputScalar,
)
from farm.hl.generators.generator import (
    Generator,
    GeneratorContext,
    _create_python_generator,
    _get_python_generator_names,
    active_generator_context,
    alias,
    create_callable_from_generator,
    generator,
)
from farm.hl.hlpipe.api import deserialize_parameters, deserialize_pipeline, serialize_pipeline
from farm.hl.jit.callable import Callable
from farm.hl.target.enums import TargetArch, TargetFeature, TargetOS, TargetProcessorTune
from farm.hl.target.queries import (
    target_arch_is,
    target_bits,
    target_has_feature,
    target_natural_vector_size,
    target_os_is,
)
from farm.hl.target.target import (
    Target,
    get_host_target,
    get_jit_target_from_environment,
    get_target_from_environment,
    host_supports_target_device,
    target_feature_for_device_api,
)

_ = Var("_")
_0, _1, _2, _3, _4, _5, _6, _7, _8, _9 = map(Var.implicit, range(10))

if not _typing.TYPE_CHECKING:
    # `from halide import *` must not bring in submodules, whose names (`types`, `stage`) a script may use itself.
    __all__ = [
        name
        for name, value in globals().items()
        if name == "BoundaryConditions" or not (name.startswith("_") or isinstance(value, type(_typing)))
    ]
