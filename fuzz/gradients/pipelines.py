"""Writes a random differentiable pipeline as a Halide script. Its values stay finite, so differences can judge it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from random import Random

_PRELUDE = """\
import halide as hl

T, BC = hl.Float({bits}), hl.BoundaryConditions
x, y, z = hl.vars("x y z")
n, gain = hl.Param(hl.Int(32), "n"), hl.Param(T, "gain")
keys = hl.ImageParam(hl.UInt(8), 1, "keys")
key = BC.repeat_image(keys)
def k(value): return hl.cast(T, value)
"""
_VARS = ("x", "y", "z")
_BOUNDARIES = ("repeat_edge", "repeat_image", "mirror_image", "mirror_interior", "constant_exterior")
_UNARY = (
    *("hl.sin({0})", "hl.cos({0})", "hl.tanh({0})", "hl.atan({0})", "hl.erf({0})", "hl.asinh({0})", "-{0}"),
    *("hl.exp(hl.sin({0}))", "hl.log(2 + hl.sin({0}))", "hl.sqrt(1 + {0} * {0})", "hl.tan(hl.sin({0}))"),
    *("hl.asin(hl.sin({0}) / 2)", "hl.acos(hl.cos({0}) / 3)", "hl.atanh(hl.sin({0}) / 2)", "hl.sinh(hl.sin({0}))"),
    *("hl.cosh(hl.sin({0}))", "hl.acosh(3 + hl.sin({0}))", "hl.abs({0} - 0.375)", "hl.clamp({0}, k(-0.5), k(0.75))"),
    *("hl.max({0}, k(0.25))", "hl.fract({0} * 1.5 + 0.1875)", "({0} * gain)", "({0} / 3)", "hl.strict_float({0} + 1)"),
    *("hl.select({0} > 0.25, hl.sqrt({0}), {0} / 2)", "hl.select({0} > 0.125, hl.log({0}), k(1))", "({0} % 0.875)"),
)
_BINARY = (
    *("({0} + {1})", "({0} - {1})", "({0} * {1})", "({0} * 0.5 + {1} * 0.25)", "({0} / (2 + hl.sin({1})))"),
    *("hl.min({0}, {1})", "hl.max({0}, {1})", "hl.absd({0}, {1})", "hl.atan2({0}, 2 + hl.cos({1}))"),
    *("hl.pow(2 + hl.sin({0}), hl.cos({1}))", "hl.lerp({0}, {1}, hl.sin({0}))", "hl.lerp({0}, {1}, k(0.25))"),
    *("hl.select({0} < {1}, {0} * 2, hl.sin({1}))", "hl.hypot({0} + 0.0625, {1})", "({0} + {1})", "({0} * {1})"),
)
# Each takes the value so far, or an earlier one, and a term.
_RECURRENCES = (
    *("{0} * 0.5 + {1}", "hl.sin({0}) + {1}", "{0} * hl.cos({1})", "hl.tanh({0} * {1}) + {1}", "{0} + {1}"),
    *("hl.max({0}, {1})", "hl.lerp({0}, {1}, hl.sin({1}) / 2 + 0.5)"),
)


@dataclass(frozen=True)
class _Source:
    name: str
    rank: int
    width: int = 1  # of its Tuple


def generate(seed: int, number: int, longest: int) -> Writer:
    """Gives the first script of at most `longest` characters. The time to check one grows steeply with its length."""
    random = Random(f"{seed} {number}")
    while len((case := Writer(random)).script) > longest:
        continue
    return case


class Writer:
    """`features` counts what the script uses."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self.bits, self.features = random.choice((64, 64, 32)), Counter[str]()
        self._lines, self._sources, self._unread = [_PRELUDE.format(bits=self.bits)], list[_Source](), list[_Source]()
        inputs = [self._input(f"in{at}") for at in range(random.randint(1, 3))]
        stages = [self._stage(f"f{at}") for at in range(random.randint(1, 4))]
        outputs = [stages[-1], *random.sample(stages[:-1], len(stages) > 1 and random.random() < 0.2)]
        self.features["several outputs"] += len(outputs) > 1
        self._lines += [f"inputs = [{', '.join(inputs)}, keys, n, gain]", f"outputs = [{', '.join(outputs)}]"]
        self.script = "\n".join(self._lines) + "\n"

    def _one_of(self, **choices: str) -> str:
        name = self._random.choice(list(choices))
        self.features[name.replace("_", " ")] += 1
        return choices[name]

    def _input(self, name: str) -> str:
        source = _Source(name, self._random.choice((0, 1, 1, 2, 2, 2, 3)))
        self._lines.append(f'{name} = hl.ImageParam(T, {source.rank}, "{name}")')
        self._offer(self._extended(source, "") if source.rank and self._random.random() < 0.6 else source)
        return name

    def _offer(self, source: _Source) -> None:
        self._sources.append(source)
        self._unread.append(source)

    def _extended(self, source: _Source, bounds: str) -> _Source:
        kind = self._one_of(**{name: name for name in _BOUNDARIES})
        exterior = ", k(0.5)" if kind == "constant_exterior" else ""
        self._lines.append(f"{source.name}_all = BC.{kind}({source.name}{exterior}{bounds})")
        return _Source(f"{source.name}_all", source.rank)

    # Expressions.

    def _coordinate(self, own: str, variables: list[str], depth: int) -> str:
        random = self._random
        if not variables:
            return str(random.randint(0, 2))
        v, w = own if own in variables and random.random() < 0.8 else random.choice(variables), random.choice(variables)
        shift, rvars = random.randint(-2, 2), [each for each in variables if each not in _VARS]
        if rvars and v in _VARS and random.random() < 0.6:
            r = random.choice(rvars)
            return self._one_of(
                window=f"{v} + {r}",
                flipped_window=f"{v} - {r}",
                strided_window=f"{random.choice((2, 3, -2))} * {v} {random.choice('+-')} {r}",
                dilated_window=f"{v} + 2 * {r}",
                clamped_window=f"hl.clamp({v} + {r}, 0, n + 2)",
                upsampled_window=f"({v} + {r}) // 2",
                reduced_dimension=r,
            )
        if random.random() < 0.55:
            return v if random.random() < 0.5 else f"{v} + {shift}"
        data = self._read(variables, depth + 1) if depth < 1 else "gain"
        return self._one_of(
            constant_coordinate=str(abs(shift)),
            reflection=f"{shift} - {v}",
            stride=f"{random.choice((2, 3))} * {v} + {shift}",
            upsampling=f"({v} + {shift}) // {random.choice((2, 3, 5))}",
            upsampling_by_parity=f"{v} // 2 - 1 + 2 * ({v} % 2)",
            rational_scale=f"(3 * {v}) // 2",
            float_scale=f"hl.i32(hl.floor(({v} + 0.5) * 0.75))",
            scale_by_param=random.choice((f"{v} // n", f"{v} * n", f"{v} + n")),
            remainder=random.choice((f"{v} % 3", f"({v} + {shift}) % (n + 2)", f"({v} + n - 1) % n")),
            shear=f"{v} {random.choice('+-')} {w}",
            clamp=random.choice((f"hl.clamp({v} + {shift}, 0, 4)", f"hl.clamp({v}, 1, n - 1)", f"hl.max({v} - 1, 0)")),
            scaled_clamp=random.choice((f"hl.min({v}, 3) // 2", f"hl.clamp(2 * {v}, 0, 5)", f"2 * hl.min({v}, n)")),
            select_in_coordinate=random.choice((f"hl.select({v} < 0, -{v}, {v})", f"hl.select({v} > 2, 1, {v} + 1)")),
            index_from_integers=f"hl.i32(key[{v}] % 4)",
            index_from_floats=f"hl.clamp(hl.i32({data} * 3 + 0.3125), 0, 3)",
            warp=f"{v} + hl.clamp(hl.i32(hl.floor({data} * 2 + 0.3125)), -1, 2)",
        )

    def _read(self, variables: list[str], depth: int = 0) -> str:
        source = self._unread.pop() if self._unread else self._random.choice(self._sources[-4:])
        place = ", ".join(self._coordinate(own, variables, depth) for own in _VARS[: source.rank])
        return f"{source.name}[{place or '()'}]" + f"[{self._random.randrange(source.width)}]" * (source.width > 1)

    def _value(self, variables: list[str], depth: int = 2) -> str:
        random = self._random
        if depth == 0 or (roll := random.random()) < 0.2:
            return self._read(variables)
        if roll < 0.45:
            forms = [form for form in _UNARY if self.bits == 32 or "erf" not in form]  # it takes no float64
            return random.choice(forms).format(self._value(variables, depth - 1))
        a, b = self._value(variables, depth - 1), self._value(variables, depth - 1)
        if roll < 0.52 and variables:
            return f"hl.select({random.choice(variables)} {random.choice(('> 1', '== 2', '% 2 == 0'))}, {a}, {b})"
        return random.choice(_BINARY).format(a, b)

    def _rdom(self, pure: list[str], rank: int, may_skip: bool = True) -> list[str]:
        random = self._random
        sides = [f"({random.randint(-1, 1)}, {random.choice(('2', '3', '4', '5', 'n', 'n - 1'))})" for _ in range(rank)]
        self._lines.append(f"r = hl.RDom([{', '.join(sides)}])")
        rvars = ["r.x", "r.y"][:rank]
        if may_skip and random.random() < 0.25:
            other = random.choice([*pure, *rvars[1:], "n"])
            tests = {"where_on_indices": f"r.x <= {other}", "where_on_data": f"{self._read(pure + rvars)} > 0.3125"}
            self._lines.append(f"r.where({self._one_of(**tests)})")
        return rvars

    # Funcs.

    def _stage(self, name: str) -> str:
        random = self._random
        pure, width = list(_VARS[: random.choice((0, 1, 1, 1, 2, 2, 2, 2, 3))]), random.choice((1, 1, 1, 1, 2))
        self.features["Tuples"] += width > 1
        self._lines.append(f'\n{name} = hl.Func("{name}")')
        source = _Source(name, len(pure), width)
        if random.random() < 0.2:
            variables = pure + self._rdom(pure, random.randint(1, 2), may_skip=False)
            term = f"hl.sin({self._value(variables, 1)} + r.x / 8.0)"
            kinds = {kind: f"hl.{kind}({term})" for kind in ("sum", "product", "maximum", "minimum")}
            total = self._one_of(**kinds, argmax=f"hl.argmax({term})[{len(variables) - len(pure)}]")
            self._assign(source, pure, [total, *(self._value(pure, 1) for _ in range(width - 1))])
        else:
            self._assign(source, pure, [self._value(pure) for _ in range(width)])
        for _ in range(random.choice((0, 0, 1, 1, 2))):
            updates = (self._reduction, self._scan, self._scan, self._scatter, self._patch, self._tangle)
            random.choice(updates if pure else updates[:1])(source, pure)
        if pure and width == 1 and random.random() < 0.2:
            source = self._extended(source, f", [{', '.join(['(0, n + 2)', '(1, 4)'][: len(pure)])}]")
        self._offer(source)
        return name

    def _assign(self, func: _Source, place: list[str], values: list[str]) -> None:
        text = values[0] if func.width == 1 else f"({', '.join(values)})"
        self._lines.append(f"{func.name}[{', '.join(place) or '()'}] = {text}")

    def _own(self, func: _Source, place: list[str], element: int) -> str:
        return f"{func.name}[{', '.join(place) or '()'}]" + f"[{element % func.width}]" * (func.width > 1)

    def _update(self, func: _Source, place: list[str], variables: list[str], form: str, *reads: list[str]) -> None:
        """`form` takes the mean of the Func at the `reads`, and a term. A Tuple's elements may read each other."""
        values = []
        for element in range(func.width):
            olds = [self._own(func, read, element + (self._random.random() < 0.25)) for read in reads]
            old = olds[0] if len(olds) == 1 else f"(({' + '.join(olds)}) / {len(olds)})"
            values.append(form.format(old, self._value(variables, 1)))
        self._assign(func, place, values)

    def _combining(self) -> str:
        return self._one_of(
            adding="{0} + {1}",
            subtracting="{0} - {1}",
            adding_if="hl.select({1} > 0.3125, {0} + {1}, {0})",
            keeping_the_least="hl.min({1}, {0})",
            keeping_the_greatest="hl.select({1} > {0}, {1}, {0})",
            overwriting="{1}",
            recurring_in_place=self._random.choice(_RECURRENCES),
        )

    def _reduction(self, func: _Source, pure: list[str]) -> None:
        rvars = self._rdom(pure, self._random.randint(1, 2))
        self._update(func, pure, pure + rvars, f"{self._combining()}".replace("{1}", "({1} + r.x / 8.0)"), pure)

    def _scan(self, func: _Source, pure: list[str]) -> None:
        random = self._random
        dims = random.sample(range(len(pure)), random.randint(1, min(len(pure), 2)))
        kept = [each for dim, each in enumerate(pure) if dim not in dims]
        rvars, place = self._rdom(kept, len(dims)), list(pure)
        for dim, rvar in zip(dims, rvars, strict=True):
            place[dim] = random.choice((rvar, rvar, f"3 - {rvar}"))
        lags = [{dim: random.choice((-1, -1, -1, -2, 0, 1)) for dim in dims} for _ in range(random.randint(1, 3))]
        reads = [[f"{e} + {lag[dim]}" if dim in lag else e for dim, e in enumerate(place)] for lag in lags]
        self.features["scans"] += 1
        self._update(func, place, kept + rvars, random.choice(_RECURRENCES), *reads)

    def _scatter(self, func: _Source, pure: list[str]) -> None:
        dim = self._random.randrange(len(pure))
        kept = pure[:dim] + pure[dim + 1 :]
        variables = kept + self._rdom(kept, self._random.randint(1, 2))
        place = [*pure[:dim], f"r.x // 2 + ({self._coordinate('r.x', variables, 0)})", *pure[dim + 1 :]]
        self.features["scatters"] += 1
        self._update(func, place, variables, self._combining(), place)

    def _patch(self, func: _Source, pure: list[str]) -> None:
        """An update with no RDom, of one slice or of every point."""
        place, read, dim = list(pure), list(pure), self._random.randrange(len(pure))
        if self._random.random() < 0.7:
            place[dim], read[dim] = self._random.choice(("0", "1", "n")), self._random.choice(("0", "2", "n - 1"))
        self.features["updates with no RDom"] += 1
        self._update(func, place, [e for e in place if e in pure], self._random.choice((*_RECURRENCES, "{1}")), read)

    def _tangle(self, func: _Source, pure: list[str]) -> None:
        """An update whose steps meet each other's points in no regular way."""
        kept = pure[1:]
        rvars = self._rdom(kept, self._random.randint(1, 2))
        own = self._own(func, ["r.x", *kept], 0)
        choices = ["r.x", "r.x + 1", "hl.max(r.x - 1, 0)", "0", f"r.x - {rvars[-1]}", "hl.i32(key[r.x] % 3)", "2 * r.x"]
        choices += [f"hl.clamp(hl.i32({own} * 2 + 0.3125), 0, 3)"]
        place, *reads = ([self._random.choice(choices), *kept] for _ in range(3))
        self.features["irregular recurrences"] += 1
        self._update(func, place, kept + rvars, self._random.choice(_RECURRENCES).replace("{1}", "({1} + r.x)"), *reads)
