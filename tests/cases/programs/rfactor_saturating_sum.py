"""halide/Halide#8839: rfactor did not recognise a saturating sum written with select."""

import halide as hl
import numpy as np

for top in (10, 200):
    a = np.random.default_rng(9).integers(0, top, 12, dtype=np.uint8)
    src = hl.Buffer(a)
    r, ro, ri, u = hl.RDom([(0, 12)]), hl.RVar("ro"), hl.RVar("ri"), hl.Var("u")
    total = hl.Func("total")
    total[()] = hl.u8(0)
    total[()] = hl.select(total[()] > 255 - src[r.x], hl.u8(255), total[()] + src[r.x])
    total.update(0).split(r.x, ro, ri, 3)
    total.update(0).rfactor(ro, u).compute_root()
    assert total.realize([])[()] == min(int(a.sum()), 255)
