"""Tuples, a class that wraps Exprs, and argmin. Fixed point keeps the picture exact."""

import halide as hl


class Complex:
    def __init__(self, real, imaginary=None):
        self.real, self.imaginary = (real[0], real[1]) if imaginary is None else (real, imaginary)

    def __add__(self, other):
        return Complex(self.real + other.real, self.imaginary + other.imaginary)

    def squared(self):
        real, imaginary = hl.clamp(self.real, -4096, 4096), hl.clamp(self.imaginary, -4096, 4096)
        return Complex((real * real - imaginary * imaginary) >> 10, real * imaginary >> 9)

    def as_tuple(self):
        return self.real, self.imaginary


x, y, t = hl.Var("x"), hl.Var("y"), hl.Var("t")
start = Complex(x * 50 - 2200, y * 100 - 1100)
orbit, steps = hl.Func("orbit"), hl.RDom([(1, 12)])
orbit[x, y, t] = start.as_tuple()
orbit[x, y, steps] = (Complex(orbit[x, y, steps - 1]).squared() + start).as_tuple()

point = Complex(orbit[x, y, steps])
first, _ = hl.argmin(hl.abs(point.real) + hl.abs(point.imaginary) < 3000)
escape = hl.Func("escape")
escape[x, y] = first
escape.vectorize(x, 4)
orbit.compute_at(escape, y)

picture = escape.realize([61, 23])
for row in range(picture.height()):
    print("".join("@ .:-~*={}&%#"[picture[column, row]] for column in range(picture.width())))
