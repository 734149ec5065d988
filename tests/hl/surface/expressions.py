"""Types, variables and the functions of expressions."""

import numpy as np

INTEGERS = np.array([0, 1, 2, 3, -1, -2, 7, 100, -100, 127, -128, 255, 256, 30000, -30000, 2**31 - 1], np.int32)
FLOATS = np.linspace(-0.95, 0.95, 16, dtype=np.float32)


def _table(hl, build, data=INTEGERS):
    """What `build(a, b)` gives at each element `a` of the data, where `b` runs through it backwards."""
    x, f, source = hl.Var("x"), hl.Func("f"), hl.Buffer(data.copy())
    f[x] = tuple(build(source[x], source[len(data) - 1 - x]))
    return f.realize([len(data)])


def types(hl):
    every = [hl.Int(16), hl.UInt(8, 4), hl.Float(32), hl.BFloat(16), hl.Bool(), hl.Handle()]
    tests = [
        (t.is_bool(), t.is_vector(), t.is_scalar(), t.is_float(), t.is_bfloat(), t.is_int(), t.is_uint(), t.is_handle())
        for t in every
    ]
    sizes = [(t, str(t), t.bytes(), t.bits(), t.lanes(), int(t.code()), t.element_of()) for t in every]
    wide, narrow = hl.Int(16), hl.UInt(8)
    changed = wide.with_code(hl.TypeCode.UInt), wide.with_bits(64), wide.with_lanes(8)
    limits = wide.min(), narrow.max(), wide.is_max(32767), narrow.is_min(1)
    relations = wide.can_represent(narrow), narrow.can_represent(wide), hl.Handle().same_handle_type(hl.Handle())
    return tests, sizes, changed, limits, relations


def variables(hl):
    x, y = hl.vars("x y")
    second = hl.Var.implicit(1)
    return (
        (x, x.name(), x.same_as(y), x.same_as(hl.Var("x")), hl.Var.outermost()),
        (second.is_implicit(), second.implicit_index(), x.implicit_index(), hl._.is_placeholder(), hl._3),
        ((x + 1).type(), hl.Expr().defined(), hl.Expr(x).defined(), hl.Tuple((x, 1))),
    )


def domains(hl):
    r = hl.RDom([(1, 2), hl.Range(3, 4), (5, 6), (7, 8)], "r")
    before = repr(r), r.defined(), hl.RDom().defined(), r.same_as(r), r.dimensions(), len(r)
    loops = [hl.VarOrRVar(hl.Var("x")), hl.VarOrRVar(r.y)]
    ends = hl.Range(3, 4)
    return (
        (before, r.x, r.y.min(), r.z.extent(), r.w.name(), r[1], ends.min, ends.extent),
        ([(loop.name(), loop.is_rvar) for loop in loops], loops[0].var, loops[1].rvar),
    )


def restricted_domain(hl):
    x, y, f, r = hl.Var("x"), hl.Var("y"), hl.Func("f"), hl.RDom([(0, 6), (0, 6)])
    r.where(r.x * r.x + r.y * r.y < 20)
    r.where(r.x != 2)
    f[x, y] = 0
    f[r.x, r.y] = r.x + 1
    return f.realize([7, 7])


def negations(hl):
    x, flags, pair, on = hl.Var("x"), hl.Func("flags"), hl.Func("pair"), hl.Param(hl.Bool(), "on", True)
    flags[x], pair[x] = x % 2 == 0, (x > 1, x)
    f = hl.Func("f")
    f[x] = (x < 2).logical_not(), flags[x].logical_not(), pair[x][0].logical_not(), on.logical_not()
    return f.realize([4]), hl.logical_not(x > 0), pair[x].size(), pair[x][1].index()


def casts(hl):
    def build(a, b):
        plain = (hl.i8, hl.i16, hl.i32, hl.i64, hl.u8, hl.u16, hl.u32, hl.u64, hl.f32, hl.f64)
        narrow = (hl.i8_sat, hl.i16_sat, hl.i32_sat, hl.i64_sat, hl.u8_sat, hl.u16_sat, hl.u32_sat, hl.u64_sat)
        yield from (convert(a) for convert in plain + narrow)
        yield from (hl.cast(hl.Bool(), a), hl.saturating_cast(hl.Int(8), hl.f32(b)), hl.reinterpret(hl.UInt(32), a))

    return _table(hl, build)


def bits(hl):
    def build(a, b):
        yield from (hl.popcount(a), hl.count_leading_zeros(a), hl.count_trailing_zeros(a))
        yield from (hl.extract_bits(hl.UInt(8), a, 4), hl.concat_bits([hl.u8(a), hl.u8(b)]))
        yield from (a & b, a | b, a ^ b, ~a, a >> 3, hl.u16(a) << (hl.u16(b) & 7))

    return _table(hl, build)


def integer_arithmetic(hl):
    def build(a, b):
        a, b = hl.i16(a), hl.i16(b)
        yield from (a + b, a - b, a * b, a / b, a // 7, a % b, -a, a**3, hl.abs(a), hl.absd(a, b))
        yield from (hl.div_round_to_zero(a, hl.i16(-7)), hl.mod_round_to_zero(a, hl.i16(-7)))
        yield from (a < b, a <= b, a == b, a != b, a > b, a >= b)

    return _table(hl, build)


def fixed_point(hl):
    def build(a, b):
        a, b = hl.i8(a), hl.i8(b)
        same = (hl.saturating_add, hl.saturating_sub, hl.halving_add, hl.halving_sub, hl.rounding_halving_add)
        yield from (each(a, b) for each in (*same, hl.widening_add, hl.widening_sub, hl.widening_mul))
        yield from (each(hl.i16(a) * 9, b) for each in (hl.widen_right_add, hl.widen_right_sub, hl.widen_right_mul))
        shifts = (hl.widening_shift_left, hl.widening_shift_right, hl.rounding_shift_left, hl.rounding_shift_right)
        yield from (each(a, 2) for each in shifts)
        yield from (hl.mul_shift_right(a, b, 3), hl.rounding_mul_shift_right(a, b, 3))

    return _table(hl, build)


def maths(hl):
    def build(a, b):
        yield from (each(a) for each in (hl.sin, hl.cos, hl.tan, hl.asin, hl.acos, hl.atan, hl.exp, hl.erf))
        yield from (each(a) for each in (hl.sinh, hl.cosh, hl.tanh, hl.asinh, hl.atanh))
        yield from (each(a + 2) for each in (hl.acosh, hl.log, hl.sqrt))
        yield from (each(a * 5) for each in (hl.floor, hl.ceil, hl.round, hl.trunc, hl.fract))
        yield from (hl.atan2(a, b + 0.5), hl.hypot(a, b), hl.pow(a + 2, b), hl.strict_float(a * b + a))
        yield from (hl.is_nan(hl.sqrt(a)), hl.is_inf(1 / hl.trunc(a * 2)), hl.is_finite(hl.log(a)))

    return _table(hl, build, FLOATS)


def fast_maths(hl):
    """These are approximations, so each need only come close."""

    def build(a, b):
        pairs = [(hl.fast_sin(a), hl.sin(a)), (hl.fast_cos(a), hl.cos(a)), (hl.fast_exp(a), hl.exp(a))]
        pairs += [(hl.fast_log(a + 2), hl.log(a + 2)), (hl.fast_pow(a + 2, b), hl.pow(a + 2, b))]
        pairs += [(hl.fast_inverse(a + 2), 1 / (a + 2)), (hl.fast_inverse_sqrt(a + 2), 1 / hl.sqrt(a + 2))]
        return [hl.abs(fast - exact) < 2.0**-9 for fast, exact in pairs]

    return _table(hl, build, FLOATS)


def choices(hl):
    def build(a, b):
        yield from (hl.min(a, b, 5), hl.max(a, b), hl.clamp(a, -5, 200), hl.select(a < 0, b, a < 5, 1, 2))
        yield from (hl.mux(a, [b, b / 2, 9]), hl.lerp(hl.u8(a), hl.u8(b), hl.u8(a / 3)))
        yield from (hl.likely(a), hl.likely_if_innermost(b), hl.memoize_tag(a, 1))
        yield hl.unsafe_promise_clamped(a % 4, 0, 3)

    return _table(hl, build)


def reductions(hl):
    x, f, r, source = hl.Var("x"), hl.Func("f"), hl.RDom([(0, 5)]), hl.Buffer(INTEGERS % 9 + 1)
    near = source[x + r]
    f[x] = hl.sum(near), hl.product(near), hl.minimum(near), hl.maximum(r, near), *hl.argmin(near), *hl.argmax(near)
    return f.realize([10])


def random_numbers(hl):
    """The values depend on all that the process has defined, which a script of its own compares."""
    x, f = hl.Var("x"), hl.Func("f")
    f[x] = hl.random_float(), hl.random_int(3), hl.random_uint()
    fractions, signed, unsigned = map(np.asarray, f.realize([4000]))
    means = fractions.mean(), (signed < 0).mean(), (unsigned % 2).mean()
    return [bool(abs(mean - 0.5) < 0.05) for mean in means], signed.dtype, unsigned.dtype, bool(fractions.max() < 1)


def effects(hl):
    x, f, g = hl.Var("x"), hl.Func("f"), hl.Func("g")
    f[x] = hl.print(x * 2, "at", x, hl.f32(x) / 4, hl.f64(x) * 1024, hl.u8(x), x > 1)
    g[x] = hl.require(x < 9, hl.print_when(x == 2, x, "is two"), hl.Expr("too far"))
    return f.realize([3]), g.realize([4]), hl.user_context_value().type()


def partial_stores(hl):
    x, f, out = hl.Var("x"), hl.Func("f"), hl.Buffer(np.arange(8, dtype=np.int32))
    f[x] = hl.undef(hl.Int(32))
    f[3] = f[5] * 7
    f.realize(out)
    swapped = hl.lambda_func(x, x * x)
    swapped[hl.scatter([0, 5])] = hl.gather([swapped[5], swapped[0]])
    return out, swapped.realize([8])


def questions_about_the_target(hl):
    f = hl.Func("f")
    f[()] = (
        *(hl.target_arch_is(hl.TargetArch.Hexagon), hl.target_os_is(hl.TargetOS.Linux), hl.target_bits()),
        *(hl.target_has_feature(hl.TargetFeature.JIT), hl.target_natural_vector_size(hl.Int(16))),
    )
    return f.realize(), hl.evaluate(hl.Expr(3) * 4), hl.evaluate_may_gpu((1, 2.5))


def boundaries(hl):
    edges, source = hl.BoundaryConditions, hl.Buffer(np.arange(6, dtype=np.int32).reshape(2, 3))
    each = [edges.repeat_edge(source), edges.repeat_image(source), edges.constant_exterior(source, -1)]
    each += [edges.mirror_image(source), edges.mirror_interior(source)]
    x, y, f = hl.Var("x"), hl.Var("y"), hl.Func("f")
    f[x, y] = tuple(extended[x - 7, y - 5] for extended in each)
    return f.realize([17, 12])


def implicit_variables(hl):
    x, y, f = hl.Var("x"), hl.Var("y"), hl.Func("f")
    grid = hl.lambda_func(x, y, x + 10 * y)
    f[x, hl._] = grid[hl._] * x
    return f.args(), f.realize([2, 3, 2])
