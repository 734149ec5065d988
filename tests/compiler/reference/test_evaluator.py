import tracemalloc

import numpy as np
import pytest

from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import (
    Algorithm,
    BufferParam,
    Definition,
    DimSpec,
    ExternDefinition,
    Function,
    Output,
    ReductionVar,
    Requirement,
    ScalarParam,
)
from farm.compiler.ir.expr import TRUE, Op, const, i32, make, string, var
from farm.compiler.ir.types import BF16, BOOL, F32, I32, U8
from farm.compiler.reference import NotEvaluable, evaluate
from farm.compiler.reference.observers import Observer

x, y, r, s = map(var, "xyrs")
UNDEF = make(Op.UNDEF, I32)


def node(op, *args):
    args = tuple(i32(arg) if isinstance(arg, int) else arg for arg in args)
    return make(op, BOOL if op in (Op.LT, Op.EQ) else args[-1].type, args)


def add(a, b):
    return node(Op.ADD, a, b)


def mul(a, b):
    return node(Op.MUL, a, b)


def call(name, *args, type_=I32, element=0):
    return make(Op.CALL, type_, tuple(i32(arg) if isinstance(arg, int) else arg for arg in args), name, element)


def update(args, *values, where=TRUE, **rvars):
    domain = tuple(ReductionVar(name, i32(start), i32(extent)) for name, (start, extent) in rvars.items())
    return Definition(tuple(args), values, domain, where)


def func(name, args, value, *updates):
    values = value if isinstance(value, tuple) else (value,)
    pure = Definition(tuple(map(var, args)), values)
    return Function(name, tuple(args), tuple(v.type for v in values), (pure, *updates))


def buffer(name, type_=I32, rank=1):
    return BufferParam(name, type_, (DimSpec(),) * rank)


def algorithm(*functions, inputs=(), **rest):
    last = functions[-1]
    buffers = tuple(buffer(f"{last.name}.{n}", type_, len(last.args)) for n, type_ in enumerate(last.types))
    return Algorithm(functions, tuple(inputs), (Output(last.name, buffers),), **rest)


def run(*functions, region, src=None, mins=(0,)):
    inputs = [] if src is None else [buffer("src", rank=len(mins))]
    given = {} if src is None else {"src": (np.array(src, np.int32), mins)}
    results = [a.tolist() for a in evaluate(algorithm(*functions, inputs=inputs), given, [region])]
    return results[0] if len(results) == 1 else results


def test_arrays_reverse_the_axes_and_mins_do_not():
    f = func("f", "xy", add(call("src", add(x, 1), y), mul(y, 100)))
    assert run(f, region=[(4, 2), (-1, 2)], src=[[1, 2, 3], [4, 5, 6]], mins=(4, -1)) == [[-98, -97], [5, 6]]


def test_an_empty_region_computes_nothing():
    fails = make(Op.REQUIRE, I32, (x, node(Op.LT, x, x)))
    assert run(func("f", "xy", fails), region=[(0, 0), (0, 2)]) == [[], []]


def test_a_scan_starts_before_the_region():
    f = func("f", "x", x, update([r], add(call("f", r), call("f", add(r, -1))), r=(1, 9)))
    assert run(f, region=[(7, 4)]) == [28, 36, 45, 10]


def test_scans_along_each_axis_make_a_summed_area_table():
    across = update([r, y], add(call("f", r, y), call("f", add(r, -1), y)), r=(1, 3))
    down = update([x, r], add(call("f", x, r), call("f", x, add(r, -1))), r=(1, 3))
    assert run(func("f", "xy", i32(1), across, down), region=[(2, 2), (2, 2)]) == [[9, 12], [12, 16]]


def test_the_last_write_of_a_scatter_stays():
    f = func("f", "x", i32(-1), update([call("src", r)], add(r, mul(s, 10)), r=(0, 4), s=(0, 2)))
    assert run(f, region=[(0, 3)], src=[2, 0, 2, 7]) == [11, -1, 12]


def test_a_histogram_counts_only_where_the_predicate_holds():
    bin_ = call("src", r)
    f = func("f", "x", i32(0), update([bin_], add(call("f", bin_), 1), where=node(Op.LT, r, 4), r=(0, 5)))
    assert run(f, region=[(1, 2)], src=[1, 2, 9, 1, 1]) == [2, 1]


def test_the_first_rvar_is_innermost():
    f = func("f", "", i32(0), update([], add(mul(call("f"), 10), add(r, mul(s, 2))), r=(1, 2), s=(0, 2)))
    assert run(f, region=[]) == 1234


def test_a_float_sum_rounds_after_each_term():
    total = call("f", type_=F32)
    f = func("f", "", const(F32, 2**24), update([], add(total, const(F32, 1)), r=(0, 100)))
    assert run(f, region=[]) == 2**24


def test_tuple_elements_change_together():
    a, b = call("f", element=0), call("f", element=1)
    assert run(func("f", "", (i32(0), i32(1)), update([], b, add(a, b), r=(0, 10))), region=[]) == [55, 89]


def test_coordinates_that_depend_on_a_func_widen_its_producers():
    base = func("base", "x", mul(x, x))
    table = func("table", "x", add(call("base", x), call("base", add(x, 1))))
    index = func("index", "x", call("src", x))
    f = func("f", "x", add(call("table", call("index", x)), call("table", x)))
    assert run(base, table, index, f, region=[(0, 2)], src=[-5, 30]) == [41 + 1, 1861 + 5]


def test_an_update_may_chase_its_own_values():
    f = func("f", "x", add(x, 3), update([i32(0)], call("f", call("f", 0)), r=(0, 200)))
    assert run(f, region=[(0, 2)]) == [603, 4]


def test_far_apart_points_need_no_box():
    g = func("g", "xy", add(x, y))
    far = mul(x, 100_000_000)
    assert run(g, func("f", "x", call("g", far, far)), region=[(0, 3)]) == [0, 200_000_000, 400_000_000]


def test_undef_leaves_what_the_output_held():
    f = func("f", "x", node(Op.SELECT, node(Op.LT, x, 1), x, UNDEF), update([i32(2)], add(call("f", 2), 1)))
    (result,) = evaluate(algorithm(f), {}, [[(0, 3)]], initial=[np.int32([7, 8, 9])])
    assert result.tolist() == [0, 8, 10]


def test_shapes_scalars_and_embedded_buffers():
    table = BufferParam("table", U8, (DimSpec(i32(5), i32(2), i32(1)),), contents=bytes([3, 4]))
    values = (
        make(Op.BUFFER_STRIDE, I32, name="src"),
        make(Op.BUFFER_MIN, I32, name="src"),
        make(Op.BUFFER_EXTENT, I32, name="f.0"),
        make(Op.PARAM, U8, name="gain"),
        call("table", 6, type_=U8),
    )
    built = algorithm(func("f", "x", values), inputs=[buffer("src"), ScalarParam("gain", U8)], embedded=(table,))
    results = evaluate(built, {"src": (np.zeros(9, np.int32)[::-3], (-2,)), "gain": 200}, [[(0, 1)]])
    assert [int(result[0]) for result in results] == [-3, -2, 1, 200, 4]


def test_bfloat16_buffers_hold_bits():
    f = func("f", "x", add(call("src", x, type_=BF16), const(BF16, 1)))
    (result,) = evaluate(algorithm(f, inputs=[buffer("src", BF16)]), {"src": (np.uint16([0x4000]), (0,))}, [[(0, 1)]])
    assert result.tolist() == [0x4040]


def test_a_long_chain_needs_no_stack_and_holds_only_what_is_live():
    chain = [func("f0", "x", x)] + [func(f"f{n}", "x", add(call(f"f{n - 1}", x), 1)) for n in range(1, 1100)]
    assert run(*chain, region=[(0, 2)]) == [1099, 1100]
    points = 1 << 18
    tracemalloc.start()
    evaluate(algorithm(*chain[:40]), {}, [[(0, points)]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * 4 * points


def test_a_deep_expression_needs_no_stack():
    e = x
    for _ in range(5000):
        e = add(e, 1)
    assert run(func("f", "x", e), region=[(1, 1)]) == [5001]


def test_failed_requirements_give_their_message():
    checked = make(Op.REQUIRE, I32, (x, node(Op.LT, x, 3), string("x is "), x))
    assert run(func("f", "x", checked), region=[(0, 3)]) == [0, 1, 2]
    with pytest.raises(HalideError, match="x is 3"):
        run(func("f", "x", checked), region=[(0, 5)])
    never = Requirement(node(Op.LT, 1, 0), (string("never"),))
    with pytest.raises(HalideError, match="never"):
        evaluate(algorithm(func("f", "x", x), requirements=(never,)), {}, [[(0, 1)]])


def test_c_functions_are_refused_by_name():
    with pytest.raises(NotEvaluable, match="fill_it"):
        run(Function("f", ("x",), (I32,), (), ExternDefinition("fill_it", ())), region=[(0, 1)])
    with pytest.raises(NotEvaluable, match="rand"):
        run(func("f", "x", make(Op.EXTERN, I32, (x,), "rand")), region=[(0, 1)])


def test_an_input_of_the_wrong_type_is_named():
    built = algorithm(func("f", "x", call("src", x)), inputs=[buffer("src")])
    with pytest.raises(HalideError, match="src must hold int32"):
        evaluate(built, {"src": (np.zeros(2), (0,))}, [[(0, 1)]])


def test_a_wide_float_sum_rounds_in_the_order_of_its_loop():
    terms = np.random.default_rng(0).standard_normal((700, 200)).astype(np.float32) * 1000
    step = update((x,), add(call("f", x, type_=F32), call("terms", x, r, type_=F32)), r=(0, 700))
    total = Function("f", ("x",), (F32,), (update((x,), const(F32, 1)), step))
    source, result = BufferParam("terms", F32, (DimSpec(),) * 2), BufferParam("f", F32, (DimSpec(),))
    algorithm, right = Algorithm((total,), (source,), (Output("f", (result,)),)), np.ones(200, np.float32)
    for row in terms:
        right += row
    assert (evaluate(algorithm, {"terms": (terms, [0, 0])}, [[(0, 200)]])[0] == right).all()


def test_a_table_with_a_row_for_each_row_of_the_output_is_computed_once():
    """The output is computed in blocks, and each reads further rows than the last."""
    parity = Function("parity", ("x", "y"), (I32,), (update((x, y), node(Op.MOD, x, 2)),))
    table = Function("table", ("x", "y"), (I32,), (update((x, y), add(x, y)),))
    out = Function("out", ("x", "y"), (I32,), (update((x, y), call("table", call("parity", x, y), y)),))
    algorithm = Algorithm((parity, table, out), (), (Output("out", (BufferParam("out", I32, (DimSpec(),) * 2),)),))
    finished, observer = [], Observer()
    observer.finished = lambda func, values, box: finished.append(func)
    (found,) = evaluate(algorithm, {}, [[(0, 512), (0, 1024)]], observer=observer)
    assert (found == np.arange(1024)[:, None] + np.arange(512) % 2).all() and finished.count("table") == 1
