targets: [wasm-32-wasmrt-wasm_simd128-wasm_threads]
generators:
  - source: ../luma.py
  - source: ../vignette.py
