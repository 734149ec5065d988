"""The C compiler, assembler, archiver and linkers, all of which are zig. No other module knows that.

Tools take and give bytes, and run in a scratch directory on relative names, so no path reaches their output.
"""

from __future__ import annotations

import importlib.util
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from farm.compiler.errors import HalideError
from farm.compiler.machine import Machine
from farm.plugins.cache_root import cache_root
from farm.plugins.feature_table import runtime_header
from farm.plugins.link.cached_file import key_of, read_or_make

RUNTIME_SOURCES = Path(__file__).parents[2] / "compiler" / "runtime"
_OUTPUT = "output"
_BUILDING = threading.RLock()
_C_FLAGS = (
    *("-std=gnu11", "-O2", "-ffreestanding", "-nostdinc", "-fno-stack-protector", "-fno-ident"),
    *("-ffunction-sections", "-fdata-sections", "-fno-addrsig", "-Wall", "-Wextra"),
)
_MACOS_FLAGS = ("-OReleaseFast", "-fno-compiler-rt", "-fno-ubsan-rt", "-fstrip")


class ToolError(HalideError):
    """A tool failed. The text holds what it said."""


@cache
def _package() -> Path:
    found = importlib.util.find_spec("ziglang")
    if found is None or found.origin is None:
        raise ToolError("The ziglang package, which links pipelines, is missing. Reinstall pipefarm.")
    return Path(found.origin).parent


def _zig(arguments: Sequence[str], inputs: Mapping[str, bytes | Path], output: str = _OUTPUT) -> bytes:
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        for name, contents in inputs.items():
            if isinstance(contents, Path):
                Path(scratch, name).symlink_to(contents)
            else:
                Path(scratch, name).write_bytes(contents)
        environment = {"ZIG_GLOBAL_CACHE_DIR": f"{scratch}/zig", "ZIG_LOCAL_CACHE_DIR": f"{scratch}/zig"}
        done = subprocess.run(
            [_package() / "zig", *arguments], cwd=scratch, env=environment, capture_output=True, check=False
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[:4000]
            raise ToolError(f"{arguments[0]} failed with status {done.returncode}: {said}")
        return Path(scratch, output).read_bytes()


@contextmanager
def warming_cache(build: Callable[[], object]) -> Iterator[None]:
    """Runs `build` beside the block, to fill the cache. If it fails, so will the later call that needs its result."""

    def run() -> None:
        with suppress(HalideError, OSError):
            build()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        thread.join()


def _cached(label: str, key: Iterable[bytes | str], build: Callable[[], bytes]) -> bytes:
    digest = key_of((str((_package() / "zig").stat().st_size), *key))
    with _BUILDING:  # so that a thread waits for what another is already making
        return read_or_make(cache_root() / "toolchain" / f"{label}-{digest[:24]}", build)[0]


@cache
def compile_source(source: Path, flags: tuple[str, ...]) -> bytes:
    """Compiles a freestanding C file to an object. It may include its neighbours and the runtime's headers."""
    files = [*RUNTIME_SOURCES.glob("*.h"), *source.parent.glob("*.[ch]")]
    sources = {file.name: file.read_bytes() for file in sorted(files)}
    return _compile(source.name, sources | {"feature_table.h": runtime_header().encode()}, flags)


def compile_runtime_to_llvm(flags: tuple[str, ...]) -> str:
    return compile_source(RUNTIME_SOURCES / "runtime.c", (*flags, "-S", "-emit-llvm")).decode()


def compile_llvm(text: str, triple: str, *flags: str) -> bytes:
    """Compiles optimised LLVM text, whose functions name their processor, to an object."""
    command = ("clang", f"--target={triple}", "-O2", "-Xclang", "-disable-llvm-passes", "-fno-addrsig", *flags)
    command += ("-ffunction-sections", "-fdata-sections", "-mno-incremental-linker-compatible")
    return _cached(
        "llvm", (*command, text), lambda: _zig([*command, "-c", "m.ll", "-o", _OUTPUT], {"m.ll": text.encode()})
    )


def compile_together(bitcode: bytes, text: str, machine: Machine) -> bytes:
    """Compiles two optimised modules to one object, for formats whose linkers cannot join objects."""
    inputs = {"code.bc": bitcode, "more.bc": compile_llvm(text, machine.triple, "-emit-llvm")}
    steps = ("-O2", "-disable-llvm-passes", "-mlink-bitcode-file", "more.bc", "-emit-obj")
    return _zig(["clang", "-cc1", *_processor(machine), *steps, "-x", "ir", "code.bc", "-o", _OUTPUT], inputs)


def compile_text(name: str, text: str, flags: tuple[str, ...]) -> bytes:
    """Compiles freestanding C text to an object."""
    return _compile(name, {name: text.encode()}, flags)


def _compile(name: str, sources: Mapping[str, bytes], flags: tuple[str, ...]) -> bytes:
    headers = ("-isystem", str(_package() / "lib" / "include"))
    command = ("clang", *_C_FLAGS, *flags, "-c", name, "-o", _OUTPUT)
    key: list[bytes | str] = [*command, *sorted(sources), *(sources[file] for file in sorted(sources))]
    return _cached(Path(name).stem, key, lambda: _zig([*command, *headers], sources))


@cache
def build_routines(target: str, cpu: str, names: tuple[str, ...], more: str = "", as_llvm: bool = False) -> bytes:
    """Compiles those of `names` that zig's compiler runtime has for a target, with the Zig source `more`."""
    library = _package() / "lib"
    # Zig compiles only what is exported, so filtering the exports is what makes this quick.
    root = (library / "compiler_rt.zig").read_text(encoding="utf-8")
    root = root.replace("if (!builtin.is_test) @export", "if (@hasField(Wanted, name)) @export")
    root += f"const Wanted = enum {{ {', '.join(names)} }};\n{more}"
    command = (
        *("build-obj", "compiler_rt.zig", "-target", target, "-mcpu", cpu, "-OReleaseFast", "-fstrip", "-fno-builtin"),
        *("-ffunction-sections", "-fdata-sections", "-fno-unwind-tables"),
        *(("-fno-emit-bin", f"-femit-llvm-ir={_OUTPUT}") if as_llvm else (f"-femit-bin={_OUTPUT}",)),
        *(() if "wasm" in target or as_llvm else ("-fPIC",)),
    )
    sources: dict[str, bytes | Path] = {"compiler_rt.zig": root.encode(), "compiler_rt": library / "compiler_rt"}
    return _cached("routines", (*command, root), lambda: _zig(command, sources))


def _processor(machine: Machine) -> tuple[str, ...]:
    features = [word for feature in machine.features.split(",") if feature for word in ("-target-feature", feature)]
    return ("-triple", machine.triple, "-target-cpu", machine.cpu, *features, "-mrelocation-model", machine.relocation)


def assemble(text: str, machine: Machine) -> bytes:
    command = ["clang", "-cc1as", *_processor(machine), "-filetype", "obj", "-o", _OUTPUT, "code.s"]
    return _zig(command, {"code.s": text.encode()})


def archive(members: Mapping[str, bytes]) -> bytes:
    """Makes a static library in the format that suits its members, with an index, and without dates or owners."""
    return _zig(["ar", "rcsD", _OUTPUT, *members], members)


def link_elf(inputs: Mapping[str, bytes], flags: Sequence[str], keep: bool = False) -> bytes:
    link = partial(_zig, ["ld.lld", "--threads=1", *flags, *inputs, "-o", _OUTPUT], inputs)
    return _cached("linked", (*flags, *inputs, *inputs.values()), link) if keep else link()


@cache
def join_objects(*objects: bytes) -> bytes:
    """Joins ELF objects into one."""
    return link_elf({f"{n}.o": each for n, each in enumerate(objects)}, ("-r",), keep=True)


def link_wasm(inputs: Mapping[str, bytes], flags: Sequence[str]) -> bytes:
    return _zig(["wasm-ld", "--threads=1", *flags, *inputs, "-o", _OUTPUT], inputs)


def link_dylib(inputs: Mapping[str, bytes], system: str, file_name: str) -> bytes:
    """Links for macOS, against zig's list of what libSystem has. Other symbols are looked for when it is loaded."""
    flags = ("-dynamic", "-target", system, *_MACOS_FLAGS)
    naming = ("-install_name", f"@rpath/{file_name}", f"-femit-bin={file_name}")
    return _zig(["build-lib", *flags, "-fallow-shlib-undefined", *naming, *inputs], inputs, file_name)


def link_macos_program(inputs: Mapping[str, bytes], system: str) -> bytes:
    """It is signed as Apple's processors demand, with no identity."""
    return _zig(["build-exe", "-target", system, *_MACOS_FLAGS, f"-femit-bin={_OUTPUT}", *inputs], inputs)


def link_coff(inputs: Mapping[str, bytes], file_name: str, flags: Sequence[str]) -> bytes:
    usual = ("/threads:1", "/machine:x64", "/nodefaultlib", "/brepro", "/noimplib", f"/out:{file_name}")
    return _zig(["lld-link", *usual, *flags, *inputs], inputs, file_name)


def import_library(dll: str, symbols: tuple[str, ...], keep: bool = True) -> bytes:
    """Makes the library that a Windows linker needs in order to call those functions of a DLL."""
    listing = "\n".join([f'LIBRARY "{dll}"', "EXPORTS", *(f'"{symbol}"' for symbol in symbols), ""])

    def build() -> bytes:
        return _zig(["dlltool", "-m", "i386:x86-64", "-d", "list.def", "-l", _OUTPUT], {"list.def": listing.encode()})

    return _cached("imports", (listing,), build) if keep else build()


def stub_library(soname: str, flags: tuple[str, ...]) -> bytes:
    """Makes an empty shared library. Linking against it records that the real one of that name is needed."""
    return _cached(
        "stand-in",
        (soname, *flags),
        lambda: link_elf({"empty.o": compile_text("empty.c", "", flags)}, ("-shared", "-soname", soname)),
    )
