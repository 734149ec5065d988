"""The C header of a pipeline."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from farm.compiler.codegen.abi import c_arguments
from farm.compiler.ir.algorithm import Algorithm, BufferParam, ScalarParam
from farm.compiler.ir.expr import MATH_ARITY
from farm.compiler.ir.types import BF16, BOOL, F16, F32, F64, HANDLE
from farm.compiler.options import Options

_C_TYPES = {BOOL: "bool ", F16: "uint16_t ", BF16: "uint16_t ", F32: "float ", F64: "double ", HANDLE: "const void *"}
_C_LINKAGE = ('#ifdef __cplusplus\nextern "C" {\n#endif', "#ifdef __cplusplus\n}\n#endif")
_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const consteval
    constexpr constinit const_cast continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator
    or or_eq private protected public register reinterpret_cast requires restrict return short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid typename typeof
    union unsigned using virtual void volatile while xor xor_eq
"""
# A pipeline with one of these names would be called in the C library's place.
_LIBRARY_CALLS = """
    main abort malloc free getenv read write syscall getpid getpagesize munmap madvise mprotect fopen fileno fclose
    memcpy memmove memset memcmp strlen dlopen dlsym dlerror dladdr syslog getauxval sysctlbyname
"""
_MATHS = (*MATH_ARITY, "rint", "nearbyint", "roundeven", "fma", "fmin", "fmax", "fmod", "exp2", "ldexp", "sincos")
_RESERVED = frozenset((*_KEYWORDS.split(), *_LIBRARY_CALLS.split())) | {
    name + suffix for name in _MATHS if "_" not in name for suffix in ("", "f")
}


def is_reserved(name: str) -> bool:
    """Tells whether a C function of that name would not compile, or would displace one that pipelines call."""
    return name in _RESERVED


def is_keyword(name: str) -> bool:
    return name in _KEYWORDS.split()


def c_header(algorithm: Algorithm, options: Options, smallest: Mapping[str, Sequence[int | None]] | None = None) -> str:
    """Writes a header that is valid alone or on either side of Halide's own. It is C too, unless names are mangled."""
    name, arguments = options.name, c_arguments(algorithm, options)
    parameters = ",\n    ".join(_parameters(arguments, is_cxx=options.cxx_abi is not None))
    opening, closing = _cxx_linkage(arguments, options.namespaces) if options.cxx_abi else _C_LINKAGE
    guard = f"FARM_PIPELINE_{''.join(f'{len(each)}{each}_' for each in options.namespaces)}{name}_H"
    first_output = len(algorithm.inputs)
    summary = "".join(_summary(a, i >= first_output) for i, a in enumerate(algorithm.arguments))
    for buffer, extents in (smallest or {}).items():
        sides = " x ".join("?" if extent is None else str(extent) for extent in extents)
        summary += f" *   the smallest {_plain(buffer)} that the schedule accepts is {sides}\n" * bool(extents)
    parts = ["abi.h", *["profiler.h"] * bool(options.profile), *["device.h"] * bool(options.gpu or options.has_dsp)]
    parts += ["dsp.h"] * options.has_dsp
    runtime = "\n".join((Path(__file__).parent.parent / "runtime" / part).read_text(encoding="utf-8") for part in parts)
    return f"""/* Made by farm for {_plain(options.target_name)}. Edits will be lost. */
#ifndef {guard}
#define {guard}

{runtime}
{opening}

/* Returns 0, or a halide_error_code_t after calling halide_error.
{summary} */
int {name}(
    {parameters});

/* The same call. Each slot is a halide_buffer_t *, or the address of a scalar. */
int {name}_argv(void **args);

const struct halide_filter_metadata_t *{name}_metadata(void);

{closing}

#endif
"""


def in_namespaces(namespaces: Sequence[str], text: str) -> str:
    return "".join(f"namespace {each} {{\n" for each in namespaces) + text + "}\n" * len(namespaces)


def _cxx_linkage(arguments: Sequence[BufferParam | ScalarParam], namespaces: Sequence[str]) -> tuple[str, str]:
    """Gives the text before and after the functions. It declares the classes that handles point to."""
    from farm.compiler.codegen.mangling import BUFFER, cxx_type  # a cached build imports this module, and not that

    classes = {type_.path: type_.key for type_ in map(cxx_type, arguments) if type_.key and type_.path != BUFFER.path}
    declared = "".join(in_namespaces(path[:-1], f"{key} {path[-1]};\n") for path, key in classes.items())
    opening, closing = in_namespaces(namespaces, "\0").split("\0")
    only_cxx = (
        '#ifndef __cplusplus\n#error "This was built with c_plus_plus_name_mangling, so C cannot call it."\n#endif\n'
    )
    return f'{only_cxx}{declared}extern "C++" {{\n{opening}'.rstrip(), f"{closing}}}"


def _plain(text: str) -> str:
    """Replaces whatever could end a comment."""
    return re.sub(r"[^A-Za-z0-9_.$-]", "_", text)


def _summary(argument: BufferParam | ScalarParam, is_output: bool) -> str:
    shape = f", {len(argument.dims)}-dimensional" if isinstance(argument, BufferParam) else ""
    return f" *   {'output' if is_output else 'input'} {_plain(argument.name)}: {argument.type}{shape}\n"


def _parameters(arguments: tuple[BufferParam | ScalarParam, ...], is_cxx: bool) -> list[str]:
    from farm.compiler.codegen.mangling import cxx_type

    declared: dict[str, str] = {}
    for argument in arguments:
        # The suffix keeps a name clear of keywords and macros.
        stem = re.sub(r"^(?![A-Za-z])", "a", re.sub(r"[^A-Za-z0-9]+", "_", argument.name).strip("_"))
        if isinstance(argument, BufferParam):
            c_type, name = "struct halide_buffer_t *", f"{stem}_buffer"
        else:
            c_type, name = _C_TYPES.get(argument.type, f"{argument.type}_t "), f"{stem}_value"
            c_type = str(cxx_type(argument)) if is_cxx else c_type
        declared[f"{name}{len(declared)}" if name in declared else name] = c_type
    return [c_type + name for name, c_type in declared.items()]
