"""The built-in runners. The rest of farm reaches them only through entry points and `farm.plugins.contracts`.

`native`, `qemu` and `wine` each link harness.c with the library and start it as a process: start at `harness`.
`devices` runs it on a phone or a board. `wasm` and `node` run a WebAssembly module.
"""
