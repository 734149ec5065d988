"""The built-in runners: this processor, qemu and wasmtime."""
