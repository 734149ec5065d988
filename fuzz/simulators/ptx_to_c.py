"""ptx_to_c.py PTXAS FILE: replaces the PTX in FILE with a library for cuda_driver.c, or with what went wrong.

The meanings are those of NVIDIA's PTX ISA manual. An instruction that is not listed here is an error.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ARCHITECTURES = ("sm_75", "sm_90")
_FUNCTION = re.compile(r"\.(entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)\s*\(([^)]*)\)([^{;]*)\{\n(.*?)^\}", re.S | re.M)
_TABLE = re.compile(r"^\.(?:global|const) \.align \d+ \.b8 ([\w$]+)\[(\d+)\](?: = \{([^}]*)\})?;", re.M)
_TYPE = re.compile(r"[bsuf](8|16|32|64)|pred")
_COMPARISONS = {
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "lo": "<",
    "ls": "<=",
    "hi": ">",
    "hs": ">=",
}
_ROUNDINGS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
# Integers are worked on with room to spare, and cut down when they are stored.
_EITHER = {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "neg": "-{0}", "mov": "{0}", "cvta": "{0}"}
_ON_INTEGERS = _EITHER | {
    **{"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "not": "~{0}", "abs": "{0} < 0 ? -{0} : {0}"},
    **{"div": "{1} ? {0} / {1} : -1", "rem": "{1} ? {0} % {1} : -1", "min": "{0} < {1} ? {0} : {1}"},
    **{"max": "{0} > {1} ? {0} : {1}", "popc": "__builtin_popcountll({0})", "prmt": "permuted({0}, {1}, {2})"},
    **{"sad": "{2} + ({0} < {1} ? {1} - {0} : {0} - {1})", "exch": "{1}", "cas": "{0} == {1} ? {2} : {0}"},
}
_ON_FLOATS = _EITHER | {
    **{"div": "{0} / {1}", "rcp": "1 / {0}", "sqrt": "sqrt{f}({0})", "abs": "fabs{f}({0})"},
    **{"fma": "fma{f}({0}, {1}, {2})", "min": "fmin{f}({0}, {1})", "max": "fmax{f}({0}, {1})"},
    "copysign": "copysign{f}({1}, {0})",
}


def _bits(type_: str) -> int:
    return 1 if type_ == "pred" else int(type_[1:])


def _split(operands: str) -> list[str]:
    return re.findall(r"\{[^}]*\}|\([^)]*\)|[^,\s]+", operands)


def _members(operand: str) -> list[str]:
    return re.findall(r"[^\s,(){}]+", operand)


class _Function:
    def __init__(self, symbols: dict[str, str]) -> None:
        self.symbols, self.barriers, self.jump_table = dict(symbols), 0, list[str]()

    def raw(self, operand: str) -> str:
        if special := re.fullmatch(r"%(ctaid|tid)\.([xyz])", operand):
            return f"t->{special[1]}[{'xyz'.index(special[2])}]"
        if register := re.fullmatch(r"%([a-z]+)(\d+)", operand):
            return f"x.{register[1]}[{register[2]}]"
        if re.fullmatch(r"0[fd][0-9A-F]{8,16}", operand):
            return f"0x{operand[2:]}ULL"
        if re.fullmatch(r"-?(0x[0-9A-Fa-f]+|\d+)U?", operand):
            return f"({operand.removesuffix('U')}ULL)"
        return self.symbols[operand]

    def typed(self, bits: str, type_: str) -> str:
        if type_ == "pred":
            return f"({bits} & 1)"
        return (
            f"as_{type_}({bits})"
            if type_[0] == "f"
            else f"(__int128)({'u' * (type_[0] != 's')}int{type_[1:]}_t)({bits})"
        )

    def read(self, operand: str, type_: str) -> str:
        if operand[0] == "{":
            width = _bits(type_) // len(parts := _members(operand))
            placed = (self.read(part, f"b{width}") + f" << {at * width}" for at, part in enumerate(parts))
            return f"({' | '.join(placed)})"
        return self.typed(self.raw(operand), type_)

    def write(self, operand: str, type_: str, value: str) -> str:
        """A narrow value is extended to fill its register."""
        if operand[0] == "{":
            width = _bits(type_) // len(parts := _members(operand))
            return " ".join(self.write(part, f"b{width}", f"{value} >> {at * width}") for at, part in enumerate(parts))
        bits = f"from_{type_}({value})" if type_[0] == "f" else self.typed(f"({value})", type_)
        return "" if operand == "_" else f"{self.raw(operand)} = {bits};"

    def memory(self, operand: str, type_: str, is_parameter: bool, count: int = 1) -> str:
        base, _, offset = operand[1:-1].partition("+")
        size, pointer = _bits(type_) // 8 * count, f"(uint{_bits(type_)}_t *)"
        if is_parameter:
            return f"{pointer}((char *)&{self.raw(base)} + {offset or 0})"
        return f"{pointer}reach(t->regions, {self.raw(base)} + {offset or 0}, {size}, {size})"

    def statement(self, text: str) -> str:
        if guard := re.fullmatch(r"@(!?)(%p\d+)\s+(.*)", text, re.S):
            return f"if ({guard[1]}{self.read(guard[2], 'pred')}) {{ {self.statement(guard[3])} }}"
        if declared := re.fullmatch(r"\.(?:reg|param)\s+\.\w+\s+(\w+)", text):
            self.symbols[declared[1]] = declared[1]
            return f"uint64_t {declared[1]} = 0;"
        if text.startswith(".branchtargets"):
            self.jump_table = _members(text)[1:]
            return ""
        name, _, rest = re.sub(r"\s+", " ", text).partition(" ")
        op, *words = name.split(".")
        types, args = [word for word in words if _TYPE.fullmatch(word)], _split(rest)
        if op in ("ld", "st", "atom"):
            return self.access(op, words, types[0], args)
        if types:
            return self.compute(op, words, types, args)
        if op in ("bar", "barrier"):
            self.barriers += 1
            leaving = f"*(struct Registers *)t->registers = x; t->resumes_at = {self.barriers}; return 0;"
            return f"{leaving} after{self.barriers}:;"
        if op == "brx":  # LLVM writes each table just before its jump
            jumps = "".join(f"case {at}: goto {label}; " for at, label in enumerate(self.jump_table))
            return f"switch ((uint32_t){self.raw(args[0])}) {{ {jumps}default: abort(); }}"
        if op == "call":
            passed = ", ".join(["t", *map(self.raw, _members(args[2]))])
            return f"{self.raw(args[0][1:-1])} = run_{args[1]}({passed});"
        return {"bra": f"goto {rest};", "ret": "goto done;", "trap": "abort();", "exit": "abort();"}[op]

    def access(self, op: str, words: list[str], type_: str, args: list[str]) -> str:
        data, place = (args[1], args[0]) if op == "st" else args[:2]
        parts, bits = _members(data), f"b{_bits(type_)}"
        head = f"__auto_type at = {self.memory(place, type_, 'param' in words, len(parts))};"
        if op == "st":
            stores = [f"at[{n}] = {self.read(part, bits)};" for n, part in enumerate(parts)]
            return " ".join(["{", head, *stores, "}"])
        change = ""
        if op == "atom":
            table = _ON_FLOATS if type_[0] == "f" else _ON_INTEGERS
            form = next(table[word] for word in words if word in table)
            value = form.format(self.typed("old[0]", type_), *(self.read(arg, type_) for arg in args[2:]))
            change = f"*at = from_{type_}({value});" if type_[0] == "f" else f"*at = {value};"
        head += f" const uint64_t old[] = {{{', '.join(f'at[{n}]' for n in range(len(parts)))}}};"
        kind = type_ if type_[0] == "s" else bits
        return " ".join(
            ["{", head, change, *(self.write(part, kind, f"old[{n}]") for n, part in enumerate(parts)), "}"]
        )

    def compute(self, op: str, words: list[str], types: list[str], args: list[str]) -> str:
        result, source = types[0], types[-1]
        known = {*types, *_COMPARISONS, *_ROUNDINGS, "rn", "wide", "to", "global", "shared", "local", "const"}
        known |= {"nan", "num", *(f"{name}u" for name in _COMPARISONS), "l", "r", "wrap", "clamp", "sat"}
        if not known.issuperset(words) or ("sat" in words and (op != "cvt" or result[0] == "f")):
            raise KeyError(words)
        bits, values = (
            _bits(source),
            [self.read(arg, source) for arg in args[1:] if not re.match(r"%p\d", arg) or source == "pred"],
        )
        a = values[0]
        if op == "setp":
            return self.write(args[0], "pred", _compared(words[0], *values, source[0] == "f"))
        if op == "selp":
            return self.write(
                args[0], f"b{bits}", f"{self.read(args[3], 'pred')} ? {self.raw(args[1])} : {self.raw(args[2])}"
            )
        if op == "cvt":
            value = next((f"{_ROUNDINGS[word]}({a})" for word in words if word in _ROUNDINGS), a)
            if result[0] != "f" and (source[0] == "f" or "sat" in words):
                top = f"((__int128)1 << {_bits(result) - (result[0] == 's')})"
                value = f"saturated({value}, {'-' + top if result[0] == 's' else 0}, {top} - 1)"
            return self.write(args[0], result, value)
        if source[0] == "f":
            return self.write(args[0], result, _ON_FLOATS[op].format(*values, f="f" * (bits == 32)))
        if op in ("mul", "mad"):
            result = f"{source[0]}{2 * bits}" if "wide" in words else source
            product = f"((unsigned __int128){a} * {values[1]} >> {bits * ('hi' in words)})"
            return self.write(args[0], result, product + (f" + {self.read(args[3], result)}" if op == "mad" else ""))
        steps = self.read(args[-1], "u32")
        within = f"({steps} & 31)" if "wrap" in words else f"({steps} < {bits} ? {steps} : {bits})"
        pair = f"({values[1]} << 32 | {a})" if op == "shf" else ""
        special = {
            "shl": lambda: f"(unsigned __int128){a} << {within}",
            "shr": lambda: f"{a} >> {within}",
            "shf": lambda: f"{pair} << {within} >> 32" if "l" in words else f"{pair} >> {within}",
            "clz": lambda: f"{a} ? __builtin_clzll({a}) - {64 - bits} : {bits}",
            "brev": lambda: f"reversed({a}, {bits})",
            "bfe": lambda: f"field({a}, {bits}, {values[1]}, {values[2]}, {int(source[0] == 's')})",
            "bfi": lambda: f"inserted({', '.join(values)})",
        }
        return self.write(args[0], result, special[op]() if op in special else _ON_INTEGERS[op].format(*values))


def _compared(test: str, a: str, b: str, is_float: bool) -> str:
    unordered = f"({a} != {a} || {b} != {b})" if is_float else "0"
    if test in ("nan", "num"):
        return "!" * (test == "num") + unordered
    holds = f"{a} {_COMPARISONS[test[:2]]} {b}"
    return f"{unordered} || {holds}" if test[2:] == "u" else f"!{unordered} && {holds}"


def translate(ptx: str) -> str:
    ptx, constants = re.sub(r"//.*", "", ptx), list[str]()
    symbols = dict.fromkeys(re.findall(r"\.extern \.shared .* (\w+)\[\]", ptx), "ADDRESS(SHARED)")
    for name, size, contents in _TABLE.findall(ptx):
        symbols[name] = f"(ADDRESS(CONSTANTS) + {len(constants)})"
        constants += (_members(contents) + ["0"] * int(size) + ["0"] * 16)[: -(-int(size) // 16) * 16]
    local_bytes, heads, bodies, kernels = 0, [], [], []
    for kind, name, parameters, directives, body in _FUNCTION.findall(ptx):
        function, names = _Function(symbols), re.findall(r"([\w$]+)\s*(?:,|$)", parameters.strip())
        if depot := re.search(r"\.local .*\s(\w+)\[(\d+)\];", body):
            function.symbols[depot[1]] = f"(ADDRESS(LOCAL) + {local_bytes})"
            local_bytes += -(-int(depot[2]) // 16) * 16
        function.symbols |= {"%SP": "x.stack[0]", "%SPL": "x.stack[1]", "func_retval0": "returned"}
        function.symbols |= {
            own: f"(*(char *)t->parameters[{at}])" if kind == "entry" else own for at, own in enumerate(names)
        }
        registers = "".join(f", {bank}[{count}]" for bank, count in re.findall(r"\.reg \.\w+\s+%(\w+)<(\d+)>;", body))
        body = re.sub(r"\.(reg \.\w+\s+%|local |pragma )[^;]*;", "", body)
        pieces = re.findall(r"[{}]|[\w$]+:|[^\s;][^;]*;", body)
        lines = [
            function.statement(each[:-1]) if each[-1] == ";" else each + ";" * (each[-1] == ":") for each in pieces
        ]
        taken = "" if kind == "entry" else "".join(f", uint64_t {own}" for own in names)
        heads.append(f"static uint64_t run_{name}(Thread *t{taken})")
        resumes = [
            f"if (t->resumes_at == {n + 1}) {{ x = *(struct Registers *)t->registers; goto after{n + 1}; }}"
            for n in range(function.barriers)
        ]
        ending = "done: t->resumes_at = FINISHED; return 0;" if kind == "entry" else "done: return returned;"
        opening = f"struct Registers {{ uint64_t stack[2]{registers}; }} x; uint64_t returned = 0;"
        bodies.append("\n".join([f"{heads[-1]} {{", opening, *resumes, *lines, ending, "}"]))
        if kind == "entry":
            most = re.search(r"\.maxntid (\d+)", directives)
            size = f"sizeof(struct {{ uint64_t stack[2]{registers}; }})"
            limits = f"{most[1] if most else 1024}, {size}, LOCAL_BYTES"
            kernels.append(f"const Kernel {name} = {{(void *)run_{name}, {limits}, {{tables, sizeof tables}}}};")
    top = [
        '#include "ptx_machine.h"',
        f"#define LOCAL_BYTES {local_bytes}",
        f"static char tables[] = {{{', '.join(constants or '0')}}};",
    ]
    return "\n".join([*top, *(f"{head};" for head in heads), *bodies, *kernels, ""])


def main(ptxas: str, path: Path) -> int:
    ptx = path.read_text(encoding="ascii")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            for architecture in ARCHITECTURES:
                command = [ptxas, "-arch", architecture, "-o", f"{scratch}/out", str(path)]
                subprocess.run(command, check=True, capture_output=True, text=True)
        flags = [
            "-w",
            "-shared",
            "-fPIC",
            "-ffp-contract=off",
            "-fno-strict-aliasing",
            "-I",
            str(Path(__file__).parent),
        ]
        command = ["gcc", *flags, "-x", "c", "-", "-o", str(path), "-lm"]
        subprocess.run(command, input=translate(ptx), check=True, capture_output=True, text=True)
    except subprocess.CalledProcessError as error:
        path.write_text(error.stderr, encoding="utf-8")
    except KeyError as error:
        path.write_text(f"The simulator does not know {error}.", encoding="utf-8")
    else:
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
