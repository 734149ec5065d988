"""The C sources of the runtime that built pipelines call. `runtime.c` includes them all."""
