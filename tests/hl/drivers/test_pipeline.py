import numpy as np
import pytest

from farm import hl
from farm.hl.drivers import pipeline, program

SETUP = """
x, y = hl.Var("x"), hl.Var("y")
a = np.arange(12, dtype=np.uint8).reshape(3, 4)
src, gain = hl.ImageParam(hl.UInt(8), 2, "src"), hl.Param(hl.UInt(8), "gain")
f, ramp, pair = hl.Func("f"), hl.Func("ramp"), hl.Func("pair")
f[x, y] = src[x + 1, y] * gain
ramp[x] = x * 3
pair[x] = (x, hl.f32(x) / 2)
def show(*buffers): return [(buffer, np.asarray(buffer).tolist()) for buffer in buffers]
"""
x, y = hl.Var("x"), hl.Var("y")


@pytest.mark.parametrize(
    "snippet",
    [
        "src.set(hl.Buffer(a)); gain.set(2); one = f.realize([3, 2]); gain.set(3); show(one, f.realize(sizes=(1, 3)))",
        "show(ramp.realize([0]), *pair.realize([2]), *hl.Pipeline([ramp, pair]).realize([2]))",
        "o = hl.Buffer(hl.Int(32), [3]); o.set_min([-7]); ramp.realize(o), show(o)",
        "o = [hl.Buffer(t, [2]) for t in pair.types()]; hl.Pipeline(pair).realize(dst=o), show(*o)",
        "ramp.vectorize(x, 8); show(ramp.realize([3], hl.get_host_target()))",
        "ramp[x] += 1; ramp.update().unroll(x, 4); show(ramp.realize([5]))",
        "ramp.bound(x, 0, 10); show(ramp.realize([3]))",
        "q = hl.Buffer.make_bounds_query(hl.Int(32), [3]); ramp.vectorize(x, 8); ramp.realize(q), q",
        "g = hl.Func(); g[x, y] = x - y; g.output_buffer().dim(0).set_stride(2).dim(1).set_stride(1); "
        "show(g.realize([3, 2]))",
        "g = hl.Func(); g[()] = 4; show(g.realize())",
        "b = hl.Buffer(a); g = hl.Func(); g[x] = b[x, 1]; one = g.realize([2]); a[1] = 9; show(one, g.realize([2]))",
        "gain.set(1); f.infer_input_bounds([3, 5]); src.get()",
        "gain.set(1); o = hl.Buffer(hl.UInt(8), [2, 2]); o.set_min([4, -4]); f.infer_input_bounds(o); src.get()",
        "gain.set(1); src.set(hl.Buffer(a)); hl.Pipeline(f).infer_input_bounds([30, 5]); src.get()",
        "g = hl.Func(); g[x, y] = f[x, y] + hl.Buffer(a)[x, y] + hl.Param(hl.Int(8), 'bias'); "
        "[(each.name[:3], each.kind, each.dimensions, each.type) for each in g.infer_arguments()]",
        "p = hl.Pipeline([ramp, pair]); p.defined(), hl.Pipeline().defined(), hl.Pipeline(), len(p.outputs())",
        "g = hl.Func('g'); g[x] = ramp[x]; p = hl.Pipeline(g); [p.get_func(i).name()[0] for i in (0, 1)]",
        "gain.set(4); p = hl.Pipeline(ramp); p.add_requirement(gain > 3, 'gain', gain); show(p.realize([2]))",
        "gain.set(7); hl.evaluate(gain * 2), hl.evaluate((1, 2.5)), hl.evaluate_may_gpu(hl.Expr(1) > 0)",
        "e = hl.Argument(); e.name, e.kind, e.dimensions, e.type, e.argument_estimates.scalar_def",
        "gain.set_range(hl.u8(1), hl.u8(5)); e = hl.Argument(gain).argument_estimates; e.scalar_min, e.scalar_max",
        "src.set_estimates([(0, 4), (1, 5)]); e = hl.Argument(src).argument_estimates; "
        "[(r.min, r.extent) for r in e.buffer_estimates], hl.Argument(ramp.output_buffer()).kind",
    ],
)
def test_works_as_halides(same_as_halide, snippet):
    assert isinstance(same_as_halide(SETUP, snippet), str)


@pytest.mark.parametrize(
    "snippet",
    [
        *("ramp.realize(3)", "ramp.realize(a)", "ramp.realize()", "ramp.realize([-1])", "ramp.realize(hl.Buffer())"),
        *("ramp.realize([hl.Buffer(a)] * 2)", "hl.Func().realize([1])", "hl.Pipeline().realize([1])"),
        *("src.set(hl.Buffer(a)); f.realize([1, 1])", "gain.set(1); f.realize([1, 1])", "f.infer_input_bounds(3)"),
        *("hl.Pipeline(ramp).get_func(5)", "hl.Pipeline(ramp).add_requirement(x > 3)", "hl.evaluate('a')"),
        *("hl.evaluate(x)", "hl.load_plugin('no_such_plugin')"),
    ],
)
def test_fails_with_halides_exception_type(same_as_halide, snippet):
    assert isinstance(same_as_halide(SETUP, snippet), tuple)


def test_a_failed_requirement_has_halides_message(same_as_halide):
    snippet = "gain.set(3); p = hl.Pipeline(ramp); p.add_requirement(gain > 3, 'it is', gain, 1.5); p.realize([2])"
    assert "it is 3 1.500000" in same_as_halide(SETUP, snippet, messages=True)[1]


def ramp():
    f = hl.Func("ramp")
    f[x] = x
    return f


def test_sizes_that_a_bound_excludes_are_an_error():
    with pytest.raises(hl.HalideError, match="do not cover"):
        ramp().bound(x, 0, 10).realize([30])


def test_a_buffer_that_changes_shape_is_read_in_its_new_shape():
    table, f = hl.Buffer(np.arange(8, dtype=np.int32)), hl.Func()
    f[x] = table[x]
    assert list(f.realize([2])) == [0, 1]
    table.set_min([-3])
    assert list(f.realize([2])) == [3, 4]


def test_work_is_redone_only_when_something_changed(monkeypatch):
    steps = []
    for module, name in ((pipeline, "freeze"), (program, "compile_to_llvm")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real, name=name, **k: steps.append(name) or real(*a, **k))

    def steps_to_realize(expected):
        steps.clear()
        assert list(p.realize([2])) == expected
        return steps

    offset, f = hl.Param(hl.Int(32), "offset", 0), hl.Func()
    f[x] = x + offset
    p = hl.Pipeline(f)
    p.compile_jit()
    assert steps == ["freeze", "compile_to_llvm"]
    offset.set(5)
    assert steps_to_realize([5, 6]) == []
    ramp()
    assert steps_to_realize([5, 6]) == ["freeze"]
    f.unroll(x, 2)
    assert steps_to_realize([5, 6]) == ["freeze", "compile_to_llvm"]
    p.invalidate_cache()
    assert steps_to_realize([5, 6]) == ["freeze", "compile_to_llvm"]


def test_the_loop_nest_is_printed(capsys):
    f = ramp()
    hl.Pipeline(f).print_loop_nest()
    assert "produce ramp" in "".join(capsys.readouterr())


def test_repr_names_the_outputs():
    f = ramp()
    assert repr(hl.Pipeline([f])) == f"<halide.Pipeline ['{f.name()}']>"


def test_an_unknown_autoscheduler_is_refused_by_name():
    hl.load_plugin(hl.install_dir() + "/lib64/libautoschedule_adams2019.so")
    with pytest.raises(hl.HalideError, match="Unknown autoscheduler name 'Adams2091'"):
        hl.Pipeline(ramp()).apply_autoscheduler(hl.get_host_target(), hl.AutoschedulerParams("Adams2091"))


def test_the_jit_refuses_another_processor():
    with pytest.raises(hl.HalideError, match=r"test_pipeline.py:\d+: The JIT cannot run hexagon"):
        ramp().realize([1], hl.Target("hexagon-32-noos-hvx"))
