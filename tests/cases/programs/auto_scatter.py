"""halide/Halide#8278: Adams2019 produced an invalid schedule for a scatter into an undefined Func."""

import halide as hl
import numpy as np


def autoschedule(func):
    hl.load_plugin(hl.install_dir() + "/lib64/libautoschedule_adams2019.so")
    p = hl.Pipeline(func)
    p.apply_autoscheduler(hl.get_host_target(), hl.AutoschedulerParams("Adams2019", {"parallelism": "8"}))
    return p


P, C, B = 169, 192, 4
a = np.random.default_rng(14).standard_normal(P * C * B, dtype=np.float32)
src = hl.ImageParam(hl.Float(32), 1, "src")
x, y = hl.Var("x"), hl.Var("y")
relu, out = hl.Func("relu"), hl.Func("out")
relu[x, y] = hl.max(src[y % C + C * x + P * C * (y // C)], 0)
r = hl.RDom([(0, P), (0, C * B)])
out[x] = hl.undef(hl.Float(32))
out[r.x + P * (r.y % C) + P * C * (r.y // C)] = relu[r.x, r.y]
src.set_estimates([(0, a.size)])
out.set_estimates([(0, a.size)])
p = autoschedule(out)
src.set(hl.Buffer(a))
want = np.maximum(a, 0).reshape(B, P, C).transpose(0, 2, 1).ravel()
np.testing.assert_array_equal(np.asarray(p.realize([a.size])), want)
