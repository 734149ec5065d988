"""Watches the order of evaluation under several schedules."""

import halide as hl

x, y, xo, xi, yo, yi = hl.vars("x y xo xi yo yi")

for lesson in ("columns", "vectors", "tiles", "producer", "window"):
    print("==", lesson)
    source, gradient = hl.Func("source"), hl.Func("gradient")
    source[x, y] = hl.f32(x * y) / 4
    gradient[x, y] = source[x, y] + source[x, y + 1]
    gradient.trace_stores()
    if lesson == "columns":
        gradient.reorder(y, x)
    elif lesson == "vectors":
        gradient.vectorize(x, 4)
    elif lesson == "tiles":
        gradient.tile(x, y, xo, yo, xi, yi, 3, 2)
    elif lesson == "producer":
        source.compute_at(gradient, y).trace_stores().trace_loads()
    else:
        source.store_root().compute_at(gradient, y).trace_stores()
    gradient.realize([4, 3])

noisy = hl.Func("noisy")
noisy[x, y] = hl.print_when((x == 2) & (y > 0), hl.sqrt(x + y), "is the root of", x + y, "at row", y)
noisy.realize([4, 3])
print(hl.cast(hl.UInt(8), hl.min(x * 1.5, 255)), repr(hl.select(x > y, x % 3, -y)), x, gradient)
