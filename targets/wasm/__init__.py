"""WebAssembly: a static library for WASI programs, and a module with its wrapper for JavaScript."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

from farm.compiler.machine import Machine
from farm.plugins.contracts import Artifact, Code
from farm.plugins.features import require_supported
from farm.plugins.link import toolchain
from farm.plugins.link.packing import make_artifacts, objects_of
from farm.plugins.routines import Platform, link_with_routines
from farm.plugins.target_spec import TargetSpec
from farm.targets.wasm import javascript
from farm.targets.wasm.instructions import LATE_REWRITES, LOOKUPS, instructions

_TRIPLE = "wasm32-unknown-unknown"
_PLATFORM = Platform("wasm32-freestanding", "mvp")
_EXPORTS = ("malloc", "free", "farm_take_error", "farm_take_printed")
_PIXEL_EXPORTS = ("farm_from_pixels", "farm_to_pixels")
# With the stack first, overflowing it traps and cannot reach the data.
_MODULE_FLAGS = ("--no-entry", "--stack-first", "-z", f"stack-size={1 << 20}")
_THREAD_FEATURES = ("atomics", "bulk-memory", "mutable-globals")
# Each thread is an instance of the module over the same memory, with a stack pointer of its own.
_THREAD_FLAGS = (
    *("--import-memory", "--shared-memory", f"--max-memory={javascript.MOST_SHARED_BYTES}"),
    *(f"--export={symbol}" for symbol in ("__stack_pointer", "farm_serve", "halide_set_num_threads")),
)


def _c_flags(target: TargetSpec) -> tuple[str, ...]:
    threads = [f"-m{feature}" for feature in _THREAD_FEATURES] if "wasm_threads" in target.features else []
    return (f"--target={_TRIPLE}", "-mcpu=mvp", *threads)


class WasmBackend:
    def examples(self) -> Sequence[str]:
        return ("wasm-32-wasmrt-wasm_simd128", "wasm-32-wasmrt-wasm_simd128-wasm_threads", "wasm-32-wasmrt")

    def machine(self, target: TargetSpec) -> Machine:
        supported = ("wasm_simd128", "wasm_threads", "wasm_bulk_memory", "wasm_mvponly")
        require_supported(target, (32,), ("wasmrt",), supported)
        has_simd, has_threads = "wasm_simd128" in target.features, "wasm_threads" in target.features
        features = [
            *(() if "wasm_mvponly" in target.features else ("+sign-ext", "+nontrapping-fptoint")),
            *(("+simd128",) if has_simd else ()),
            *(("+bulk-memory",) if "wasm_bulk_memory" in target.features else ()),
            *(f"+{feature}" for feature in _THREAD_FEATURES if has_threads),
        ]
        return Machine(
            triple=_TRIPLE,
            cpu="mvp",
            features=",".join(features),
            pointer_bits=32,
            vector_bytes=16 if has_simd else 0,
            relocation="static",
            prefetch=False,
            atomics=has_threads,
            cores=4 if has_threads else 1,
            stack_bytes=16 * 1024,  # a WASI program has 64 KB in all unless it asks for more
            instructions=tuple(instructions()) if has_simd else (),
            lookups=LOOKUPS if has_simd else (),
            late_rewrites=LATE_REWRITES if has_simd else (),
        )

    def runtime(self, target: TargetSpec) -> bytes:
        return toolchain.compile_source(toolchain.RUNTIME_SOURCES / "runtime.c", _c_flags(target))

    def link(
        self, target: TargetSpec, name: str, code: Code, kinds: Collection[str] | None = None
    ) -> Sequence[Artifact]:
        objects = objects_of(target, name, code.object, self.runtime(target))
        exports = [f"--export={symbol}" for symbol in (*code.symbols, *_EXPORTS, *_PIXEL_EXPORTS)]
        threads = _THREAD_FLAGS if "wasm_threads" in target.features else ()
        strip = () if "debug" in target.features else ("--strip-debug",)

        def link_module(inputs: Mapping[str, bytes], is_last_try: bool) -> bytes:
            # What is still undefined then is the pipeline's own extern functions, which the host supplies.
            imports = ("--import-undefined",) if is_last_try else ()
            return toolchain.link_wasm(inputs, (*_MODULE_FLAGS, *strip, *exports, *threads, *imports))

        @cache
        def module() -> bytes:
            glue = toolchain.compile_source(Path(__file__).parent / "module.c", _c_flags(target))
            simd = ("-msimd128",) * ("wasm_simd128" in target.features)
            pixels = toolchain.compile_source(Path(__file__).parent / "pixels.c", (*_c_flags(target), *simd))
            whole = objects | {"farm-runtime.o": self.runtime(target), "farm-module.o": glue, "farm-pixels.o": pixels}
            return link_with_routines(_PLATFORM, whole, link_module)

        makers: dict[str, tuple[str, Callable[[], bytes]]] = {
            "object": (".o", lambda: toolchain.link_wasm(objects, ("-r",))),
            "static": (".a", lambda: toolchain.archive(objects)),
            "wasm": (".wasm", module),
        }
        if (algorithm := code.algorithm) and (schedule := code.schedule):
            makers["javascript"] = (
                ".mjs",
                lambda: javascript.wrapper(name, code.symbols.argv, algorithm, target, module(), schedule).encode(),
            )
            makers["types"] = ".d.mts", lambda: javascript.types(name, algorithm, schedule).encode()
        return make_artifacts(makers, kinds)


backend = WasmBackend()
