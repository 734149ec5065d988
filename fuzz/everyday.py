"""Random pipelines of the forms that the autoscheduler rewrites, tabulates or fuses. All their values are exact."""

from __future__ import annotations

from random import Random
from typing import Any

from farm.compiler.ir.types import F32, I8, I16, I32, U8, U16, Type
from fuzz.case import Case, CaseDirective, CaseExpr, CaseFunc, CaseStage, Declaration, cast_text, type_text

_BOUNDARIES = ("repeat_edge({})", "repeat_edge({})", "constant_exterior({}, 3)", "mirror_image({})")
_RUNS = 3


class EverydayMaker:
    """One or two operations on an image that is grey, planar, or of 2 to 4 interleaved channels."""

    def __init__(self, rng: Random) -> None:
        self.rng, self.type = rng, rng.choice((U8, U8, U8, U16, I16, F32, F32, I32))
        self.channels = rng.choice((0, 0, 0, 3, 3, 4, 2))
        self.is_packed = bool(self.channels) and rng.random() < 0.8
        self.inputs = [
            Declaration("p0", 'hl.Param(hl.Int(32), "p0")'),
            Declaration("p1", 'hl.Param(hl.Float(32), "p1")'),
        ]
        self.declarations: list[Declaration] = []
        self.funcs: list[CaseFunc] = []
        self.schedule = [CaseDirective("p0", "set_estimate", ("14",)), CaseDirective("p1", "set_estimate", ("1.25",))]
        self.bounded: list[str] = []
        self.vars = self.at("x", "y")

    def at(self, across: str, down: str, channel: str = "c") -> tuple[str, ...]:
        if not self.channels:
            return across, down
        return (channel, across, down) if self.is_packed else (across, down, channel)

    def read(self, name: str, across: str = "x", down: str = "y", channel: str = "c") -> str:
        return f"{name}[{', '.join(self.at(across, down, channel))}]"

    def make(self) -> Case:
        rng, source = self.rng, self._input(self.type, len(self.vars))
        self._pack(source)
        if rng.random() < 0.7:
            self.bounded.append(source)
            source = self._declare("edge", f"hl.BoundaryConditions.{rng.choice(_BOUNDARIES).format(source)}")
        kinds = [self._window] * 4 + [self._resample, self._resample, self._turn, self._stencil, self._scan]
        for kind in rng.choices([*kinds, self._selection, self._product], k=rng.choice((1, 1, 2))):
            source = kind(source)
        if rng.random() < 0.6:
            source = self._define(self.read(source))
        self._pack(f"{source}.output_buffer()")
        parts = tuple(self.inputs), tuple(self.declarations), tuple(self.funcs), (source,), tuple(self.schedule)
        return Case(*parts, runs=tuple(self._run(source, number) for number in range(_RUNS)))

    def sides(self, width: int, height: int) -> list[tuple[int, int]]:
        return [(0, int(side)) for side in self.at(str(width), str(height), str(self.channels))]

    def _run(self, output: str, number: int) -> dict[str, Any]:
        rng = self.rng

        def region(widths: tuple[int, ...], heights: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
            sides = zip(self.vars, self.sides(rng.choice(widths), rng.choice(heights)), strict=True)
            return tuple((0 if var == "c" else rng.choice((0, 0, -3, 5)), side[1]) for var, side in sides)

        sizes = ((1, 2, 7, 17), (1, 2, 5, 9)) if number == 0 else ((33, 64, 70, 131, 200), (3, 16, 19, 35))
        run = {
            "seed": rng.randrange(1000),
            "p0": rng.choice((-1, 0, 1, 5, 14, 21)),
            "p1": rng.choice((1.25, 1.25, 0.5, 6.0, -1.0)),
        }
        return run | {name: region(*sizes) for name in (output, *self.bounded)}

    def _pack(self, buffer: str) -> None:
        if self.is_packed:
            self.schedule.append(CaseDirective(f"{buffer}.dim(0)", "set_bounds", ("0", str(self.channels))))
            self.schedule.append(CaseDirective(f"{buffer}.dim(1)", "set_stride", (str(self.channels),)))

    def _input(self, type_: Type, rank: int) -> str:
        name = f"in{len(self.inputs)}"
        self.inputs.append(Declaration(name, f'hl.ImageParam({type_text(type_)}, {rank}, "{name}")'))
        return name

    def _declare(self, stem: str, text: str) -> str:
        self.declarations.append(Declaration(f"{stem}{len(self.declarations)}", text))
        return self.declarations[-1].name

    def _define(self, value: str, *updates: tuple[tuple[str, ...], str]) -> str:
        """`@` in an update stands for the Func itself."""
        name = f"f{len(self.funcs)}"

        def stage(args: tuple[str, ...], text: str) -> CaseStage:
            exprs = (CaseExpr(each.replace("@", name), self.type, 0) for each in (*args, text))
            *coordinates, result = exprs
            return CaseStage(tuple(coordinates), (result,))

        self.funcs.append(CaseFunc(name, self.vars, (stage(self.vars, value), *(stage(*each) for each in updates))))
        return name

    def _small(self, text: str) -> str:
        """Brings a value back to the image's type, and to a size at which the next sum is exact."""
        return cast_text(self.type, f"hl.i32({text}) % 199" if self.type in (F32, I32) else text)

    def _reduced(self, verb: str, term: str, type_: Type) -> str:
        if self.rng.random() < 0.5 or verb not in ("sum", "maximum"):
            return self._define(self._small(f"hl.{verb}({term})"))
        held = self.read("@")
        total = self._define(
            cast_text(type_, "7"), (self.vars, f"{held} + {term}" if verb == "sum" else f"hl.max({term}, {held})")
        )
        return self._define(self._small(self.read(total)))

    def _window(self, source: str) -> str:
        rng = self.rng
        extents = [
            rng.choice(("1", "2", "3", "5", "7", "12", "15", "26", "31", "p0")) for _ in range(rng.choice((1, 2, 2, 2)))
        ]
        r = self._declare("r", f"hl.RDom([{', '.join(f'({rng.choice((0, -1, -4))}, {n})' for n in extents)}])")
        forms = ("{} + {}",) * 6 + ("{} - {}", "2 * {} + {}", "{} + 2 * {}")
        moves = [
            rng.choice(forms).format(var, f"{r}.{part}")
            for var, part in zip(rng.sample("xy", 2), "xy"[: len(extents)], strict=False)
        ]
        across, down = (
            next((move for move in moves if var in move.replace(".x", "").replace(".y", "")), var) for var in "xy"
        )
        term, verb, type_ = self.read(source, across, down), rng.choice(("sum", "sum", "maximum", "minimum")), self.type
        if verb == "sum":
            type_ = F32 if self.type is F32 else rng.choice((I32, U16)) if self.type is not I32 else I32
            term = cast_text(type_, term)
            for part in "xy"[: len(extents)] if rng.random() < 0.3 else ():
                term += f" * {cast_text(type_, f'{r}.{part} % 3')}"
        elif "p0" in extents and self.type in (F32, I32):
            return self._define(self._small(f"hl.clamp(hl.{verb}({term}), -999, 999)"))
        return self._reduced(verb, term, type_)

    def _stencil(self, source: str) -> str:
        rng = self.rng
        places = [
            (rng.choice(("x + {}", "x + {}", "x + {}", "2 * x + {}", "9 - x + {}")), rng.randint(-3, 3))
            for _ in range(3)
        ]
        channel = rng.choice(("c", "c", "c", "0", f"{self.channels - 1} - c"))
        taps = [
            self.read(source, places[0][0].format(at), f"y + {at % 2}", channel if at > 1 else "c") for _, at in places
        ]
        return self._define(self._small(f"hl.max({taps[0]}, {taps[1]}) - {taps[2]}"))

    def _resample(self, source: str) -> str:
        rng = self.rng
        scale = rng.choice(("0.375", "0.75", "1.25", "1.5", "2.75", "-1.25", "p1"))
        place = f"(x * {scale} - 0.5)"
        left, down = f"hl.i32(hl.floor({place}))", rng.choice(("y", "y * 3 // 2"))
        if (kind := rng.randrange(4)) == 0:
            return self._define(self.read(source, rng.choice((left, "x * 3 // 2", "x * 5 // 7", "x * 87 >> 6")), down))
        if kind == 1:
            r = self._declare("r", f"hl.RDom([(-1, {rng.choice((3, 4, 11))})])")
            term = f"hl.f32({self.read(source, f'{left} + {r}', down)}) * hl.floor(({place} - {left}) * 2 + {r})"
            return (
                self._reduced("sum", term, F32)
                if self.type is F32
                else self._define(self._small(f"hl.i32(hl.sum({term}))"))
            )
        a, b = (f"hl.f32({self.read(source, f'{left} + {at}', down)})" for at in (0, 1))
        return self._define(self._small(f"hl.i32({a} + ({b} - {a}) * ({place} - {left}))"))

    def _turn(self, source: str) -> str:
        return self._define(self.read(source, *self.rng.choice((("y", "x"), ("20 - y", "x"), ("y", "40 - x")))))

    def _scan(self, source: str) -> str:
        rng, updates = self.rng, []
        for var in rng.choice(("x", "xy", "yx")):
            r = self._declare("r", f"hl.RDom([(1, {rng.choice(('p0', '37', '63') if var == 'x' else ('p0', '11'))})])")
            here, before = ((f"{r} - {back}", "y") if var == "x" else ("x", f"{r} - {back}") for back in (0, 1))
            joined = rng.choice(("{} + {}", "hl.max({1}, {0})")).format(self.read("@", *here), self.read("@", *before))
            updates.append((self.at(*here), joined))
        return self._define(self._small(self.read(self._define(self.read(source), *updates))))

    def _selection(self, source: str) -> str:
        rng = self.rng
        sides = [f"(-2, {rng.choice(('64', '70', '133', 'p0 * 9'))})", *["(0, 3)"] * (rng.random() < 0.25)]
        r = self._declare("r", f"hl.RDom([{', '.join(sides)}])")
        key = self.read(source, f"{r}.x", f"y + {r}.y" if sides[1:] else "y")
        key = rng.choice((key, f"hl.i32({key}) % 5", f"hl.f32({key}) * 0"))
        found = f"hl.{rng.choice(('argmin', 'argmax'))}({key})[{rng.randrange(len(sides))}]"
        return self._define(f"{self._small(found)} + {self.read(source)} // 2")

    def _product(self, source: str) -> str:
        rng = self.rng
        r = self._declare("r", f"hl.RDom([({rng.choice((0, 2))}, {rng.choice(('16', '37', '64', 'p0 * 3'))})])")
        wide = F32 if self.type is F32 else I32
        weights = self._input(F32 if wide is F32 else rng.choice((I8, I8, U8)), 2)
        left = self.read(source, *rng.choice(((r, "y"), ("y", r))))
        right = f"{weights}[{rng.choice((f'x, {r}', f'{r}, x'))}]"
        return self._reduced("sum", f"{cast_text(wide, left)} * {cast_text(wide, right)}", wide)
