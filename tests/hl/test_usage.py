"""Corners of the language, each run on both implementations."""

import numpy as np
import pytest

from farm import hl

SETUP = """
x, y, xo, xi, u = hl.vars("x y xo xi u")
f, g, h = hl.funcs("f g h")
r, ro, ri, p = hl.RDom([(0, 10)], "r"), hl.RVar("ro"), hl.RVar("ri"), hl.Param(hl.Int(32), "p", 3)
data = np.arange(400, dtype=np.int32).reshape(20, 20) * 7 % 23
table, image = hl.Buffer(data), hl.ImageParam(hl.Int(32), 2, "image")
image.set(table)
def run(func, *sizes):
    result = func.realize(list(sizes))
    return [np.asarray(each).tolist() for each in (result if isinstance(result, tuple) else [result])]
"""


@pytest.mark.parametrize(
    "snippet",
    [
        "f[x] = hl.u8(0); f[x] += 1; f[x] *= 7; f[x] -= 1; f[x] /= 2; run(f, 3)",
        "f[x] *= hl.f32(r + 1); run(f, 3)",
        "f[x] = x % 3; g[x] = 0; g[f[r]] += r; run(g, 3)",
        "f[x] = hl.select((x < 2, x < 1), (x, 1.0), (0, 2.0)); run(f, 3)",
        "f[x] = hl.mux(x, [(1, 2.0), (3, 4.0)]); run(f, 3)",
        "f[x] = (x, x); f[x] = (hl.undef(hl.Int(32)), 5); run(f, 2)",
        "q = hl.RDom([(0, 3.0)]); f[x] = hl.sum(r, hl.sum(q, r * q + x)); run(f, 3)",
        "q = hl.RDom([(0, p - 5)]); f[x] = x; f[x] += q; run(f, 2)",
        "f[x] = 0; r.where(f[r] < r); f[r.x] = r; run(f, 5)",
        "f[x] = hl.f32(hl.cast(hl.BFloat(16), x) / 3) + hl.sqrt(hl.cast(hl.Float(16), x)); run(f, 4)",
        "f[x] = hl.reinterpret(hl.UInt(64), hl.user_context_value()) * 0; run(f, 1)",
        "f[x] = table[x % p, x * x / 4]; run(f, 8)",
        "run(hl.Func(image), 2, 2), hl.evaluate((hl.i64(3),))",
        "f[x] = x; f[x] += r * x; f.update().fuse(x, r, ro).split(ro, ro, ri, 4).unroll(ri); run(f, 3)",
        "f[x] = x; g[x] = f[x]; h[x] = g[x] + f[x]; f.in_([g, h]).compute_root(); run(h, 2)",
        "f[x] = x; g[x] = f[x]; f.in_().in_().compute_root(); run(g, 2)",
        "f[x] = x; g[x] = f[x] * 2; run(hl.Pipeline([g, f]), 3)",
        "f = hl.Func(); f[x] = x; out = np.zeros(2, np.int32); f.compile_to_callable([])(**{f.name(): out}); out",
        "f[x] = hl.memoize_tag(image[x, 0], p); f.compute_root().memoize(); g[x] = f[x]; first = run(g, 2); "
        "data[0, 0] = 77; stale = run(g, 2); p.set(1); first, stale, run(g, 2)",
    ],
)
def test_works_as_halides(same_as_halide, snippet):
    assert isinstance(same_as_halide(SETUP, snippet), str)


@pytest.mark.parametrize(
    ("snippet", "says"),
    [
        ("f[x] = y", 'Undefined variable "y"'),
        ("f[x, x] = 1", "both the Var x"),
        ("f[x] = hl.u8(0); f[x] = 2", "has type int32.*Cast it"),
        ("f[x] = x; f[x] = f[x + 1]", "recursive references"),
        ("f[x] = x; g[x] = f[x]; f[x] = 3", "already been realized or used"),
        ("f[x] = table[table[x, 0], 0]; run(f, 2)", "Put a clamp"),
        ("f[x] = x; f.split(x, xo, xi, 0); run(f, 2)", "must be positive"),
        ("f[x] = x; f.vectorize(x, p); run(f, 7)", "not a constant"),
        ("f[x] = x; f.specialize(x > 0)", "only on inputs"),
        ("f[x] = 0; f[x] += r; f.update().parallel(r); run(f, 2)", "rfactor|atomic"),
        ("f[x] = 0; f[x] += r; f.update().fuse(r, x, u)", "only RVars"),
        ("f[x] = x; g[x] = f[x]; f.compute_at(g, y); run(g, 2)", "Legal locations"),
        ("f[x] = x; g[x] = f[x]; f.compute_root().hoist_storage(g, x); run(g, 2)", "storage is hoisted to g.x"),
        ("f[x] = x; g[x] = f[x]; f.vectorize(x, 4); run(g, 2)", "compute_root"),
        ("f[x] = x; g[x] = f[x] + f[x + 1]; f.store_root().compute_at(g, x); g.parallel(x); run(g, 4)", "race"),
        ("f[x] = x; g[x] = f[x]; h[x] = g[x]; f.in_(h).compute_root(); run(h, 2)", "does not call"),
    ],
)
def test_a_mistake_in_halide_is_explained_at_the_users_line(same_as_halide, snippet, says):
    assert same_as_halide(SETUP, f"{snippet}; 0")[0] == "HalideError"
    names = {"hl": hl, "np": np}
    exec(SETUP, names)
    with pytest.raises(hl.HalideError, match=rf"(?s)^mine.py:1: .*({says})"):
        exec(compile(snippet, "mine.py", "exec"), names)


def test_a_print_inside_a_require_is_kept(capsys):
    x = hl.Var("x")
    hl.lambda_func(x, hl.require(x < 9, hl.print(x, hl.f64(1.5), hl.f64(x)))).realize([1])
    assert capsys.readouterr().out == "0 1.500000 0.000000e+00\n"


def test_a_long_chain_and_a_deep_expression_print(capsys):
    x = hl.Var("x")
    stage, deep = hl.lambda_func(x, x), x
    for _ in range(300):
        stage = hl.lambda_func(x, stage.compute_root()[x] + 1)
    for step in range(5000):
        deep = deep + step
    first = hl.lambda_func(x, stage[x])
    stage.store_root().compute_at(first, x)
    first.print_loop_nest()
    assert capsys.readouterr().err.count("produce") == 302
    assert repr(deep).count("(") == 5000
