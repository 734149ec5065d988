version: 1

targets:
  - x86-64-linux-avx2
  - arm-64-linux
  - wasm-32-wasmrt-wasm_simd128
  - hexagon-32-noos-hvx

generators:
  - source: examples/gaussian.py
    matrix: {taps: [3, 5]}
  - source: examples/luma.py
  - source: examples/motion.py
  - source: examples/vignette.py
    inputs: {strength: 0.8}

package: {name: farm-examples, version: 0.1.0}
