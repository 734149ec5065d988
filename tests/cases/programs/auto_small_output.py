"""halide/Halide#2890: an autoscheduled pipeline refused outputs smaller than its estimates."""

import halide as hl
import numpy as np


def autoschedule(func):
    hl.load_plugin(hl.install_dir() + "/lib64/libautoschedule_adams2019.so")
    p = hl.Pipeline(func)
    p.apply_autoscheduler(hl.get_host_target(), hl.AutoschedulerParams("Adams2019", {"parallelism": "8"}))
    return p


x, y = hl.Var("x"), hl.Var("y")
out = hl.Func("out")
out[x, y] = hl.f32(x + 10 * y)
out.set_estimates([(0, 256), (0, 256)])
p = autoschedule(out)
for w, h in ((256, 256), (3, 2)):
    jj, ii = np.mgrid[:h, :w]
    got = np.zeros((h, w), np.float32)
    p.realize(hl.Buffer(got))
    np.testing.assert_array_equal(got, ii + 10 * jj)
