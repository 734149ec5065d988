"""halide/Halide#708: mirroring only x and y corrupted the channel index. Also covers tiny inputs."""

import halide as hl
import numpy as np

x, y, c = hl.Var("x"), hl.Var("y"), hl.Var("c")
for name, mode in (("mirror_image", "symmetric"), ("mirror_interior", "reflect"), ("repeat_image", "wrap")):
    src = hl.ImageParam(hl.Int(32), 3, "src")
    edge = getattr(hl.BoundaryConditions, name)(src, [(0, src.width()), (0, src.height())])
    out = hl.Func("out")
    out[x, y, c] = edge[x - 7, y - 7, c]
    for h, w in ((1, 1), (1, 2), (2, 3), (5, 4)):
        a = np.arange(3 * h * w, dtype=np.int32).reshape(3, h, w)
        src.set(hl.Buffer(a))
        want = np.pad(a, ((0, 0), (7, 7), (7, 7)), mode)
        np.testing.assert_array_equal(np.asarray(out.realize([w + 14, h + 14, 3])), want, f"{name} {w}x{h}")
